//! A checked one-sided operation, as the runtime hands it to the router.

use std::sync::Arc;

use super::local_segment::LocalSegment;
use super::remote_segment::RemoteSegment;
use super::request::Direction;
use crate::memory::reduce_op::Combine;

#[derive(Clone, Copy)]
pub enum Action {
    Write,
    Read,
    Accumulate(Combine),
}

impl From<Direction> for Action {
    #[inline]
    fn from(direction: Direction) -> Self {
        if direction == Direction::Read { Self::Read } else { Self::Write }
    }
}

/// Moves bytes, then sets a notification. Either part may be missing.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub action: Action,
    /// Missing only where a write has no bytes.
    pub local: Option<&'a Arc<LocalSegment>>,
    /// The id of `local`.
    pub local_segment: u8,
    pub local_offset: u64,
    pub remote: &'a RemoteSegment,
    pub remote_offset: u64,
    pub size: u64,
    /// An id and a value. A read sets it in `local`, a write in `remote`.
    pub notification: Option<(u32, u32)>,
}

impl Operation<'_> {
    #[inline]
    pub fn is_read(&self) -> bool {
        matches!(self.action, Action::Read)
    }

    /// Takes bytes that have been dealt with off the front.
    #[inline]
    pub fn skip(&mut self, bytes: u64) {
        self.local_offset += bytes;
        self.remote_offset += bytes;
        self.size -= bytes;
    }

    /// Runs `access` on the address of the first `length` local bytes, unless they have been deleted.
    #[inline]
    pub fn with_local<T>(&self, length: u64, access: impl FnOnce(*mut u8) -> T) -> Option<T> {
        self.local?.access(self.local_offset, length as usize, access)
    }
}
