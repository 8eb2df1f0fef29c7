//! Libraries that are loaded at run time and never unloaded.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// A loaded library.
#[derive(Clone, Copy, Debug)]
pub struct Library(*mut c_void);

// SAFETY: the loader's handles are valid in every thread, and this one is never closed.
unsafe impl Send for Library {}
// SAFETY: as above; `dlsym` is thread-safe.
unsafe impl Sync for Library {}

impl Library {
    /// The program and everything in its global scope.
    pub const PROCESS: Self = Self(libc::RTLD_DEFAULT);

    /// Loads a library, or gives the loader's message.
    ///
    /// # Safety
    /// The library's constructors must be sound to run in this process.
    pub unsafe fn open(name: &CStr, flags: libc::c_int) -> Result<Self, String> {
        // SAFETY: `name` ends in NUL, and the caller vouches for the constructors.
        let handle = unsafe { libc::dlopen(name.as_ptr(), flags) };
        if !handle.is_null() {
            return Ok(Self(handle));
        }
        // SAFETY: `dlerror` takes no arguments and is per thread.
        Err(match NonNull::new(unsafe { libc::dlerror() }) {
            // SAFETY: a non-null result is a C string that lasts until this thread's next call.
            Some(text) => unsafe { CStr::from_ptr(text.as_ptr()) }.to_string_lossy().into_owned(),
            None => format!("{} is not loaded", name.to_string_lossy()),
        })
    }

    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open and `name` ends in NUL.
        NonNull::new(unsafe { libc::dlsym(self.0, name.as_ptr()) })
    }

    pub fn versioned_symbol(self, name: &CStr, version: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open and both strings end in NUL.
        NonNull::new(unsafe { libc::dlvsym(self.0, name.as_ptr(), version.as_ptr()) })
    }
}
