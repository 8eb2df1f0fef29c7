//! Operations that cannot start yet. They hold no copy of a segment's data.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::memory::strided::Shape;
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::{Accumulation, Direction, RemoteKey, RmaOp, RmaRange};
use crate::{Rank, log};

/// The most operations of one queue to one peer that a purge leaves waiting: two full queues of
/// writes with notifications.
const PURGED_MAX: usize = 4 * 4096;

/// An [`RmaRange`] that keeps its segment.
pub struct OwnedRange {
    local: Arc<LocalSegment>,
    local_offset: u64,
    remote: RemoteKey,
    remote_offset: u64,
    size: u64,
}

impl OwnedRange {
    fn new(range: &RmaRange<'_>) -> Self {
        let RmaRange { local, local_offset, remote, remote_offset, size } = *range;
        Self { local: local.clone(), local_offset, remote, remote_offset, size }
    }

    fn borrow(&self) -> RmaRange<'_> {
        let Self { ref local, local_offset, remote, remote_offset, size } = *self;
        RmaRange { local, local_offset, remote, remote_offset, size }
    }
}

/// An [`RmaOp`] that outlives the call that posted it.
pub enum OwnedOp {
    Write(OwnedRange),
    Accumulate(OwnedRange, Accumulation),
    Read(OwnedRange),
    Packed(Direction, OwnedRange, Box<Shape>),
    Notify { remote: RemoteKey, id: u32, value: u32 },
    NotifyLocal { local: Arc<LocalSegment>, id: u32 },
}

impl OwnedOp {
    pub fn new(op: &RmaOp<'_>) -> Self {
        match *op {
            RmaOp::Write(ref range) => Self::Write(OwnedRange::new(range)),
            RmaOp::Accumulate(ref range, how) => Self::Accumulate(OwnedRange::new(range), how),
            RmaOp::Read(ref range) => Self::Read(OwnedRange::new(range)),
            RmaOp::Packed(direction, ref range, shape) => {
                Self::Packed(direction, OwnedRange::new(range), Box::new(shape.clone()))
            }
            RmaOp::Notify { remote, id, value } => Self::Notify { remote, id, value },
            RmaOp::NotifyLocal { local, id } => Self::NotifyLocal { local: local.clone(), id },
        }
    }

    pub fn borrow(&self) -> RmaOp<'_> {
        match *self {
            Self::Write(ref range) => RmaOp::Write(range.borrow()),
            Self::Accumulate(ref range, how) => RmaOp::Accumulate(range.borrow(), how),
            Self::Read(ref range) => RmaOp::Read(range.borrow()),
            Self::Packed(direction, ref range, ref shape) => {
                RmaOp::Packed(direction, range.borrow(), shape)
            }
            Self::Notify { remote, id, value } => RmaOp::Notify { remote, id, value },
            Self::NotifyLocal { ref local, id } => RmaOp::NotifyLocal { local, id },
        }
    }

    /// Whether it touches the data of this rank's segment `generation`.
    pub fn uses(&self, generation: u64) -> bool {
        matches!(self, Self::Write(range) | Self::Accumulate(range, _) | Self::Read(range)
            | Self::Packed(_, range, _)
            if range.local.generation() == generation)
    }

    /// Whether it is a read, or reports on one.
    pub fn is_read(&self) -> bool {
        self.borrow().is_read() || matches!(self, Self::NotifyLocal { .. })
    }
}

/// Goes through a purged queue's operations in order. A purge cuts off unfinished puts, so the
/// notifications behind one would announce data that never arrives.
#[derive(Default)]
pub struct PutWatch {
    pub has_seen_put: bool,
}

impl PutWatch {
    pub fn keeps(&mut self, op: Option<&OwnedOp>) -> bool {
        self.has_seen_put |= op.is_some_and(|op| op.borrow().is_put());
        !(self.has_seen_put && matches!(op, Some(OwnedOp::Notify { .. })))
    }
}

/// A purge frees a queue's slots, so a program could fill the backlog of a stopped peer for ever.
/// If it is too long, this drops the operations that were posted since the previous purge.
pub fn limit_after_purge<T>(backlog: &mut VecDeque<T>, peer: Rank, is_recent: impl Fn(&T) -> bool) {
    if backlog.len() > PURGED_MAX {
        backlog.retain(|operation| !is_recent(operation));
        static SAID: std::sync::Once = std::sync::Once::new();
        SAID.call_once(|| {
            log::line(format_args!("dropping purged requests, since rank {peer} takes none"));
        });
    }
}
