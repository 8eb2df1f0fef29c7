//! Checked access to the program's buffers.

use crate::Result;
use crate::error::{ensure, error};
use crate::memory::copy::copy;
use crate::memory::reduce_op::Combine;

/// A buffer of the program's, which belongs to the library until the collective succeeds.
#[derive(Clone, Copy)]
pub struct UserBuffer {
    start: *mut u8,
    length: usize,
}

impl UserBuffer {
    /// `length` is `None` if it has overflowed.
    ///
    /// # Safety
    /// Unless that is refused, `start` must be valid for `length` bytes for as long as the value is
    /// used, and writable if it is written to.
    #[inline]
    pub unsafe fn new(start: *const u8, length: Option<usize>) -> Result<Self> {
        let fits = |length: &usize| {
            *length <= isize::MAX as usize && start.addr().checked_add(*length).is_some()
        };
        let length =
            length.filter(fits).ok_or_else(|| error!(Size, "no buffer can be that large"))?;
        ensure!(length == 0 || !start.is_null(), NullPointer, "a buffer of {length} bytes is NULL");
        Ok(Self { start: start.cast_mut(), length })
    }

    #[inline]
    pub fn length(self) -> usize {
        self.length
    }

    /// Whether it is exactly the part of `whole` that starts at `offset`.
    #[inline]
    pub fn lies_at(self, whole: Self, offset: usize) -> bool {
        self.start == whole.at(offset, self.length)
    }

    /// The address of a part. Panics unless it lies inside.
    #[inline]
    pub fn at(self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.wrapping_add(offset)
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        let (start, other_start) = (self.start.addr(), other.start.addr());
        self.length.min(other.length) > 0
            && start < other_start + other.length
            && other_start < start + self.length
    }

    /// Lends a part to `read`, which must not write to either buffer.
    #[inline]
    pub fn read<T>(self, offset: usize, length: usize, read: impl FnOnce(&[u8]) -> T) -> T {
        if length == 0 {
            return read(&[]);
        }
        // SAFETY: the part lies in a buffer that the caller of `new` vouched for.
        read(unsafe { std::slice::from_raw_parts(self.at(offset, length), length) })
    }

    #[inline]
    pub fn write(self, offset: usize, bytes: &[u8]) {
        // SAFETY: as in `read`; only receive buffers are written.
        unsafe { copy(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) }
    }

    #[inline]
    pub fn copy_from(self, offset: usize, (from, from_offset): (Self, usize), length: usize) {
        // SAFETY: as in `write`. The copy allows them to overlap.
        unsafe { copy(from.at(from_offset, length), self.at(offset, length), length) }
    }

    /// Sets a part to the combination of the same part of `own` and `other`, in the given order.
    #[inline]
    pub fn combine(self, offset: usize, how: Combine, own: Self, other: &[u8], own_first: bool) {
        let length = other.len();
        let (own, other) = (own.at(offset, length).cast_const(), other.as_ptr());
        let (left, right) = if own_first { (own, other) } else { (other, own) };
        // SAFETY: as in `write`.
        unsafe { how.run(self.at(offset, length), left, right, length) }
    }
}
