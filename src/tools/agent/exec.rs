//! Starting a process. `std::process::Command` would copy the agent for each rank, and hand a
//! binary that the kernel refuses to the shell as a script.

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;

/// In units of `u128`, which has a stack's alignment.
const STACK_LENGTH: usize = 4096;

/// An array of C strings that ends in null.
pub struct Strings {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl Strings {
    pub fn new(words: impl IntoIterator<Item: AsRef<OsStr>>) -> io::Result<Self> {
        let texts = words.into_iter().map(|word| CString::new(word.as_ref().as_bytes()));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        let pointers = texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { pointers, _texts: texts })
    }
}

/// Runs `prepare` and then `file` in a new child, and gives its pid. A child that could not get so
/// far exits, and is left to be reaped.
///
/// # Safety
/// `prepare` runs in this process's memory, so it may only make system calls.
pub unsafe fn spawn(
    file: &OsStr,
    arguments: &Strings,
    environment: &Strings,
    prepare: impl Fn() -> io::Result<()>,
) -> io::Result<i32> {
    extern "C" fn enter(body: *mut c_void) -> c_int {
        // SAFETY: it is the pointer to `body` below, whose owner waits meanwhile.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        libc::EXIT_FAILURE
    }
    let file = CString::new(file.as_bytes())?;
    let (arguments, environment) = (arguments.pointers.as_ptr(), environment.pointers.as_ptr());
    let mut outcome = Ok(());
    let mut body: &mut dyn FnMut() = &mut || {
        outcome = prepare().and_then(|()| {
            // SAFETY: all strings end in a zero, and both arrays in null.
            unsafe { libc::execve(file.as_ptr(), arguments, environment) };
            Err(io::Error::last_os_error())
        });
    };
    let mut stack = Vec::<u128>::with_capacity(STACK_LENGTH);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and this thread sleeps until the child has left
    // this memory. The agent takes its signals from a descriptor, so no handler runs in the child.
    match unsafe { libc::clone(enter, top, flags, (&raw mut body).cast()) } {
        -1 => Err(io::Error::last_os_error()),
        pid => outcome.map(|()| pid),
    }
}
