//! What the core asks of a transport, and what it hears back.

use std::sync::Arc;

use super::region::Region;
use crate::Rank;
use crate::wire::wire_struct;

wire_struct! {
    /// How a rank on another node names a segment.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct RemoteKey {
        /// The owner's [`Region::serial`].
        pub serial: u64,
        pub key: u64,
        /// What RMA calls offset 0.
        pub base: u64,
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
pub struct Span<'a> {
    pub local: &'a Arc<Region>,
    pub local_offset: u64,
    pub remote: RemoteKey,
    pub remote_offset: u64,
    pub size: u64,
}

/// One step of a post. Steps on one queue to one rank take effect in order.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Write(Span<'a>),
    Accumulate(Span<'a>, Accumulation),
    Read(Span<'a>),
    /// Sets a notification at the target.
    Notify {
        remote: RemoteKey,
        id: u32,
        value: u32,
    },
    /// Sets a notification of this rank to 1 once the reads before it have succeeded.
    NotifyHere {
        local: &'a Arc<Region>,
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
pub trait Inbox: Send + Sync {
    /// Takes one letter. Letters of one sender come in order and one at a time. This never waits
    /// for another rank, and it may send letters.
    fn letter(&self, from: Rank, bytes: &[u8]);

    /// Something that a thread may be waiting for has happened: a letter, a completion, or a
    /// change of presence. Cheap when nobody sleeps.
    fn wake(&self);
}
