//! The error that every fallible call returns.

use std::{fmt, io};

use crate::Rank;
use crate::peer_state::PeerState;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The values are GASPI's return codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[repr(i32)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank is dead or has left, or no other kind fits. [`Error::dead_rank`] and
    /// [`Error::departed_rank`] tell which.
    #[error("general error")]
    General = -1,
    /// The time ran out. The same call carries on.
    #[error("timeout")]
    Timeout = 1,
    /// The process or the system has no file descriptor left.
    #[error("too many open files")]
    TooManyFiles = 2,
    /// The launcher's variables, or a setting, cannot be used.
    #[error("unusable launch environment")]
    Environment = 3,
    /// The port for start-up is taken.
    #[error("control port unavailable")]
    ControlPort = 4,
    /// A limit is out of range.
    #[error("configuration value out of range")]
    Config = 5,
    /// The process is in no job.
    #[error("not initialised")]
    NotInitialized = 6,
    /// The process is in a job already.
    #[error("already initialised")]
    AlreadyInitialized = 7,
    /// A pointer is null, or a segment id was never used.
    #[error("null pointer or unknown segment")]
    NullPointer = 8,
    /// A segment has an impossible size, or is not there.
    #[error("invalid segment size")]
    SegmentSize = 9,
    /// A segment id is out of range or in use, or the segment was deleted.
    #[error("invalid segment")]
    Segment = 10,
    /// The group does not exist, lacks the caller, or its members disagree.
    #[error("invalid group")]
    Group = 11,
    /// The rank is not in the job or the group.
    #[error("invalid rank")]
    Rank = 12,
    /// The queue does not exist.
    #[error("invalid queue")]
    Queue = 13,
    /// A range lies outside this rank's memory.
    #[error("invalid local offset")]
    LocalOffset = 14,
    /// A range lies outside the target's memory.
    #[error("invalid remote offset")]
    RemoteOffset = 15,
    /// A transfer or a message is too long.
    #[error("invalid transfer size")]
    TransferSize = 16,
    /// A notification's value is 0.
    #[error("invalid notification value")]
    NotificationValue = 17,
    /// A notification's id is out of range.
    #[error("invalid notification id")]
    NotificationId = 18,
    /// A list or a reduction has too many elements.
    #[error("invalid count")]
    Count = 19,
    /// A buffer has the wrong size.
    #[error("invalid size")]
    Size = 20,
    /// Every segment id is in use.
    #[error("too many segments")]
    TooManySegments = 21,
    /// Every group id is in use.
    #[error("too many groups")]
    TooManyGroups = 22,
    /// The queue needs a wait before it takes more.
    #[error("queue full")]
    QueueFull = 23,
    /// An offset is not a multiple of the element's size.
    #[error("unaligned offset")]
    Unaligned = 24,
    /// Another collective has timed out, and has to finish first.
    #[error("another collective is unfinished")]
    ActiveCollective = 25,
    /// The network failed.
    #[error("network failure")]
    Device = 26,
    /// A connection of job control failed.
    #[error("control channel failure")]
    Control = 27,
    /// There is not enough memory or address space.
    #[error("out of memory")]
    Memory = 28,
}

/// A kind of error and, unless programs poll for it, a sentence that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    // A thin pointer keeps `Result<()>` in two registers.
    detail: Option<Box<Detail>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Detail {
    cause: String,
    /// The rank that did not do its part, and its state.
    peer: Option<(Rank, PeerState)>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self { kind, detail: Some(Box::new(Detail { cause: cause.to_string(), peer: None })) }
    }

    /// Names the rank that made the call fail. With `Present`, its state is looked up when the
    /// call returns.
    #[cold]
    pub(crate) fn with_peer(mut self, rank: Rank, state: PeerState) -> Self {
        if let Some(detail) = &mut self.detail {
            detail.peer = Some((rank, state));
        }
        self
    }

    /// Fills in the state of a peer that was named without one.
    #[cold]
    pub(crate) fn look_up_peer(self, state_of: impl FnOnce(Rank) -> PeerState) -> Self {
        match self.peer_in(PeerState::Present) {
            Some(rank) => self.with_peer(rank, state_of(rank)),
            None => self,
        }
    }

    fn peer_in(&self, wanted: PeerState) -> Option<Rank> {
        let (rank, state) = self.detail.as_ref()?.peer?;
        (state == wanted).then_some(rank)
    }

    /// The rank whose death made the call fail: it crashed, exited inside the job, or cannot be
    /// reached any more.
    pub fn dead_rank(&self) -> Option<Rank> {
        self.peer_in(PeerState::Dead)
    }

    /// The rank that made the call fail by leaving the job in good order before doing its part.
    pub fn departed_rank(&self) -> Option<Rank> {
        self.peer_in(PeerState::Left)
    }

    /// A failed system call. Exhausted descriptors and memory have their own kinds.
    #[cold]
    pub(crate) fn os(
        kind: ErrorKind,
        doing: impl fmt::Display,
        error: impl Into<io::Error>,
    ) -> Self {
        let error = error.into();
        let kind = match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => ErrorKind::TooManyFiles,
            Some(libc::ENOMEM) => ErrorKind::Memory,
            _ => kind,
        };
        Self::new(kind, format_args!("{doing}: {error}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The offending values. `None` for results that programs poll for.
    pub fn cause(&self) -> Option<&str> {
        self.detail.as_ref().map(|detail| detail.cause.as_str())
    }

    /// Whether the call ran out of time and may be repeated.
    pub fn is_timeout(&self) -> bool {
        self.kind == ErrorKind::Timeout
    }
}

/// An error with no cause, which allocates nothing and which the C API does not print.
impl From<ErrorKind> for Error {
    #[inline]
    fn from(kind: ErrorKind) -> Self {
        Self { kind, detail: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause() {
            Some(cause) => write!(f, "{}: {cause}", self.kind),
            None => self.kind.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`]: `error!(Rank, "rank {rank} is not below {size}")`.
macro_rules! error {
    ($kind:ident, $($cause:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($cause)+))
    };
}

/// Returns an [`Error`] unless a condition holds: `ensure!(rank < size, Rank, "...")`.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($cause:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($cause)+));
        }
    };
}

pub(crate) use {ensure, error};
