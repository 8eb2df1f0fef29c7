//! Segments as the network sees them: their registrations, their keys, and which still exist.
//!
//! A provider answers RMA on a closed registration by breaking the connection. So a rank subscribes
//! once to the [`SegmentList`] of each peer that it reaches by RMA. An owner that deletes a segment
//! sends its subscribers a new list, and keeps the registration until all have acknowledged it.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::libfabric::{Endpoint, LocalBytes, ProviderCaps, Registration};
use crate::Result;
use crate::transport::descriptor::DataLocation;
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::RemoteKey;
use crate::wire::wire_struct;

/// The most cards that one rank uses.
pub const RAILS_MAX: usize = 4;

/// In place of a key: peers must not reach the segment by RMA.
pub const NO_KEY: u64 = u64::MAX;

/// The cards that a rank can use, given that their keys for one segment must fit 64 bits.
pub fn rails_max(caps: &ProviderCaps) -> usize {
    if caps.chooses_keys { (8 / caps.key_size).min(2) } else { RAILS_MAX }
}

/// Whether the program goes on using the segment's memory after deleting the segment.
pub fn is_bound(segment: &LocalSegment) -> bool {
    segment.location() != DataLocation::Shared
}

wire_struct! {
    /// How to read the [`RemoteKey`]s of one rank.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct KeyFormat {
        /// Each rail has a 32-bit key of its own. Otherwise all have the same.
        is_packed: bool,
        uses_addresses: bool,
    }
}

impl KeyFormat {
    pub fn new(caps: &ProviderCaps, rails: usize) -> Self {
        Self { is_packed: caps.chooses_keys && rails > 1, uses_addresses: caps.uses_addresses }
    }

    /// The key and the RMA address of the byte at `offset`, on the owner's `rail`.
    #[inline(always)]
    pub fn locate(self, segment: RemoteKey, rail: u8, offset: u64) -> (u64, u64) {
        let key = match self.is_packed {
            true => u64::from((segment.key >> (32 * rail)) as u32),
            false => segment.key,
        };
        (key, if self.uses_addresses { segment.base + offset } else { offset })
    }
}

/// A segment of this rank, with a registration on each rail unless it is empty.
pub struct RegisteredSegment {
    /// These are closed before the memory goes.
    registrations: ArrayVec<Registration, RAILS_MAX>,
    pub segment: Arc<LocalSegment>,
    /// Whether peers have a key to it.
    pub takes_rma: bool,
}

impl RegisteredSegment {
    /// Also gives what peers call the segment.
    pub fn new(rails: &[&Endpoint], segment: &Arc<LocalSegment>) -> Result<(Arc<Self>, RemoteKey)> {
        let memory = (segment.address(), segment.size() as usize);
        let (domain, mut registrations) = (&rails[0].domain, ArrayVec::new());
        let wanted = domain.fresh_key();
        for rail in rails.iter().filter(|_| memory.1 > 0) {
            // SAFETY: this keeps the segment, and the program keeps bound memory until its delete
            // has succeeded, which is after the last transfer.
            registrations.push(unsafe { rail.register(memory, wanted) }?);
        }
        let key = match &registrations[..] {
            [first, second] if domain.caps.chooses_keys => first.key | second.key << 32,
            // On sockets nothing can stop a transfer that a peer has begun. Bound memory must not
            // change after its delete, so peers reach it with packets.
            [first, ..] if domain.caps.is_rdma || !is_bound(segment) => first.key,
            _ => NO_KEY,
        };
        let name =
            RemoteKey { generation: segment.generation(), key, base: memory.0.addr() as u64 };
        Ok((
            Arc::new(Self { registrations, segment: segment.clone(), takes_rma: key != NO_KEY }),
            name,
        ))
    }

    /// Whether this is the segment `generation`, and [`is_bound`].
    pub fn is_bound_as(&self, generation: u64) -> bool {
        self.segment.generation() == generation && is_bound(&self.segment)
    }

    /// A range that is not empty, as the local side of a transfer on `rail`.
    #[inline(always)]
    pub fn bytes(&self, rail: u8, offset: u64, size: u64) -> LocalBytes<'_> {
        assert!(offset + size <= self.segment.size(), "the runtime checks every range");
        let start = self.segment.address().wrapping_add(offset as usize);
        let registration = Some(&self.registrations[usize::from(rail)]);
        LocalBytes { start, size: size as usize, registration }
    }
}

/// Which segments of one rank have been deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SegmentList {
    /// The number of its deletions so far.
    pub version: u32,
    /// The highest generation that has been deleted.
    pub newest_deleted: u64,
    /// The lower generations that still exist, in ascending order.
    pub live: Vec<u64>,
}

impl SegmentList {
    #[inline(always)]
    pub fn is_deleted(&self, generation: u64) -> bool {
        generation <= self.newest_deleted && self.live.binary_search(&generation).is_err()
    }
}

/// Values by a segment's generation.
pub struct ByGeneration<T>(Vec<(u64, T)>);

impl<T> Default for ByGeneration<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByGeneration<T> {
    #[inline(always)]
    fn position(&self, generation: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&generation, |entry| entry.0)
    }

    #[inline(always)]
    pub fn get(&self, generation: u64) -> Option<&T> {
        Some(&self.0[self.position(generation).ok()?].1)
    }

    pub fn insert(&mut self, generation: u64, value: T) {
        if let Err(index) = self.position(generation) {
            self.0.insert(index, (generation, value));
        }
    }

    pub fn remove(&mut self, generation: u64) -> Option<T> {
        Some(self.0.remove(self.position(generation).ok()?).1)
    }

    /// In ascending order.
    pub fn generations(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|entry| entry.0)
    }
}
