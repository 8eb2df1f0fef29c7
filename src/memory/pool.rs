//! The sparse files from which all shared memory of a node is cut.
//!
//! A range is never used twice, so a late write to a freed one harms nothing.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::FallocateFlags;

use crate::error::{ensure, error};
use crate::os::mapping::Mapping;
use crate::os::memory;
use crate::wire::wire_struct;
use crate::{Error, ErrorKind, Result};

/// Ranks spread over several files, whose page faults then take different kernel locks.
const FILES_MAX: usize = 8;
const OFFSET_BITS: u32 = 56;
/// The size of a huge page where small ones have 4 KiB.
pub const HUGE_PAGE: u64 = 2 << 20;

wire_struct! {
    /// Whole pages of a pool.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ShmRange {
        /// The file's number above the offset in it. Never 0.
        pub address: u64,
        pub length: u64,
    }
}

pub struct Pool {
    files: Vec<OwnedFd>,
    file_size: u64,
    /// The file that this rank allocates from.
    own_file: usize,
    /// The first page of the first file: how much of each file is taken.
    taken: Mapping,
    /// The bytes at the start of each file that are never handed out.
    reserved: u64,
}

pub fn whole_pages(length: u64) -> u64 {
    let page = rustix::param::page_size() as u64;
    length.checked_next_multiple_of(page).unwrap_or(u64::MAX / page * page)
}

impl Pool {
    /// The files for a node of `ranks`.
    pub fn create_files(ranks: usize) -> Result<Vec<OwnedFd>> {
        let size = memory::file_size_limit().min(1 << OFFSET_BITS);
        (0..ranks.min(FILES_MAX)).map(|_| memory::sparse_file("gaspi-rs", size)).collect()
    }

    /// Also gives the `common` bytes that all of the node's ranks share.
    pub fn open(
        files: Vec<OwnedFd>,
        local_rank: usize,
        common: usize,
    ) -> Result<(Arc<Self>, Mapping)> {
        let first = files.first().ok_or_else(|| error!(Control, "no shared memory arrived"))?;
        let status = rustix::fs::fstat(first)
            .map_err(|error| Error::os(ErrorKind::Memory, "opening shared memory", error))?;
        let (page, file_size) = (whole_pages(1), status.st_size as u64);
        let reserved = page + whole_pages(common as u64);
        ensure!(
            reserved <= file_size,
            Memory,
            "{reserved} bytes of shared memory exceed ulimit -f ({file_size} bytes)"
        );
        let taken = map(first, 0, page)?;
        let common = map(first, page, reserved - page)?;
        common.omit_from_dumps();
        let own_file = local_rank % files.len();
        Ok((Arc::new(Self { files, file_size, own_file, taken, reserved }), common))
    }

    /// Zeroed pages that cost nothing until they are touched.
    pub fn allocate(self: &Arc<Self>, length: u64) -> Result<ShmMapping> {
        self.allocate_aligned(length, 0, 1)
    }

    /// As `allocate`, with the byte at `start` on a multiple of `alignment` in its file.
    pub fn allocate_aligned(
        self: &Arc<Self>,
        length: u64,
        start: u64,
        alignment: u64,
    ) -> Result<ShmMapping> {
        let length = whole_pages(length);
        let align = |taken: u64| {
            (taken + self.reserved + start).next_multiple_of(alignment) - self.reserved - start
        };
        // The counters order nothing: they only hand out different numbers.
        let taken = self.taken.slice::<AtomicU64>(0, self.files.len());
        let room = self.file_size - self.reserved;
        let grow = |taken: u64| align(taken).checked_add(length).filter(|end| *end <= room);
        let mut files = (0..taken.len()).map(|step| (self.own_file + step) % taken.len());
        let address = files.find_map(|file| {
            let offset =
                align(taken[file].fetch_update(Relaxed, Relaxed, grow).ok()?) + self.reserved;
            Some((file as u64) << OFFSET_BITS | offset)
        });
        let address = address.ok_or_else(|| {
            let limit = self.file_size;
            error!(Memory, "{length} more bytes of shared memory exceed ulimit -f ({limit} bytes)")
        })?;
        let mut memory = self.attach(ShmRange { address, length })?;
        memory.frees = true;
        Ok(memory)
    }

    /// Maps a range that any rank of the node has allocated.
    pub fn attach(self: &Arc<Self>, range: ShmRange) -> Result<ShmMapping> {
        let (file, offset) = self
            .locate(range)
            .ok_or_else(|| error!(General, "{range:?} is outside the node's shared memory"))?;
        let mapping = map(file, offset, range.length)?;
        Ok(ShmMapping { pool: Arc::clone(self), range, mapping, frees: false })
    }

    fn locate(&self, range: ShmRange) -> Option<(&OwnedFd, u64)> {
        let offset = range.address & ((1 << OFFSET_BITS) - 1);
        let file = self.files.get((range.address >> OFFSET_BITS) as usize)?;
        (offset.checked_add(range.length)? <= self.file_size).then_some((file, offset))
    }
}

fn map(file: &OwnedFd, offset: u64, length: u64) -> Result<Mapping> {
    let mapping = match length {
        HUGE_PAGE.. => Mapping::aligned(file.as_fd(), offset, length as usize, HUGE_PAGE as usize),
        _ => Mapping::new(file.as_fd(), offset, length as usize),
    };
    mapping.map_err(|error| {
        let doing = format_args!("mapping {length} bytes (see ulimit -v and vm.max_map_count)");
        Error::os(ErrorKind::Memory, doing, error)
    })
}

/// A mapped range.
pub struct ShmMapping {
    pool: Arc<Pool>,
    range: ShmRange,
    mapping: Mapping,
    /// Whether dropping this gives the pages back. It starts out true for the rank that allocated.
    pub frees: bool,
}

impl ShmMapping {
    pub fn range(&self) -> ShmRange {
        self.range
    }

    #[inline]
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }
}

impl Drop for ShmMapping {
    fn drop(&mut self) {
        if let Some((file, offset)) = self.pool.locate(self.range).filter(|_| self.frees) {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // If the kernel refuses, the pages go when the job ends.
            let _ = rustix::fs::fallocate(file, punch, offset, self.range.length);
        }
    }
}
