//! Copies of elements that other threads and processes may be writing at the same time.
//!
//! Plain and volatile accesses that race are undefined behaviour. So an element of one machine word
//! is accessed as a relaxed atomic. Anything longer is left to the C library's `memmove`, called in
//! a way that the compiler cannot see through: to Rust that is foreign code, which like another
//! process leaves some mixture of the bytes that were written.

use std::arch::asm;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use bytemuck::{Pod, cast};

/// Fills `values` from `shared`.
///
/// # Safety
/// `shared` must be aligned and mapped for that many elements, with no mutable reference to them.
#[inline]
pub(super) unsafe fn load<T: Pod>(shared: *mut T, values: &mut [T]) {
    // SAFETY: the caller vouches for the memory, an atomic is used only for a `T` of its own size
    // and alignment, and any bytes are a `T`.
    unsafe {
        match (size_of::<T>(), align_of::<T>(), values) {
            (1, 1, [value]) => *value = cast(AtomicU8::from_ptr(shared.cast()).load(Relaxed)),
            (2, 2, [value]) => *value = cast(AtomicU16::from_ptr(shared.cast()).load(Relaxed)),
            (4, 4, [value]) => *value = cast(AtomicU32::from_ptr(shared.cast()).load(Relaxed)),
            (8, 8, [value]) => *value = cast(AtomicU64::from_ptr(shared.cast()).load(Relaxed)),
            (_, _, values) => opaque_copy(shared, values.as_mut_ptr(), values.len()),
        }
    }
}

/// Copies `values` to `shared`.
///
/// # Safety
/// `shared` must be aligned and writably mapped for that many elements, with no reference to them.
#[inline]
pub(super) unsafe fn store<T: Pod>(shared: *mut T, values: &[T]) {
    // Pairs with whatever acquires a value stored here, so that stores appear in program order.
    fence(Release);
    // SAFETY: as in `load`.
    unsafe {
        match (size_of::<T>(), align_of::<T>(), values) {
            (1, 1, &[value]) => AtomicU8::from_ptr(shared.cast()).store(cast(value), Relaxed),
            (2, 2, &[value]) => AtomicU16::from_ptr(shared.cast()).store(cast(value), Relaxed),
            (4, 4, &[value]) => AtomicU32::from_ptr(shared.cast()).store(cast(value), Relaxed),
            (8, 8, &[value]) => AtomicU64::from_ptr(shared.cast()).store(cast(value), Relaxed),
            _ => opaque_copy(values.as_ptr(), shared, values.len()),
        }
    }
}

/// # Safety
/// Both ranges of `count` elements must be mapped, the target writably.
#[inline]
unsafe fn opaque_copy<T>(from: *const T, to: *mut T, count: usize) {
    let mut memmove: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: there is no instruction. It only makes the compiler forget which function this is.
    unsafe { asm!("/* {0} */", inout(reg) memmove, options(nostack, preserves_flags)) };
    // SAFETY: the caller vouches for both ranges.
    unsafe { memmove(to.cast(), from.cast(), count * size_of::<T>()) };
}
