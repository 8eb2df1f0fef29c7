//! The arguments of a one-sided operation.

use crate::Rank;
use crate::memory::reduce_op::{Combine, Datatype};
use crate::transport::request::Direction;

/// A notification to set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notification {
    pub segment: u8,
    pub id: u32,
    /// Anything but 0.
    pub value: u32,
}

/// A range of one of this rank's segments, and as long a range of a segment of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub local_segment: u8,
    pub local_offset: u64,
    pub remote_segment: u8,
    pub remote_offset: u64,
    pub size: u64,
}

impl Transfer {
    /// Whether both ranges are made of whole elements.
    #[inline(always)]
    pub fn is_aligned_for(&self, datatype: Datatype) -> bool {
        (self.local_offset | self.remote_offset | self.size) & (datatype.size() as u64 - 1) == 0
    }
}

/// What all elements of one post share. A read sets its notification here, a write at the target.
#[derive(Clone, Copy)]
pub(crate) struct Post {
    pub direction: Direction,
    pub rank: Rank,
    pub notification: Option<Notification>,
    pub queue: u8,
    pub mode: Mode,
}

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Plain,
    Accumulate(Combine),
    /// It takes one slot, whatever it holds. With a tag, a wait leaves its completion alone.
    Submitted {
        tag: Option<u64>,
    },
}

impl Post {
    #[inline]
    pub fn plain(
        direction: Direction,
        rank: Rank,
        notification: Option<Notification>,
        queue: u8,
    ) -> Self {
        Self { direction, rank, notification, queue, mode: Mode::Plain }
    }

    #[inline]
    pub fn accumulating(rank: Rank, how: Combine, queue: u8) -> Self {
        Self { mode: Mode::Accumulate(how), ..Self::plain(Direction::Write, rank, None, queue) }
    }
}
