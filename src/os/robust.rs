//! A word that the kernel marks when a thread ends, however it ends.

use std::sync::atomic::{AtomicU32, Ordering::Release};
use std::{io, ptr};

/// The bit that the kernel sets.
pub const OWNER_DIED: u32 = 0x4000_0000;

/// The kernel's `robust_list_head`, followed by its only entry.
#[repr(C)]
struct List {
    first: *const (),
    word_offset: isize,
    pending: *const (),
    entry: *const (),
}

const HEAD_SIZE: usize = std::mem::offset_of!(List, entry);

/// Puts this thread's id into `word` and runs `body`. If the process ends or calls `exec`
/// meanwhile, and the word still holds that id, it becomes [`OWNER_DIED`]. `body` learns whether
/// the kernel agreed to that, and must not use the C library's robust mutexes.
pub fn watch(word: &AtomicU32, body: impl FnOnce(io::Result<()>)) {
    let null = ptr::null();
    let mut list = List { first: null, word_offset: 0, pending: null, entry: null };
    list.first = (&raw const list.entry).cast();
    list.entry = (&raw const list.first).cast();
    list.word_offset = word.as_ptr().addr().wrapping_sub(list.first.addr()) as isize;

    // Pairs with the Acquire loads of the ranks that read the id.
    word.store(rustix::thread::gettid().as_raw_nonzero().get() as u32, Release);
    // SAFETY: the list is well formed, and it and the word stay in place until it is taken away.
    let status = unsafe { libc::syscall(libc::SYS_set_robust_list, &raw const list, HEAD_SIZE) };
    body(if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) });
    // SAFETY: a null list means none.
    unsafe { libc::syscall(libc::SYS_set_robust_list, null, HEAD_SIZE) };
}
