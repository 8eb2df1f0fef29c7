//! One of this rank's segments, as the transports see it.

use super::request::Accumulation;

/// A byte range and its notifications. The memory stays valid until the region is dropped, or, if
/// it is the user's, until it has been withdrawn.
pub struct Region {}

impl Region {
    /// Unique among all segments that this rank ever has in this job. Never 0.
    pub fn serial(&self) -> u64 {
        todo!()
    }
    pub fn address(&self) -> *mut u8 {
        todo!()
    }
    pub fn size(&self) -> u64 {
        todo!()
    }
    /// Copies in. False, with nothing done, if the range does not fit or the segment is deleted.
    pub fn store(&self, _offset: u64, _bytes: &[u8]) -> bool {
        todo!()
    }
    /// Copies out. False, with nothing done, if the range does not fit or the segment is deleted.
    pub fn load(&self, _offset: u64, _bytes: &mut [u8]) -> bool {
        todo!()
    }
    /// Combines whole elements into the region. False as for `store`.
    pub fn accumulate(&self, _offset: u64, _bytes: &[u8], _how: &Accumulation) -> bool {
        todo!()
    }
    /// Publishes earlier stores and wakes the waiters. False if there is no such notification.
    pub fn notify(&self, _id: u32, _value: u32) -> bool {
        todo!()
    }
}
