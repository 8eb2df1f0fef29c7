//! Copying between segments.

use std::ptr;
use std::sync::atomic::{Ordering::Release, fence};

/// Copies like `memmove`, after all earlier copies. Four and eight bytes take one store, because
/// programs spin on such words and `memmove` may store a word twice.
///
/// # Safety
/// Both ranges must be mapped, the target writably.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    // Pairs with whatever acquires a word that this copy writes: writes land in posting order.
    fence(Release);
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        if length == 8 {
            to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned());
        } else {
            copy_any(from, to, length);
        }
    }
}

#[inline(never)]
unsafe fn copy_any(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller of `copy` vouches for both ranges.
    unsafe {
        match length {
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            _ => ptr::copy(from, to, length),
        }
    }
}
