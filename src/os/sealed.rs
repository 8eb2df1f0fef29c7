//! Read-only data that the processes of a node keep only once, in a sealed memory file.

use std::ops::{Deref, Range};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::fs::{self, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

use super::memory;
use crate::{Error, ErrorKind, Result};

const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK).union(SealFlags::GROW);

/// An empty file for [`fill`].
pub fn create() -> Result<OwnedFd> {
    memory::sparse_file("gaspi-rs-table", 0)
}

/// Writes the content of a file from [`create`], after which no process can change it.
pub fn fill(file: BorrowedFd<'_>, bytes: &[u8]) -> Result<()> {
    memory::check_file_size(bytes.len() as u64)?;
    let mut written = 0;
    while written < bytes.len() {
        written += rustix::io::pwrite(file, &bytes[written..], written as u64).map_err(failed)?;
    }
    fs::fcntl_add_seals(file, SEALS).map_err(failed)
}

/// The content of a file, or `None` if [`fill`] has not finished with it.
pub fn map(file: BorrowedFd<'_>) -> Result<Option<SharedSlice<u8>>> {
    if !fs::fcntl_get_seals(file).map_err(failed)?.contains(SEALS) {
        return Ok(None);
    }
    let length = fs::fstat(file).map_err(failed)?.st_size as usize;
    // SAFETY: the kernel picks the address, so no existing memory is replaced.
    let start =
        unsafe { mm::mmap(ptr::null_mut(), length, ProtFlags::READ, MapFlags::PRIVATE, file, 0) };
    let start = NonNull::new(start.map_err(failed)?.cast()).expect("mmap never gives null here");
    let owner = Arc::new(Unmap { address: start.as_ptr() as usize, length });
    Ok(Some(SharedSlice { items: NonNull::slice_from_raw_parts(start, length), owner }))
}

fn failed(error: rustix::io::Errno) -> Error {
    Error::os(ErrorKind::Memory, "sharing a table with the node's ranks", error)
}

struct Unmap {
    address: usize,
    length: usize,
}

impl Drop for Unmap {
    fn drop(&mut self) {
        // SAFETY: the range is one mapping, and the last slice of it has gone.
        let _ = unsafe { mm::munmap(self.address as *mut _, self.length) };
    }
}

/// An immutable slice of a sealed file or of a vector. Clones share the memory.
#[derive(Clone)]
pub struct SharedSlice<T> {
    items: NonNull<[T]>,
    owner: Arc<dyn Send + Sync>,
}

// SAFETY: it acts as an `Arc<[T]>`.
unsafe impl<T: Send + Sync> Send for SharedSlice<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for SharedSlice<T> {}

impl<T> SharedSlice<T> {
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { items: NonNull::from(&self[range]), owner: Arc::clone(&self.owner) }
    }
}

impl SharedSlice<u8> {
    /// The same bytes as numbers in this host's byte order. Panics unless they are aligned.
    pub fn into_u16(self) -> SharedSlice<u16> {
        let start = self.items.cast::<u16>();
        assert!(start.is_aligned());
        let items = NonNull::slice_from_raw_parts(start, self.items.len() / 2);
        SharedSlice { items, owner: self.owner }
    }
}

impl<T: Send + Sync + 'static> From<Vec<T>> for SharedSlice<T> {
    fn from(items: Vec<T>) -> Self {
        let owner = Arc::new(items);
        Self { items: NonNull::from(owner.as_slice()), owner }
    }
}

impl<T> Deref for SharedSlice<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `owner` keeps the items alive, and neither a sealed file nor a vector in an `Arc`
        // can change.
        unsafe { self.items.as_ref() }
    }
}
