//! The error that every fallible call returns.

use std::{fmt, io};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The values are GASPI's return codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[repr(i32)]
#[non_exhaustive]
pub enum ErrorKind {
    #[error("general error")]
    General = -1,
    #[error("timeout")]
    Timeout = 1,
    #[error("too many open files")]
    TooManyFiles = 2,
    #[error("unusable launch environment")]
    Environment = 3,
    #[error("control port unavailable")]
    ControlPort = 4,
    #[error("configuration value out of range")]
    Config = 5,
    #[error("not initialised")]
    NotInitialized = 6,
    #[error("already initialised")]
    AlreadyInitialized = 7,
    #[error("null pointer or unknown segment")]
    NullPointer = 8,
    #[error("invalid segment size")]
    SegmentSize = 9,
    #[error("invalid segment")]
    Segment = 10,
    #[error("invalid group")]
    Group = 11,
    #[error("invalid rank")]
    Rank = 12,
    #[error("invalid queue")]
    Queue = 13,
    #[error("invalid local offset")]
    LocalOffset = 14,
    #[error("invalid remote offset")]
    RemoteOffset = 15,
    #[error("invalid transfer size")]
    TransferSize = 16,
    #[error("invalid notification value")]
    NotificationValue = 17,
    #[error("invalid notification id")]
    NotificationId = 18,
    #[error("invalid count")]
    Count = 19,
    #[error("invalid size")]
    Size = 20,
    #[error("too many segments")]
    TooManySegments = 21,
    #[error("too many groups")]
    TooManyGroups = 22,
    #[error("queue full")]
    QueueFull = 23,
    #[error("unaligned offset")]
    Unaligned = 24,
    #[error("another collective is unfinished")]
    ActiveCollective = 25,
    #[error("network failure")]
    Device = 26,
    #[error("control channel failure")]
    Control = 27,
    #[error("out of memory")]
    Memory = 28,
}

/// A kind of error and, unless programs poll for it, a sentence that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    // A thin pointer keeps `Result<()>` in two registers.
    #[allow(clippy::box_collection)]
    cause: Option<Box<String>>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        let cause = Some(Box::new(cause.to_string()));
        Self { kind, cause }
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
        self.cause.as_deref().map(String::as_str)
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
        Self { kind, cause: None }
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
