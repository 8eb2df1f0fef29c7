//! What the runtime asks of a transport, and what it hears back.

use std::sync::Arc;

pub use super::descriptor::{Descriptor, RemoteKey};
use super::local_segment::LocalSegment;
pub use super::update::{Accumulation, Update};
use crate::Rank;
use crate::memory::strided::Shape;

/// Which way bytes go, seen from the rank that posts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Write,
    Read,
}

impl Direction {
    #[inline(always)]
    pub fn source_and_target<T>(self, local: T, remote: T) -> (T, T) {
        match self {
            Self::Write => (local, remote),
            Self::Read => (remote, local),
        }
    }
}

/// A checked byte range on both sides. It may be empty.
#[derive(Clone, Copy)]
pub struct RmaRange<'a> {
    pub local: &'a Arc<LocalSegment>,
    pub local_offset: u64,
    pub remote: RemoteKey,
    pub remote_offset: u64,
    pub size: u64,
}

/// One operation of a post to another node. Those on one queue to one rank take effect in order.
#[derive(Clone, Copy)]
pub enum RmaOp<'a> {
    Write(RmaRange<'a>),
    Accumulate(RmaRange<'a>, Accumulation),
    Read(RmaRange<'a>),
    /// A transfer that the target's software takes out of packets, or puts into them: many small
    /// blocks, or memory that is not registered. The range's size is the shape's local extent.
    Packed(Direction, RmaRange<'a>, &'a Shape),
    /// Sets a notification at the target.
    Notify {
        remote: RemoteKey,
        id: u32,
        value: u32,
    },
    /// Sets a notification of this rank to 1 once the reads before it have succeeded.
    NotifyLocal {
        local: &'a Arc<LocalSegment>,
        id: u32,
    },
}

impl RmaOp<'_> {
    /// Whether it writes from memory outside any segment.
    pub fn is_put(&self) -> bool {
        matches!(self, Self::Packed(Direction::Write, range, _) if range.local.is_whole_process())
    }

    /// Whether it brings bytes from the target.
    #[inline]
    pub fn is_read(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Packed(Direction::Read, ..))
    }
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The target died before the request arrived.
    Dead(Rank),
    /// A read found that the target had left, or had deleted the segment.
    Unserved(Rank),
}

/// The runtime, as a transport calls it from any thread.
pub trait AmHandler: Send + Sync {
    /// Takes one message. Messages of one sender come in order and one at a time. This never waits
    /// for another rank, and it may send messages.
    fn handle(&self, from: Rank, bytes: &[u8]);

    /// Something that a thread may be waiting for has happened: a message, a completion, or a
    /// change of a peer's state. Cheap when nobody sleeps.
    fn wake(&self);
}
