//! What the core asks of a transport, and what it hears back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::local_segment::LocalSegment;
use crate::Rank;
use crate::memory::pool::ShmRange;
use crate::wire::{wire_enum, wire_struct};

wire_struct! {
    /// How a rank on another node names a segment.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct RemoteKey {
        /// The owner's [`LocalSegment::generation`].
        pub generation: u64,
        pub key: u64,
        /// What RMA calls offset 0.
        pub base: u64,
    }
}

wire_enum! {
    /// Where the ranks of its node find a segment's bytes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum DataLocation {
        0 => Shared,
        /// In the home of another segment, which has that many notifications.
        1 => Inside { parent: ShmRange, notifications: u32, offset: u64 },
        /// In the owner's private memory.
        2 => User,
    }
}

wire_struct! {
    /// All that a peer needs to address a segment.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Descriptor {
        pub id: u8,
        /// Where the owner has its first byte.
        pub address: u64,
        pub size: u64,
        pub notifications: u32,
        pub shared: ShmRange,
        pub location: DataLocation,
        pub key: RemoteKey,
    }
}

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

wire_enum! {
    /// An atomic operation on a word.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Update {
        0 => Add { amount: u64 },
        1 => Swap { expected: u64, new: u64 },
    }
}

impl Update {
    /// Gives the old value. Programs build locks from these, so they are ordered like locks.
    #[inline(always)]
    pub fn apply(self, word: &AtomicU64) -> u64 {
        match self {
            Self::Add { amount } => word.fetch_add(amount, SeqCst),
            Self::Swap { expected, new } => {
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        }
    }
}

wire_struct! {
    /// How an accumulate combines elements. Element sizes divide 8.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Accumulation {
        pub operation: u8,
        pub datatype: u8,
        pub scale: u64,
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

/// One step of a post. Steps on one queue to one rank take effect in order.
#[derive(Clone, Copy)]
pub enum RmaOp<'a> {
    Write(RmaRange<'a>),
    Accumulate(RmaRange<'a>, Accumulation),
    Read(RmaRange<'a>),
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

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The target died before the request arrived.
    Dead(Rank),
    /// A read found that the target had left, or had deleted the segment.
    Unserved(Rank),
}

/// The core, as a transport calls it from any thread.
pub trait AmHandler: Send + Sync {
    /// Takes one message. Messages of one sender come in order and one at a time. This never waits
    /// for another rank, and it may send messages.
    fn handle(&self, from: Rank, bytes: &[u8]);

    /// Something that a thread may be waiting for has happened: a message, a completion, or a
    /// change of peer_state. Cheap when nobody sleeps.
    fn wake(&self);
}
