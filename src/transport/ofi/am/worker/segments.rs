//! Adding and deleting this rank's segments, and learning which ones a peer has deleted.

use std::sync::Arc;

use super::Worker;
use crate::Rank;
use crate::transport::ofi::am::item::{DELETIONS, Item};
use crate::transport::ofi::am::subscription;
use crate::transport::ofi::segments::{RegisteredSegment, SegmentList};

impl Worker {
    pub fn add_segment(&mut self, registered: Arc<RegisteredSegment>) {
        self.resources.exports.add(registered);
    }

    /// Stops serving a segment and tells the subscribers. Gives the version of the new list.
    pub fn delete_segment(&mut self, generation: u64) -> u32 {
        let subscribers = self.resources.exports.delete(generation);
        let (record, payload) = subscription::encode(&self.resources.exports.list());
        for rank in subscribers {
            self.submit(
                DELETIONS,
                rank,
                std::iter::once(Item::Record(record, &payload)),
                (true, true),
            );
            self.flush(rank);
        }
        self.resources.exports.version()
    }

    /// A peer whose RMA may still reach a deleted segment.
    pub fn unacknowledged_deletion(&self, generation: u64) -> Option<Rank> {
        self.resources.exports.unacknowledged(generation).next()
    }

    /// Lets go of a deleted segment, unless a request of this rank or of a peer may still use it.
    pub fn release_segment(&mut self, generation: u64) -> bool {
        let is_free = self.unacknowledged_deletion(generation).is_none()
            && !self.peers.uses(generation)
            && !self.resources.endpoint.reads_into_bound(generation);
        if is_free {
            self.resources.exports.release(generation);
        }
        is_free
    }

    /// A peer's list of segments. The first call asks for it.
    pub fn segment_list(&mut self, rank: Rank) -> Option<Arc<SegmentList>> {
        let list =
            self.peers.get(&mut self.resources, rank).sender.segment_list(&mut self.resources);
        self.flush(rank);
        list
    }

    pub fn acknowledge_list(&mut self, rank: Rank, version: u32) {
        let sender = &mut self.peers.get(&mut self.resources, rank).sender;
        if sender.connection.closed().is_none() {
            sender.acknowledge_list(&mut self.resources, version);
            self.flush(rank);
        }
    }
}
