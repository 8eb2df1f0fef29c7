//! What segments and windows share: a segment with one id on all members of a group.

use std::sync::Arc;

use bytemuck::Pod;

use super::making::{Purpose, make};
use super::{Group, Local};
use crate::error::error;
use crate::runtime::{self, Runtime, fast_path};
use crate::transport::local_segment::LocalSegment;
use crate::{Error, Rank, Result, Timeout};

/// The least alignment of a segment.
pub(super) const PAGE: usize = 4096;
pub(super) const SEGMENT_IDS: usize = 255;

/// A segment of this rank, deleted on drop.
pub(super) struct Owned {
    pub id: u8,
    /// Keeps the bytes mapped, whatever becomes of the id.
    region: Arc<LocalSegment>,
}

impl Owned {
    pub fn allocate(runtime: &Runtime, id: u8, size: u64) -> Result<Self> {
        runtime.segments.alloc(id, size)?;
        Ok(Self { id, region: runtime.segments.local(id)? })
    }

    /// The elements that follow the first `header` bytes, which are whole pages.
    #[inline]
    pub fn elements<T: Pod>(&self, header: usize) -> Local<'_, T> {
        const {
            assert!(size_of::<T>() > 0, "elements must have a size");
            assert!(align_of::<T>() <= PAGE, "elements must not be aligned beyond a page");
        }
        let len = (self.region.size() as usize - header) / size_of::<T>();
        // SAFETY: they lie in the region, which starts on a page and is mapped while it is kept.
        unsafe { Local::new(self.region.address().wrapping_add(header).cast(), len) }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Otherwise C code has ended the job, and the id may be another segment's.
        if self.region.is_live() {
            let _ = runtime::with(|runtime| runtime.segments.delete(self.id));
        }
    }
}

/// This rank's part, and the lengths of all parts.
pub(super) struct Memory {
    pub own: Owned,
    /// Elements, by rank in the job. The same id on a rank that is no member is something else.
    lengths: Box<[Option<usize>]>,
}

impl Memory {
    /// Collective, and also gives a new group of the same members. Each part has `header` bytes and
    /// then its `len` elements, which begin with `start`.
    pub fn new<'job, T: Pod>(
        (group, purpose): (&Group<'job>, Purpose),
        header: usize,
        (len, start): (usize, &[T]),
        timeout: Timeout,
    ) -> Result<(Self, Group<'job>)> {
        let size = len.saturating_mul(size_of::<T>()).saturating_add(header) as u64;
        let fill = |own: &Owned| own.elements(header).write(0, start);
        let (group, own) =
            make(group.job, Arc::clone(&group.members), (purpose, size), fill, timeout)?;
        let own = own.expect("the purpose is more than a group");
        let mut lengths: Box<[_]> = vec![None; group.job.size().into()].into();
        for &rank in group.ranks() {
            let size = runtime::with(|runtime| runtime.segments.size(own.id, rank))? as usize;
            lengths[usize::from(rank)] = Some((size - header) / size_of::<T>());
        }
        Ok((Self { own, lengths }, group))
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
        let (id, offset) = (self.own.id, 8 * word as u64);
        fast_path::fetch_add(id, offset, rank, amount).map(Ok).unwrap_or_else(|| {
            runtime::with(|runtime| {
                runtime.atomics.fetch_add(id, offset, rank, amount, Timeout::BLOCK)
            })
        })
    }

    #[inline]
    pub fn compare_swap(&self, rank: Rank, word: usize, expected: u64, new: u64) -> Result<u64> {
        let (id, offset) = (self.own.id, 8 * word as u64);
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
