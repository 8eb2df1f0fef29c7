//! Libraries that are loaded at run time and never unloaded.

use std::ffi::{CStr, CString, c_int, c_void};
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

    /// A function, or else its name.
    ///
    /// # Safety
    /// `F` is a function pointer of the symbol's true type.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Result<F, &CStr> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the sizes are equal, and the caller vouches for the type.
        self.symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) }).ok_or(name)
    }

    pub fn versioned_symbol(self, name: &CStr, version: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open and both strings end in NUL.
        NonNull::new(unsafe { libc::dlvsym(self.0, name.as_ptr(), version.as_ptr()) })
    }
}

/// The path of every shared object in the process, in any scope.
pub fn loaded_paths() -> Vec<CString> {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object whose name is a C string, and the vector below.
        unsafe { (*to.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `add` gets the vector that it expects, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// An upper bound on the bytes of thread-local data that the loaded objects give each thread.
pub fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object with that many program headers, and the sum below.
        unsafe {
            let headers =
                std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
            for header in headers.iter().filter(|header| header.p_type == libc::PT_TLS) {
                *to.cast::<usize>() += (header.p_memsz + 2 * header.p_align) as usize;
            }
        }
        0
    }
    let mut bytes = 0usize;
    // SAFETY: `add` gets the sum that it expects, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut bytes).cast()) };
    bytes
}
