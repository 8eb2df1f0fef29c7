//! Private copies of bytes that other ranks may be writing, to which no reference may be made.

use std::arch::asm;
use std::mem::MaybeUninit;

use super::copy::copy;

/// Up to this many bytes are copied without an allocation.
const STACK_BYTES: usize = 4096;

/// Lends `read` a copy of the `length` bytes at `start`.
///
/// # Safety
/// The range must be mapped.
#[inline]
pub unsafe fn with_snapshot<T>(
    start: *const u8,
    length: usize,
    read: impl FnOnce(&[u8]) -> T,
) -> T {
    let (mut stack, mut heap) = ([MaybeUninit::<u8>::uninit(); STACK_BYTES], None);
    let room = match stack.get_mut(..length) {
        Some(room) => room,
        None => &mut **heap.insert(Box::new_uninit_slice(length)),
    };
    // SAFETY: the caller vouches for the source, and `room` is as long.
    unsafe { copy(start, room.as_mut_ptr().cast(), length) };
    settle(room);
    // SAFETY: the copy has filled it.
    read(unsafe { std::slice::from_raw_parts(room.as_ptr().cast(), length) })
}

/// After a copy from shared memory: the compiler has to take `values` as freshly written, so it
/// cannot read the source again in their place and see something else.
#[inline]
pub fn settle<T>(values: &mut [T]) {
    let start = values.as_mut_ptr().cast::<u8>();
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", in(reg) start, options(nostack, preserves_flags)) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_keeps_its_bytes_when_the_source_changes() {
        for length in [0, 8, STACK_BYTES, STACK_BYTES + 1] {
            let mut source = vec![7u8; length];
            let start = source.as_mut_ptr();
            let check = |bytes: &[u8]| {
                // SAFETY: the vector has that many bytes, and nothing refers to them.
                unsafe { start.write_bytes(9, length) };
                assert_eq!(bytes, vec![7; length]);
            };
            // SAFETY: as above.
            unsafe { with_snapshot(start, length, check) };
        }
    }
}
