//! This rank's copy of one peer's list of segments. `exports` is the owner's side.

use std::sync::Arc;

use super::packet::Record;
use crate::transport::ofi::segments::SegmentList;

#[derive(Default)]
pub struct Subscription {
    is_requested: bool,
    list: Option<Arc<SegmentList>>,
    /// The version that the peer has been told is in force here.
    acknowledged: u32,
}

impl Subscription {
    pub fn is_requested(&self) -> bool {
        self.is_requested
    }

    pub fn note_requested(&mut self) {
        self.is_requested = true;
    }

    /// `None` until the first list has come.
    pub fn list(&self) -> Option<&Arc<SegmentList>> {
        self.list.as_ref()
    }

    /// Takes the fields of a [`Record::SegmentList`]. Lists may overtake each other.
    pub fn receive(&mut self, version: u32, newest_deleted: u64, payload: &[u8]) {
        if self.list.as_ref().is_none_or(|known| known.version < version) {
            let live = payload.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            self.list = Some(Arc::new(SegmentList { version, newest_deleted, live }));
        }
    }

    /// The list, if the peer is waiting for its acknowledgement.
    #[inline(always)]
    pub fn unacknowledged(&self) -> Option<&Arc<SegmentList>> {
        self.list.as_ref().filter(|list| list.version > self.acknowledged)
    }

    /// Gives the record to send.
    pub fn acknowledge(&mut self, version: u32) -> Record {
        self.acknowledged = self.acknowledged.max(version);
        Record::SegmentListAck { version }
    }
}

/// The record and the payload that carry a list.
pub fn encode(list: &SegmentList) -> (Record, Vec<u8>) {
    let payload: Vec<u8> = list.live.iter().flat_map(|live| live.to_le_bytes()).collect();
    let SegmentList { version, newest_deleted, .. } = *list;
    (Record::SegmentList { version, newest_deleted, length: payload.len() as u16 }, payload)
}
