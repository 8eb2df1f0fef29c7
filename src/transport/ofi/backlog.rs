//! Steps that have to wait for credits or for earlier steps. They hold no copy of a segment's data.

use std::sync::Arc;

use super::packet::Record;
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::{Accumulation, RemoteKey, RmaOp, RmaRange};

/// Anything that goes down a lane.
#[derive(Clone, Copy)]
pub enum Item<'a> {
    RmaOp(&'a RmaOp<'a>),
    ActiveMessage { parts: &'a [&'a [u8]], confirmed: bool },
    Record(Record, &'a [u8]),
}

/// How far an item has got.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub bytes: u64,
    /// The packets that must be acknowledged before its first RMA. It is fixed at the first try,
    /// so that other lanes' later writes cannot starve it.
    pub fence: Option<u64>,
}

struct KeptSpan {
    local: Arc<LocalSegment>,
    local_offset: u64,
    remote: RemoteKey,
    remote_offset: u64,
    size: u64,
}

impl KeptSpan {
    fn new(span: &RmaRange<'_>) -> Self {
        let RmaRange { local, local_offset, remote, remote_offset, size } = *span;
        Self { local: local.clone(), local_offset, remote, remote_offset, size }
    }

    fn borrow(&self) -> RmaRange<'_> {
        let Self { ref local, local_offset, remote, remote_offset, size } = *self;
        RmaRange { local, local_offset, remote, remote_offset, size }
    }
}

enum Kept {
    Write(KeptSpan),
    Accumulate(KeptSpan, Accumulation),
    Read(KeptSpan),
    Notify { remote: RemoteKey, id: u32, value: u32 },
    NotifyLocal { local: Arc<LocalSegment>, id: u32 },
    ActiveMessage { bytes: Vec<u8>, confirmed: bool },
    Record(Record, Vec<u8>),
}

/// An item that outlives the call that posted it.
pub struct Waiting {
    pub number: u64,
    pub cursor: Cursor,
    kept: Kept,
}

impl Waiting {
    pub fn new(number: u64, item: Item<'_>, cursor: Cursor) -> Self {
        let kept = match item {
            Item::RmaOp(RmaOp::Write(span)) => Kept::Write(KeptSpan::new(span)),
            Item::RmaOp(RmaOp::Accumulate(span, how)) => {
                Kept::Accumulate(KeptSpan::new(span), *how)
            }
            Item::RmaOp(RmaOp::Read(span)) => Kept::Read(KeptSpan::new(span)),
            Item::RmaOp(&RmaOp::Notify { remote, id, value }) => Kept::Notify { remote, id, value },
            Item::RmaOp(&RmaOp::NotifyLocal { local, id }) => {
                Kept::NotifyLocal { local: local.clone(), id }
            }
            Item::ActiveMessage { parts, confirmed } => {
                Kept::ActiveMessage { bytes: parts.concat(), confirmed }
            }
            Item::Record(record, payload) => Kept::Record(record, payload.to_vec()),
        };
        Self { number, cursor, kept }
    }

    pub fn with_item<T>(&mut self, action: impl FnOnce(Item<'_>, &mut Cursor) -> T) -> T {
        let step = match self.kept {
            Kept::Write(ref span) => RmaOp::Write(span.borrow()),
            Kept::Accumulate(ref span, how) => RmaOp::Accumulate(span.borrow(), how),
            Kept::Read(ref span) => RmaOp::Read(span.borrow()),
            Kept::Notify { remote, id, value } => RmaOp::Notify { remote, id, value },
            Kept::NotifyLocal { ref local, id } => RmaOp::NotifyLocal { local, id },
            Kept::ActiveMessage { ref bytes, confirmed } => {
                return action(
                    Item::ActiveMessage { parts: &[bytes], confirmed },
                    &mut self.cursor,
                );
            }
            Kept::Record(record, ref payload) => {
                return action(Item::Record(record, payload), &mut self.cursor);
            }
        };
        action(Item::RmaOp(&step), &mut self.cursor)
    }

    pub fn local(&self) -> Option<&Arc<LocalSegment>> {
        match &self.kept {
            Kept::Write(span) | Kept::Accumulate(span, _) | Kept::Read(span) => Some(&span.local),
            Kept::NotifyLocal { local, .. } => Some(local),
            _ => None,
        }
    }

    /// Whether it is a read, or reports on one.
    pub fn reads(&self) -> bool {
        matches!(self.kept, Kept::Read(_) | Kept::NotifyLocal { .. })
    }
}
