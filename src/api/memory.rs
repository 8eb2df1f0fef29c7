//! What segments and windows share: a segment with one id on all members of a group.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Group, Local, Operation};
use crate::error::{ensure, error};
use crate::runtime::{self, Runtime, fast};
use crate::transport::region::Region;
use crate::{Error, ErrorKind, Rank, Result, Timeout};

/// The least alignment of a segment.
pub(super) const PAGE: usize = 4096;
pub(super) const SEGMENT_IDS: usize = 255;

/// A segment of this rank, deleted on drop.
pub(super) struct Owned {
    pub id: u8,
    /// Keeps the bytes mapped, whatever becomes of the id.
    region: Arc<Region>,
}

impl Owned {
    pub fn allocate(runtime: &Runtime, id: u8, size: u64) -> Result<Self> {
        runtime.segment_alloc(id, size)?;
        Ok(Self { id, region: runtime.segment_region(id)? })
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
            let _ = runtime::with(|runtime| runtime.segment_delete(self.id));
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
    /// Collective. Each part has `header` bytes and then its elements.
    pub fn new<T: Pod>(group: &Group<'_>, header: usize, len: usize) -> Result<Self> {
        let size = len.saturating_mul(size_of::<T>()).saturating_add(header);
        runtime::with(|runtime| {
            let own = allocate_together(runtime, group, size as u64)?;
            runtime.segment_share(own.id, group.id, Timeout::BLOCK)?;
            let mut lengths: Box<[_]> = vec![None; group.job.size().into()].into();
            for &rank in group.ranks() {
                let size = runtime.segment_size(own.id, rank)? as usize;
                lengths[usize::from(rank)] = Some((size - header) / size_of::<T>());
            }
            Ok(Self { own, lengths })
        })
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
        fast::fetch_add(id, offset, rank, amount).map(Ok).unwrap_or_else(|| {
            runtime::with(|runtime| runtime.fetch_add(id, offset, rank, amount, Timeout::BLOCK))
        })
    }

    #[inline]
    pub fn compare_swap(&self, rank: Rank, word: usize, expected: u64, new: u64) -> Result<u64> {
        let (id, offset) = (self.own.id, 8 * word as u64);
        fast::compare_swap(id, offset, rank, expected, new).map(Ok).unwrap_or_else(|| {
            runtime::with(|runtime| {
                runtime.compare_swap(id, offset, rank, expected, new, Timeout::BLOCK)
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

/// Allocates on all members or on none. It takes the highest id that is free on all of them, since
/// C code tends to assume that the low ones are.
fn allocate_together(runtime: &Runtime, group: &Group<'_>, size: u64) -> Result<Owned> {
    loop {
        let mut used = [0u32; SEGMENT_IDS];
        runtime.segment_ids().into_iter().for_each(|id| used[usize::from(id)] = 1);
        group.allreduce(&mut used, Operation::Max, Timeout::BLOCK)?;
        let id = used.iter().rposition(|used| *used == 0);
        let id =
            id.ok_or_else(|| error!(TooManySegments, "no segment id is free on all members"))?;

        let own = Owned::allocate(runtime, id as u8, size);
        // Whether another thread has taken the id meanwhile, and 1 more than a rank that failed.
        let mut trouble = match own.as_ref().map_err(Error::kind) {
            Ok(_) => [0, 0],
            Err(ErrorKind::Segment) => [1, 0],
            Err(_) => [0, u32::from(group.job.rank()) + 1],
        };
        let failed_here = trouble[1] != 0;
        group.allreduce(&mut trouble, Operation::Max, Timeout::BLOCK)?;
        if failed_here || trouble == [0, 0] {
            return own;
        }
        ensure!(trouble[1] == 0, Memory, "rank {} could not allocate its part", trouble[1] - 1);
    }
}
