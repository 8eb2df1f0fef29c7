//! One rank's segment as an owned value.

use std::sync::Arc;

use bytemuck::Pod;

use super::local::Local;
use crate::Result;
use crate::runtime::{self, Runtime};
use crate::transport::local_segment::LocalSegment;

/// The least alignment of a segment.
pub(super) const PAGE: usize = 4096;
pub(super) const SEGMENT_IDS: usize = 255;

/// A segment of this rank, deleted on drop.
pub(super) struct OwnedSegment {
    pub id: u8,
    /// Keeps the bytes mapped even if C code deletes the segment or ends the job.
    segment: Arc<LocalSegment>,
}

impl OwnedSegment {
    pub fn allocate(runtime: &Runtime, id: u8, size: u64) -> Result<Self> {
        runtime.segments.alloc(id, size)?;
        Ok(Self { id, segment: runtime.segments.local(id)? })
    }

    /// The elements that follow the first `header` bytes, which are whole pages.
    #[inline]
    pub fn elements<T: Pod>(&self, header: usize) -> Local<'_, T> {
        const {
            assert!(size_of::<T>() > 0, "elements must have a size");
            assert!(align_of::<T>() <= PAGE, "elements must not be aligned beyond a page");
        }
        let len = (self.segment.size() as usize - header) / size_of::<T>();
        // SAFETY: they lie in the segment, which starts on a page and is mapped while it is kept.
        unsafe { Local::new(self.segment.address().wrapping_add(header).cast(), len) }
    }
}

impl Drop for OwnedSegment {
    fn drop(&mut self) {
        // If C code has ended the job, the id may belong to another segment.
        if self.segment.is_live() {
            let _ = runtime::with(|runtime| runtime.segments.delete(self.id));
        }
    }
}
