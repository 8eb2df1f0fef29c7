//! The shape of a strided transfer, and the copying of its rows.

use std::ptr;
use std::sync::atomic::{Ordering::Release, fence};

use arrayvec::ArrayVec;

use super::copy::copy_piece;
use crate::Result;
use crate::error::{ensure, error};

/// The most levels of a strided transfer.
pub const LEVELS_MAX: usize = 8;

/// One dimension of a strided transfer. The strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub count: u64,
    pub local_stride: u64,
    pub remote_stride: u64,
}

/// Blocks of one size, at the same places of a regular grid on each side of a transfer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    block: u64,
    /// The innermost comes first. Each has a count of at least 2.
    levels: ArrayVec<Level, LEVELS_MAX>,
    size: u64,
}

/// Equally spaced blocks on one side of a transfer. There is at least one, and it is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub offset: u64,
    pub stride: u64,
    pub block: u64,
    pub count: u64,
}

impl Shape {
    #[inline]
    pub fn contiguous(size: u64) -> Self {
        Self { block: size, levels: ArrayVec::new(), size }
    }

    /// `levels` start with the innermost. Those that continue the one before them on both sides
    /// are merged into it, so that copies are as long as they can be.
    pub fn new(block: u64, levels: impl ExactSizeIterator<Item = Level> + Clone) -> Result<Self> {
        let depth = levels.len();
        ensure!(depth <= LEVELS_MAX, Count, "{depth} levels are more than {LEVELS_MAX}");
        if block == 0 || levels.clone().any(|level| level.count == 0) {
            return Ok(Self::contiguous(0));
        }
        let mut shape = Self::contiguous(block);
        for level in levels.clone().filter(|level| level.count > 1) {
            shape.size = shape.size.checked_mul(level.count).ok_or_else(|| {
                let counts: Vec<_> = levels.clone().map(|level| level.count).collect();
                error!(TransferSize, "blocks of {block} bytes with the counts {counts:?} overflow")
            })?;
            let strides = (Some(level.local_stride), Some(level.remote_stride));
            match shape.levels.last_mut() {
                None if strides == (Some(shape.block), Some(shape.block)) => {
                    shape.block = shape.size;
                }
                Some(inner) if strides == inner.lengths() => inner.count *= level.count,
                _ => shape.levels.push(level),
            }
        }
        Ok(shape)
    }

    /// The bytes that move.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    pub fn block(&self) -> u64 {
        self.block
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.levels.is_empty()
    }

    /// The bytes from the start of the first block to the end of the last, on the local and on the
    /// remote side. One that overflows stays too large for any segment.
    #[inline]
    pub fn extents(&self) -> (u64, u64) {
        self.levels.iter().fold((self.block, self.block), |(local, remote), level| {
            let reach = |stride: u64| stride.saturating_mul(level.count - 1);
            (
                local.saturating_add(reach(level.local_stride)),
                remote.saturating_add(reach(level.remote_stride)),
            )
        })
    }

    /// The local and the remote row that come after `done` bytes, with at most `limit` bytes each.
    /// A block that exceeds the limit comes in parts. `origins` are the offsets of the first block,
    /// from which the extents must have been checked.
    #[inline]
    pub fn rows_after(&self, origins: (u64, u64), done: u64, limit: u64) -> (Row, Row) {
        let (mut index, within) = (done / self.block, done % self.block);
        let block = limit.min(self.block - within);
        let row = |origin| Row { offset: origin + within, stride: 0, block, count: 1 };
        let (mut local, mut remote) = (row(origins.0), row(origins.1));
        for (depth, level) in self.levels.iter().enumerate() {
            let position = index % level.count;
            index /= level.count;
            local.offset += position * level.local_stride;
            remote.offset += position * level.remote_stride;
            if depth == 0 && block == self.block {
                let count = (level.count - position).min(limit / block);
                local = Row { stride: level.local_stride, count, ..local };
                remote = Row { stride: level.remote_stride, count, ..remote };
            }
        }
        (local, remote)
    }

    /// All rows, in order.
    #[inline]
    pub fn rows(&self, origins: (u64, u64)) -> impl Iterator<Item = (Row, Row)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let rows = (done < self.size).then(|| self.rows_after(origins, done, u64::MAX))?;
            done += rows.0.size();
            Some(rows)
        })
    }

    /// The local and the remote offset of every block, in order.
    pub fn blocks(&self, origins: (u64, u64)) -> impl Iterator<Item = (u64, u64)> {
        self.rows(origins).flat_map(|(local, remote)| {
            (0..local.count).map(move |index| {
                (local.offset + index * local.stride, remote.offset + index * remote.stride)
            })
        })
    }
}

impl Level {
    /// The strides of a level that would continue this one.
    fn lengths(&self) -> (Option<u64>, Option<u64>) {
        (self.local_stride.checked_mul(self.count), self.remote_stride.checked_mul(self.count))
    }
}

impl Row {
    /// The row whose blocks hold `length` bytes. `None` unless they make whole blocks.
    #[inline]
    pub fn holding(length: u64, offset: u64, stride: u64, block: u64) -> Option<Self> {
        let count = length.checked_div(block).filter(|count| *count > 0)?;
        (count * block == length).then_some(Self { offset, stride, block, count })
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.block * self.count
    }

    /// As [`Shape::extents`].
    #[inline]
    pub fn extent(&self) -> u64 {
        self.stride.saturating_mul(self.count - 1).saturating_add(self.block)
    }

    /// Copies the blocks, the first of which is at `start`, end to end into `packed`.
    ///
    /// # Safety
    /// The row's extent must be mapped from `start` on.
    #[inline]
    pub unsafe fn gather(&self, start: *const u8, packed: &mut [u8]) {
        assert_eq!(packed.len() as u64, self.size());
        // SAFETY: the caller vouches for the row, and `packed` has room for all of its blocks.
        unsafe { self.copy((start, self.stride), (packed.as_mut_ptr(), self.block)) }
    }

    /// The reverse of [`Self::gather`].
    ///
    /// # Safety
    /// The row's extent must be mapped writably from `start` on.
    #[inline]
    pub unsafe fn scatter(&self, packed: &[u8], start: *mut u8) {
        assert_eq!(packed.len() as u64, self.size());
        // SAFETY: the caller vouches for the row, and `packed` holds all of its blocks.
        unsafe { self.copy((packed.as_ptr(), self.block), (start, self.stride)) }
    }

    /// Copies as many blocks as this row has, between two first blocks with their strides.
    ///
    /// # Safety
    /// All blocks must be mapped, those of the target writably.
    pub unsafe fn copy(&self, source: (*const u8, u64), target: (*mut u8, u64)) {
        let pairs = (0..self.count).map(|index| {
            let (from, to) = ((index * source.1) as usize, (index * target.1) as usize);
            (source.0.wrapping_add(from), target.0.wrapping_add(to))
        });
        // As in `copy`, once for the whole row: its blocks land in no particular order.
        fence(Release);
        // SAFETY: the caller vouches for every block.
        unsafe {
            match self.block as usize {
                // With a constant size, each block of a single element takes one load and one store.
                4 => pairs.for_each(|(from, to)| ptr::copy(from, to, 4)),
                8 => pairs.for_each(|(from, to)| ptr::copy(from, to, 8)),
                16 => pairs.for_each(|(from, to)| ptr::copy(from, to, 16)),
                block => pairs.for_each(|(from, to)| copy_piece(from, to, block)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn rows_of_any_limit_pair_the_same_bytes_as_nested_loops(
            block in 0..5_u64,
            levels in vec((0..4_u64, 0..13_u64, 0..13_u64), 0..5),
            limit in 1..20_u64,
        ) {
            let level = |&(count, local_stride, remote_stride): &_| Level { count, local_stride, remote_stride };
            let mut expected: Vec<_> = (0..block).map(|byte| (3 + byte, 5 + byte)).collect();
            for (count, local, remote) in &levels {
                let inner = std::mem::take(&mut expected);
                for step in 0..*count {
                    expected.extend(inner.iter().map(|(from, to)| (from + step * local, to + step * remote)));
                }
            }
            let (shape, mut pairs) = (Shape::new(block, levels.iter().map(level)).unwrap(), Vec::new());
            while (pairs.len() as u64) < shape.size() {
                let (local, remote) = shape.rows_after((3, 5), pairs.len() as u64, limit);
                prop_assert!(local.size() <= limit);
                let at = |row: Row, byte| row.offset + byte / row.block * row.stride + byte % row.block;
                pairs.extend((0..local.size()).map(|byte| (at(local, byte), at(remote, byte))));
            }
            let end = expected.last().map_or((0, 0), |(from, to)| (from - 2, to - 4));
            prop_assert_eq!(shape.extents(), end);
            prop_assert_eq!(pairs, expected);
        }
    }
}
