//! What segments and windows share: a segment with one id on all members of a group.

use std::sync::Arc;

use bytemuck::Pod;

use super::create::ObjectKind;
use super::group::Group;
use super::owned_segment::OwnedSegment;
use crate::error::error;
use crate::runtime::{self, fast_path};
use crate::{Error, Rank, Result, Timeout};

/// This rank's part, and the lengths of all parts.
pub(super) struct Memory {
    pub segment: OwnedSegment,
    /// The number of elements of each rank of the job. Ranks outside the group have `None`, and
    /// must not be addressed, since they may use the same id for another segment.
    lengths: Box<[Option<usize>]>,
}

impl Memory {
    /// Collective. Each part has `header` bytes and then `len` elements, the first of which are
    /// `initial`. It also gives a new group of the same members, for the caller's private use.
    pub fn new<'job, T: Pod>(
        group: &Group<'job>,
        kind: ObjectKind,
        header: usize,
        len: usize,
        initial: &[T],
        timeout: Timeout,
    ) -> Result<(Self, Group<'job>)> {
        let (job, members) = (group.job, Arc::clone(&group.members));
        let size = len.saturating_mul(size_of::<T>()).saturating_add(header) as u64;
        let fill = |segment: &OwnedSegment| segment.elements(header).write(0, initial);
        let (id, segment) = job.creations.segment(&members, kind, size, fill, timeout)?;
        let group = Group { job, id, members };
        let mut lengths: Box<[_]> = vec![None; job.everyone.len()].into();
        for &rank in group.ranks() {
            let size = runtime::with(|runtime| runtime.segments.size(segment.id, rank))? as usize;
            lengths[usize::from(rank)] = Some((size - header) / size_of::<T>());
        }
        Ok((Self { segment, lengths }, group))
    }

    #[inline]
    pub fn len_of(&self, rank: Rank) -> Result<usize> {
        let len = self.lengths.get(usize::from(rank)).copied().flatten();
        len.ok_or_else(|| not_a_member(rank))
    }

    /// Refuses elements that do not lie in the part of `rank`.
    #[inline]
    pub fn check(&self, rank: Rank, index: usize, count: usize) -> Result<()> {
        let len = self.len_of(rank)?;
        if index <= len && count <= len - index {
            Ok(())
        } else {
            Err(outside(rank, index, count, len))
        }
    }

    #[inline]
    pub fn fetch_add(&self, rank: Rank, word: usize, amount: u64) -> Result<u64> {
        let (id, offset) = (self.segment.id, 8 * word as u64);
        fast_path::fetch_add(id, offset, rank, amount).map(Ok).unwrap_or_else(|| {
            runtime::with(|runtime| {
                runtime.atomics.fetch_add(id, offset, rank, amount, Timeout::BLOCK)
            })
        })
    }

    #[inline]
    pub fn compare_swap(&self, rank: Rank, word: usize, expected: u64, new: u64) -> Result<u64> {
        let (id, offset) = (self.segment.id, 8 * word as u64);
        fast_path::compare_swap(id, offset, rank, expected, new).map(Ok).unwrap_or_else(|| {
            runtime::with(|runtime| {
                runtime.atomics.compare_swap(id, offset, rank, expected, new, Timeout::BLOCK)
            })
        })
    }
}

#[cold]
pub(super) fn not_a_member(rank: Rank) -> Error {
    error!(Rank, "rank {rank} is not a member of the group")
}

#[cold]
fn outside(rank: Rank, index: usize, count: usize, len: usize) -> Error {
    error!(RemoteOffset, "{count} elements at index {index} do not fit the {len} of rank {rank}")
}
