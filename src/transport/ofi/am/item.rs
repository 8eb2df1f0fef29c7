//! What is sent to a peer, as the caller lends it and as a backlog keeps it.

use super::packet::Record;
use crate::transport::ofi::backlog::OwnedOp;
use crate::transport::ofi::completion::QUEUES;
use crate::transport::request::RmaOp;

// The transport's own queues come after those that take posts.
/// Lists of segments after a deletion. A collective waits for them as it does for writes.
pub const DELETIONS: usize = QUEUES;
pub const MESSAGES: usize = QUEUES + 1;
/// Answers, which must never wait behind a request.
pub const CONTROL: usize = QUEUES + 2;
pub const ALL_QUEUES: usize = QUEUES + 3;

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Op(&'a RmaOp<'a>),
    ActiveMessage { parts: &'a [&'a [u8]], confirmed: bool },
    Record(Record, &'a [u8]),
}

/// How far an item has got.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub bytes: u64,
    /// The packets that must be acknowledged before its first RMA. It is fixed at the first try,
    /// so that other queues' later writes cannot starve it.
    pub fence: Option<u64>,
}

enum Owned {
    Op(OwnedOp),
    ActiveMessage { bytes: Vec<u8>, confirmed: bool },
    Record(Record, Vec<u8>),
}

/// An item in a backlog.
pub struct Waiting {
    pub number: u64,
    cursor: Cursor,
    item: Owned,
}

impl Waiting {
    pub fn new(number: u64, item: Item<'_>, cursor: Cursor) -> Self {
        let item = match item {
            Item::Op(op) => Owned::Op(OwnedOp::new(op)),
            Item::ActiveMessage { parts, confirmed } => {
                Owned::ActiveMessage { bytes: parts.concat(), confirmed }
            }
            Item::Record(record, payload) => Owned::Record(record, payload.to_vec()),
        };
        Self { number, cursor, item }
    }

    pub fn with_item<T>(&mut self, action: impl FnOnce(Item<'_>, &mut Cursor) -> T) -> T {
        let cursor = &mut self.cursor;
        match self.item {
            Owned::Op(ref op) => action(Item::Op(&op.borrow()), cursor),
            Owned::ActiveMessage { ref bytes, confirmed } => {
                action(Item::ActiveMessage { parts: &[bytes], confirmed }, cursor)
            }
            Owned::Record(record, ref payload) => action(Item::Record(record, payload), cursor),
        }
    }

    pub fn op(&self) -> Option<&OwnedOp> {
        if let Owned::Op(op) = &self.item { Some(op) } else { None }
    }
}
