//! Copying to and from memory that other ranks may be writing.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::error::error;
use crate::memory::copy::copy;
use crate::memory::snapshot::settle;
use crate::{Error, Result};

/// This rank's elements of a segment or a window, which other ranks may write at any time.
///
/// Like a slice of [`Cell`](std::cell::Cell)s, it copies values in and out. A value that is read
/// while someone writes it may be a mixture of old and new bytes.
#[derive(Clone, Copy)]
pub struct Local<'a, T> {
    start: *mut T,
    len: usize,
    memory: PhantomData<&'a ()>,
}

// SAFETY: the memory is shared with other processes anyway, and only plain bytes are copied.
unsafe impl<T: Pod> Send for Local<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Local<'_, T> {}

impl<T: Pod> Local<'_, T> {
    /// # Safety
    /// The elements must be aligned, and stay mapped for the lifetime.
    #[inline]
    pub(super) unsafe fn new(start: *mut T, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element, for computing in place. A reference made from it is sound
    /// while the program's own protocol keeps all ranks and requests from writing its elements,
    /// and for a mutable one from reading them.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// The address of `count` elements, if they lie inside.
    #[inline]
    pub(super) fn locate(&self, index: usize, count: usize) -> Result<*mut T> {
        if index <= self.len && count <= self.len - index {
            Ok(self.start.wrapping_add(index))
        } else {
            Err(outside(index, count, self.len))
        }
    }

    /// Reads one element.
    #[inline]
    pub fn get(&self, index: usize) -> Result<T> {
        // SAFETY: the element is mapped and aligned, and any bytes are a `T`.
        self.locate(index, 1).map(|element| unsafe { element.read_volatile() })
    }

    /// Writes one element.
    #[inline]
    pub fn set(&self, index: usize, value: T) -> Result<()> {
        // SAFETY: the element is mapped and aligned, and no reference to it exists.
        self.locate(index, 1).map(|element| unsafe { element.write_volatile(value) })
    }

    /// Fills `values` with the elements from `index` on.
    #[inline]
    pub fn read(&self, index: usize, values: &mut [T]) -> Result<()> {
        let from = self.locate(index, values.len())?;
        // SAFETY: both ranges are mapped, and any bytes are a `T`.
        unsafe { copy(from.cast(), values.as_mut_ptr().cast(), size_of_val(values)) };
        settle(values);
        Ok(())
    }

    /// Copies `values` to the elements from `index` on.
    #[inline]
    pub fn write(&self, index: usize, values: &[T]) -> Result<()> {
        let to = self.locate(index, values.len())?;
        // SAFETY: both ranges are mapped, and no reference to the target exists.
        unsafe { copy(values.as_ptr().cast(), to.cast(), size_of_val(values)) };
        Ok(())
    }

    /// A copy of all elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.len];
        self.read(0, &mut values).expect("as long as the whole");
        values
    }
}

#[cold]
fn outside(index: usize, count: usize, len: usize) -> Error {
    error!(LocalOffset, "{count} elements at index {index} do not fit the {len} of this rank")
}

impl<T> fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Local").field("len", &self.len).finish_non_exhaustive()
    }
}
