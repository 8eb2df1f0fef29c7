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
    /// Copies one to two times the size of `T`, and stores only once if that is enough.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, length: usize) {
        // As in `copy`.
        fence(Release);
        let last = length - size_of::<T>();
        // SAFETY: both blocks lie in the ranges, and both are loaded before either is stored.
        unsafe {
            let head = from.cast::<T>().read_unaligned();
            let tail = from.add(last).cast::<T>().read_unaligned();
            to.cast::<T>().write_unaligned(head);
            if last > 0 {
                to.add(last).cast::<T>().write_unaligned(tail);
            }
        }
    }
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        match length {
            16..32 => ends::<u128>(from, to, length),
            8..16 => ends::<u64>(from, to, length),
            4 => ends::<u32>(from, to, length),
            32..=64 => ends::<(u128, u128)>(from, to, length),
            _ => copy(from, to, length),
        }
    }
}

/// As [`copy`], for a part of a copy of `total` bytes. It picks the method that suits the whole.
///
/// # Safety
/// As for [`copy`].
pub unsafe fn copy_part(from: *const u8, to: *mut u8, length: usize, total: usize) {
    // As in `copy`.
    fence(Release);
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        match total {
            #[cfg(target_arch = "x86_64")]
            large::LENGTH_MIN.. if length >= large::LINE => large::copy(from, to, length, total),
            _ => ptr::copy(from, to, length),
        }
    }
}

/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_any(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller of `copy` vouches for both ranges.
    unsafe {
        match length {
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            #[cfg(target_arch = "x86_64")]
            large::LENGTH_MIN.. => large::copy(from, to, length, length),
            _ => ptr::copy(from, to, length),
        }
    }
}
