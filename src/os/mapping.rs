//! Memory mappings.
//!
//! They go through libc, not raw system calls: libfabric and MPI libraries cache registrations by
//! address, and learn that an address has been unmapped only by hooking libc's functions.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::io::Errno;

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
        Self::map(libc::MAP_SHARED, file.as_raw_fd(), offset, length)
    }

    /// As `new`, at an address that equals `offset` modulo `alignment`, which huge pages need.
    pub fn aligned(
        file: BorrowedFd<'_>,
        offset: u64,
        length: usize,
        alignment: usize,
    ) -> rustix::io::Result<Self> {
        let room = length.checked_add(alignment).ok_or(Errno::NOMEM)?;
        let reserved = Self::map(libc::MAP_SHARED, file.as_raw_fd(), offset, room)?;
        let head = (offset as usize).wrapping_sub(reserved.start.addr().get()) % alignment;
        let (start, access) = (reserved.bytes(head, length), libc::PROT_READ | libc::PROT_WRITE);
        let (flags, offset) = (libc::MAP_SHARED | libc::MAP_FIXED, offset as libc::off_t);
        // SAFETY: the range lies in `reserved`, to which nothing refers.
        if unsafe { libc::mmap(start.cast(), length, access, flags, file.as_raw_fd(), offset) }
            == libc::MAP_FAILED
        {
            return Err(Errno::NOMEM);
        }
        let first = std::mem::ManuallyDrop::new(reserved).start;
        let part = |from: usize, length| Self {
            start: first.map_addr(|it| it.saturating_add(from)),
            length,
        };
        drop((part(0, head), part(head + length, alignment - head)));
        Ok(part(head, length))
    }

    /// Asks for transparent huge pages from `offset` on. The system's settings decide.
    pub fn prefer_huge_pages(&self, offset: usize) {
        let (start, length) = (self.bytes(offset, 0), self.length - offset);
        // SAFETY: the range lies in this mapping, and the advice changes no content.
        unsafe { libc::madvise(start.cast(), length, libc::MADV_HUGEPAGE) };
    }

    /// Private zeros, which cost memory only where they are touched.
    pub fn anonymous(length: usize) -> rustix::io::Result<Self> {
        Self::map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0, length)
    }

    fn map(flags: c_int, file: RawFd, offset: u64, length: usize) -> rustix::io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let offset = offset.try_into().map_err(|_| Errno::OVERFLOW)?;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, file, offset) };
        if start == libc::MAP_FAILED {
            return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
        }
        Ok(Self { start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, length })
    }

    /// Keeps the memory out of this process's core dump.
    pub fn omit_from_dumps(&self) {
        // SAFETY: the range is this mapping, and the advice changes no content.
        unsafe { libc::madvise(self.start.as_ptr().cast(), self.length, libc::MADV_DONTDUMP) };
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
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.length) };
    }
}
