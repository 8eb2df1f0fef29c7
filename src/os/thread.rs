//! The library's own threads.

use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

use crate::{Error, ErrorKind, Result};

/// Starts a thread with every signal blocked, so that the program's signals go to its own threads.
/// A panic in it aborts the process.
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = Builder::new().name(name.to_owned()).spawn(|| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(body))
            .unwrap_or_else(|_| std::process::abort())
    });
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread.map_err(|error| {
        // The system gives one error number for both causes.
        let causes = "too little address space (ulimit -v) or too many threads (ulimit -u)";
        Error::os(ErrorKind::Memory, format_args!("{causes} to start {name}"), error)
    })
}

/// Whether a signal or a debugger has stopped the thread with this id.
pub fn is_stopped(id: i32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    status.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 't']))
}
