//! What the Python package needs beyond the C entry points. It is no stable interface.

use std::sync::Arc;

pub use crate::runtime::set_interrupt_check;
use crate::transport::local_segment::LocalSegment;
use crate::{Result, runtime};

/// Keeps the memory of a segment that the library has allocated mapped, even after its deletion.
#[derive(Clone)]
pub struct SegmentMemory(Arc<LocalSegment>);

impl SegmentMemory {
    pub fn of(segment: u8) -> Result<Self> {
        runtime::with(|runtime| runtime.segments.local(segment)).map(Self)
    }

    pub fn address(&self) -> *mut u8 {
        self.0.address()
    }

    pub fn size(&self) -> usize {
        self.0.size() as usize
    }
}
