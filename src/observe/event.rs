//! What a call did, as far as statistics and traces care.

use crate::Rank;

/// Decides which counters a call goes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Write,
    WriteNotify,
    WriteList,
    Read,
    ReadNotify,
    ReadList,
    Wait,
    WaitSome,
    Barrier,
    /// Any collective but a barrier or the creation of a segment.
    Collective,
    Atomic,
    /// Taking or releasing a window's lock.
    Lock,
    Send,
    Receive,
    SegmentCreate,
    SegmentAlloc,
    SegmentRegister,
    SegmentDelete,
    SegmentBind,
    SegmentUse,
    /// A poll that succeeded and found nothing.
    EmptyPoll,
    Other,
}

impl Kind {
    pub(super) const COUNT: usize = Self::Other as usize + 1;
    /// The calls whose time is spent waiting for other ranks.
    pub(super) const WAITING: [Self; 10] = [
        Self::Lock,
        Self::Wait,
        Self::WaitSome,
        Self::Barrier,
        Self::Collective,
        Self::Send,
        Self::Receive,
        Self::SegmentCreate,
        Self::SegmentUse,
        Self::EmptyPoll,
    ];
}

/// What a call did with a notification, for the arrows of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It set one of its peer's, or after a read one of its own.
    Sets,
    Finds,
    Resets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub(super) kind: Kind,
    pub(super) peer: Option<Rank>,
    pub(super) bytes: u64,
    pub(super) details: [Option<(&'static str, u64)>; 2],
    /// With the segment and the id.
    pub(super) notification: Option<(Role, u8, u32)>,
}

impl Event {
    #[inline]
    pub fn new(kind: Kind) -> Self {
        Self { kind, peer: None, bytes: 0, details: [None; 2], notification: None }
    }

    #[inline]
    pub fn transfer(kind: Kind, peer: Rank, bytes: u64, queue: u8) -> Self {
        Self::new(kind).peer(peer).bytes(bytes).detail("queue", queue)
    }

    #[inline]
    /// A put or a strided write, whose notification has the value 0 if there is none.
    pub fn write(
        (peer, segment): (Rank, u8),
        bytes: u64,
        (id, value): (u32, u32),
        queue: u8,
    ) -> Self {
        match value {
            0 => Self::transfer(Kind::Write, peer, bytes, queue),
            _ => Self::transfer(Kind::WriteNotify, peer, bytes, queue).notifying(segment, id),
        }
    }

    pub fn peer(self, peer: Rank) -> Self {
        Self { peer: Some(peer), ..self }
    }

    #[inline]
    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    /// `bytes` is the call's size argument, or the sum of an array of them.
    #[inline]
    pub fn collective(group: u8, bytes: u64) -> Self {
        Self::new(Kind::Collective).detail("group", group).bytes(bytes)
    }

    /// The call sets a notification: at its peer, or here if it is a read.
    #[inline]
    pub fn notifying(self, segment: u8, id: u32) -> Self {
        self.with_notification(Role::Sets, segment, id)
    }

    /// A wait for notifications from `begin` on.
    #[inline]
    pub fn waitsome(segment: u8, begin: u32, found: Option<u32>) -> Self {
        let event = Self::new(Kind::WaitSome).detail("segment", segment);
        match found {
            Some(id) => event.with_notification(Role::Finds, segment, id),
            None => event.detail("begin", begin),
        }
    }

    /// A wait that also resets the notification that it finds.
    #[inline]
    pub fn wait_and_reset(segment: u8, begin: u32, found: Option<u32>) -> Self {
        let notification = found.map(|id| (Role::Resets, segment, id));
        Self { notification, ..Self::waitsome(segment, begin, found) }
    }

    #[inline]
    pub fn reset(segment: u8, id: u32, old: Option<u32>) -> Self {
        let event = Self::new(Kind::Other).detail("segment", segment);
        match old {
            Some(0) => Self { kind: Kind::EmptyPoll, ..event.detail("notification", id) },
            _ => event.with_notification(Role::Resets, segment, id),
        }
    }

    #[inline]
    fn with_notification(self, role: Role, segment: u8, id: u32) -> Self {
        Self { notification: Some((role, segment, id)), ..self.detail("notification", id) }
    }

    /// An argument for the trace to show. There is room for two.
    #[inline]
    pub fn detail(mut self, name: &'static str, value: impl Into<u64>) -> Self {
        let free = usize::from(self.details[0].is_some());
        debug_assert!(self.details[free].is_none());
        self.details[free] = Some((name, value.into()));
        self
    }
}

/// The time of a trace, in nanoseconds.
#[cold]
pub fn now() -> u64 {
    crate::os::ticks::since_load().as_nanos() as u64
}
