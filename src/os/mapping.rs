//! Shared mappings of a file.

use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// A type that may live in memory that other processes write.
///
/// # Safety
/// It has a fixed layout and consists of atomics only, so every bit pattern is valid and may
/// change under a shared reference.
pub unsafe trait Shared: Sync {}

// SAFETY: an atomic.
unsafe impl Shared for AtomicU32 {}
// SAFETY: an atomic.
unsafe impl Shared for AtomicU64 {}

/// Readable and writable memory, unmapped on drop.
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to the process, and hands out only `Shared` values and raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps part of a file that cannot shrink. No page is touched.
    pub fn new(file: BorrowedFd<'_>, offset: u64, length: usize) -> rustix::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), length, access, MapFlags::SHARED, file, offset) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(rustix::io::Errno::NOMEM)?, length })
    }

    /// Keeps the memory out of this process's core dump.
    pub fn omit_from_dumps(&self) {
        // SAFETY: the range is this mapping, and the advice changes no content.
        let _ =
            unsafe { mm::madvise(self.start.as_ptr().cast(), self.length, Advice::LinuxDontDump) };
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The address of `length` bytes at `offset`. Panics unless they lie inside.
    #[inline]
    pub fn bytes(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.as_ptr().wrapping_add(offset)
    }

    /// Panics unless the values lie inside and are aligned.
    #[inline]
    pub fn slice<T: Shared>(&self, offset: usize, count: usize) -> &[T] {
        let start = self.bytes(offset, size_of::<T>().saturating_mul(count)).cast::<T>();
        assert!(start.is_aligned());
        // SAFETY: the range is mapped and aligned, and any content is a valid `T`.
        unsafe { std::slice::from_raw_parts(start, count) }
    }

    #[inline]
    pub fn get<T: Shared>(&self, offset: usize) -> &T {
        &self.slice(offset, 1)[0]
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and every reference into it borrowed `self`.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.length) };
    }
}
