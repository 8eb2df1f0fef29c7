//! Ownership of libfabric's objects.

use std::ffi::c_int;
use std::ptr;

use super::library::Libfabric;
use super::sys::{FI_ENABLE, fid};
use crate::Result;

/// An open libfabric object, closed on drop. `T` begins with a `fid`.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: libfabric's objects belong to no thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a domain is either opened as thread-safe, or its one user keeps it behind a lock.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// `call` must store a new object if it returns 0.
    pub unsafe fn open(
        library: &Libfabric,
        name: &str,
        call: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Self> {
        let mut object = ptr::null_mut();
        library.check(name, call(&mut object)).map(|()| Self(object))
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    pub fn bind<U>(&self, other: &Handle<U>, flags: u64) -> c_int {
        // SAFETY: both objects are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    pub fn enable(&self) -> c_int {
        // SAFETY: the object is open, and the command takes no argument.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), FI_ENABLE, ptr::null_mut()) }
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and this is its only owner.
        unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
    }
}
