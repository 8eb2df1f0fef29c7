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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub(super) kind: Kind,
    pub(super) peer: Option<Rank>,
    pub(super) bytes: u64,
    pub(super) details: [Option<(&'static str, u64)>; 2],
}

impl Event {
    pub fn new(kind: Kind) -> Self {
        Self { kind, peer: None, bytes: 0, details: [None; 2] }
    }

    pub fn transfer(kind: Kind, peer: Rank, bytes: u64, queue: u8) -> Self {
        Self::new(kind).peer(peer).bytes(bytes).detail("queue", queue)
    }

    pub fn peer(self, peer: Rank) -> Self {
        Self { peer: Some(peer), ..self }
    }

    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    /// An argument for the trace to show. There is room for two.
    pub fn detail(mut self, name: &'static str, value: impl Into<u64>) -> Self {
        let free = usize::from(self.details[0].is_some());
        debug_assert!(self.details[free].is_none());
        self.details[free] = Some((name, value.into()));
        self
    }
}

/// The time of events, in nanoseconds.
#[cold]
pub fn now() -> u64 {
    crate::os::ticks::since_load().as_nanos() as u64
}
