//! The shared memory of a request ring, and how its target finds it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::ring::{Ring, record_size};
use crate::memory::pool::{ShmMapping, ShmRange, whole_pages};
use crate::transport::shm::node::Node;
use crate::{Rank, Result};

/// The head has a pair of cache lines to itself. Then come the words that never change.
const CONSTANTS: usize = 128;
const RECORDS: usize = 256;
/// A large transfer goes in this many records per lap, so that both sides copy at once.
const CHUNKS: u64 = 16;

/// The rings of a node can grow with the square of its ranks, so many ranks get small ones.
fn capacity(node: &Node) -> u64 {
    if node.size <= 16 { 256 << 10 } else { 64 << 10 }
}

fn length(node: &Node) -> u64 {
    whole_pages(RECORDS as u64 + capacity(node) + record_size(capacity(node) / CHUNKS))
}

/// Neither side frees the pages, since requests outlive their poster and replies their target.
pub struct RingMemory {
    /// Points into `_mapping`.
    ring: Ring<'static>,
    _mapping: ShmMapping,
}

impl RingMemory {
    /// Makes a ring, and puts it at the front of the list of the local rank `target`.
    pub fn create(node: &Node, poster: Rank, target: usize, salt: u64) -> Result<Self> {
        let mut memory = node.pool.allocate(length(node))?;
        memory.frees = false;
        let constants = memory.mapping().slice::<AtomicU64>(CONSTANTS, 2);
        constants[0].store(poster.into(), Relaxed);
        // Release pairs with the Acquire load in `Server::attach_new_rings`.
        let _ = node.ranks()[target].newest_request_ring.fetch_update(Release, Relaxed, |older| {
            constants[1].store(older, Relaxed);
            Some(memory.range().address)
        });
        Ok(Self::new(node, memory, salt))
    }

    /// Maps a ring of this rank's list. Also gives its poster, and the address of the next older one.
    pub fn attach(node: &Node, address: u64, salt: u64) -> Result<(Self, Rank, u64)> {
        let memory = node.pool.attach(ShmRange { address, length: length(node) })?;
        let constants = memory.mapping().slice::<AtomicU64>(CONSTANTS, 2);
        let (poster, older) = (constants[0].load(Relaxed) as Rank, constants[1].load(Relaxed));
        Ok((Self::new(node, memory, salt), poster, older))
    }

    fn new(node: &Node, memory: ShmMapping, salt: u64) -> Self {
        let mapping = memory.mapping();
        mapping.omit_from_dumps();
        let words = mapping.slice(RECORDS, (mapping.length() - RECORDS) / 8);
        let ring = Ring { head: mapping.get(0), words, capacity: capacity(node), salt: salt | 1 };
        // SAFETY: the mapping stays at its address while `Self` lives, and `ring` lends no longer.
        let ring = unsafe { std::mem::transmute::<Ring<'_>, Ring<'static>>(ring) };
        Self { ring, _mapping: memory }
    }

    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        self.ring
    }
}

/// The largest payload of a record.
#[inline]
pub fn chunk_size(ring: Ring<'_>) -> u64 {
    ring.capacity / CHUNKS
}
