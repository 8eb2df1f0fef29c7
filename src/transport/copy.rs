//! Copying between segments.

#[cfg(target_arch = "x86_64")]
mod large;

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

/// As [`copy`], with no call for up to 64 bytes.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn copy_piece(from: *const u8, to: *mut u8, length: usize) {
    /// Copies one to two times `N` bytes, and stores only once if that is enough.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, length: usize) {
        // As in `copy`.
        fence(Release);
        // SAFETY: both blocks lie in the ranges, and both are loaded before either is stored.
        unsafe {
            let [head, tail] = [0, length - N].map(|at| from.add(at).cast::<[u8; N]>().read());
            to.cast::<[u8; N]>().write(head);
            if length > N {
                to.add(length - N).cast::<[u8; N]>().write(tail);
            }
        }
    }
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        match length {
            16..32 => ends::<16>(from, to, length),
            8..16 => ends::<8>(from, to, length),
            32..=64 => ends::<32>(from, to, length),
            _ => copy(from, to, length),
        }
    }
}

#[inline(never)]
unsafe fn copy_any(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller of `copy` vouches for both ranges.
    unsafe {
        match length {
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            #[cfg(target_arch = "x86_64")]
            large::LENGTH_MIN.. => large::copy(from, to, length),
            _ => ptr::copy(from, to, length),
        }
    }
}
