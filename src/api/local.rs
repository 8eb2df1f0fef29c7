//! Copying to and from memory that other ranks may be writing.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::shared_bytes;
use crate::error::error;
use crate::{Error, Result};

/// The elements of a segment or a window that are mapped here, which other ranks may write at any
/// time. They are this rank's, unless they come from [`Segment::peer`](super::Segment::peer).
///
/// Like a slice of [`Cell`](std::cell::Cell)s, it copies values in and out. A value that is read
/// while another thread or rank writes it may be a mixture of old and new bytes.
#[derive(Clone, Copy)]
pub struct Local<'a, T> {
    start: *mut T,
    len: usize,
    memory: PhantomData<&'a ()>,
}

// SAFETY: every access goes through `shared_bytes`, which allows races.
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
        let mut value = [T::zeroed()];
        self.read(index, &mut value).map(|()| value[0])
    }

    /// Writes one element.
    #[inline]
    pub fn set(&self, index: usize, value: T) -> Result<()> {
        self.write(index, &[value])
    }

    /// Fills `values` with the elements from `index` on.
    #[inline]
    pub fn read(&self, index: usize, values: &mut [T]) -> Result<()> {
        let from = self.locate(index, values.len())?;
        // SAFETY: `locate` has checked the range, and no reference to it exists beside a `Local`.
        unsafe { shared_bytes::load(from, values) };
        Ok(())
    }

    /// Copies `values` to the elements from `index` on.
    #[inline]
    pub fn write(&self, index: usize, values: &[T]) -> Result<()> {
        let to = self.locate(index, values.len())?;
        // SAFETY: as in `read`.
        unsafe { shared_bytes::store(to, values) };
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
