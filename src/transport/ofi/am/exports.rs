//! This rank's segments, and the peers that must acknowledge a deletion.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Rank;
use crate::memory::copy::copy;
use crate::memory::strided::Row;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::segments::{ByGeneration, RegisteredSegment, SegmentList};

#[derive(Default)]
pub struct Exports {
    live: ByGeneration<Arc<RegisteredSegment>>,
    /// Those that requests may still use, each with the version of the list that deleted it.
    deleted: ByGeneration<(u32, Arc<RegisteredSegment>)>,
    version: u32,
    newest_deleted: u64,
    /// The version that each subscriber has acknowledged.
    subscribers: BTreeMap<Rank, u32>,
}

impl Exports {
    /// Segments must come in the order of their generations, or a list could miss one.
    pub fn add(&mut self, registered: Arc<RegisteredSegment>) {
        let generation = registered.segment.generation();
        assert!(generation > self.newest_deleted);
        self.live.insert(generation, registered);
    }

    /// The target of a peer's request, unless it has been deleted.
    #[inline(always)]
    pub fn served(&self, generation: u64) -> Option<&LocalSegment> {
        Some(&self.live.get(generation)?.segment)
    }

    /// The local side of this rank's request, which may have been posted before a deletion.
    pub fn local(&self, generation: u64) -> Option<&Arc<RegisteredSegment>> {
        self.live.get(generation).or_else(|| Some(&self.deleted.get(generation)?.1))
    }

    /// Copies out of the local side of a request. False if the program deleted the segment while
    /// it posted.
    #[inline(always)]
    pub fn load(&self, segment: &LocalSegment, offset: u64, bytes: &mut [u8]) -> bool {
        segment.load(offset, bytes)
            || self.in_deleted(segment, offset, bytes.len()).is_some_and(|source| {
                // SAFETY: `in_deleted` gives that many bytes that requests may still use.
                unsafe { copy(source, bytes.as_mut_ptr(), bytes.len()) };
                true
            })
    }

    /// As `load`, from the blocks of a row.
    pub fn gather(&self, segment: &LocalSegment, row: Row, bytes: &mut [u8]) -> bool {
        segment.gather(row, bytes)
            || self.in_deleted(segment, row.offset, row.extent() as usize).is_some_and(|start| {
                // SAFETY: `in_deleted` gives the row's extent, which requests may still use.
                unsafe { row.gather(start, bytes) };
                true
            })
    }

    /// Copies into the local side of a request.
    #[inline(always)]
    pub fn scatter(&self, segment: &LocalSegment, row: Row, bytes: &[u8]) {
        if !segment.scatter(row, bytes)
            && let Some(start) = self.in_deleted(segment, row.offset, row.extent() as usize)
        {
            // SAFETY: as in `gather`.
            unsafe { row.scatter(bytes, start) };
        }
    }

    #[cold]
    fn in_deleted(&self, segment: &LocalSegment, offset: u64, length: usize) -> Option<*mut u8> {
        let (_, registered) = self.deleted.get(segment.generation()).filter(|_| length > 0)?;
        Some(registered.bytes(0, offset, length as u64).start)
    }

    pub fn list(&self) -> SegmentList {
        let (version, newest_deleted) = (self.version, self.newest_deleted);
        let live = self.live.generations().take_while(|&it| it < newest_deleted).collect();
        SegmentList { version, newest_deleted, live }
    }

    /// Stops serving a segment, and gives the ranks that need the new list.
    pub fn delete(&mut self, generation: u64) -> Vec<Rank> {
        let Some(registered) = self.live.remove(generation) else { return Vec::new() };
        if !registered.takes_rma {
            self.deleted.insert(generation, (0, registered));
            return Vec::new();
        }
        self.version += 1;
        self.newest_deleted = self.newest_deleted.max(generation);
        self.deleted.insert(generation, (self.version, registered));
        self.subscribers.keys().copied().collect()
    }

    /// The peers whose RMA may still reach a deleted segment.
    pub fn unacknowledged(&self, generation: u64) -> impl Iterator<Item = Rank> {
        let version = self.deleted.get(generation).map_or(0, |entry| entry.0);
        self.subscribers.iter().filter(move |(_, seen)| **seen < version).map(|(rank, _)| *rank)
    }

    pub fn release(&mut self, generation: u64) -> Option<Arc<RegisteredSegment>> {
        Some(self.deleted.remove(generation)?.1)
    }

    #[inline(always)]
    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn subscribe(&mut self, rank: Rank) {
        self.subscribers.entry(rank).or_insert(self.version);
    }

    pub fn acknowledge(&mut self, rank: Rank, version: u32) {
        self.subscribers.entry(rank).and_modify(|seen| *seen = version.max(*seen));
    }

    pub fn unsubscribe(&mut self, rank: Rank) {
        self.subscribers.remove(&rank);
    }
}
