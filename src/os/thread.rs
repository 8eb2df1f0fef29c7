//! The library's own threads.

use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::sync::OnceLock;
use std::thread::{Builder, JoinHandle};

use rustix::process::Pid;

use super::{dynlib, lag};
use crate::sync::with_signals_blocked;
use crate::{Error, ErrorKind, Result};

/// The stack that a thread can really use.
const STACK: usize = 2 << 20;

/// The C library takes the program's thread-local data out of each thread's stack. The size is read
/// once, since objects that are loaded later keep theirs on the heap.
fn stack_size() -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    *SIZE.get_or_init(|| STACK + dynlib::thread_local_bytes())
}

/// libfabric and PMIx start threads with the default stack size. Where thread-local data would leave
/// them almost none of it, this raises the default.
pub fn make_room_in_default_stacks() {
    unsafe extern "C" {
        fn pthread_getattr_default_np(attributes: *mut libc::pthread_attr_t) -> libc::c_int;
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> libc::c_int;
    }
    let (mut attributes, mut size) = (MaybeUninit::uninit(), 0);
    // SAFETY: the first call initialises the attributes, and the others run only if it did.
    unsafe {
        if pthread_getattr_default_np(attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut size);
            if size < stack_size() - STACK / 2 {
                libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_size());
                pthread_setattr_default_np(attributes.as_ptr());
            }
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
}

/// Starts a thread with every signal blocked, so that the program's signals go to its own threads.
/// A panic in it aborts the process.
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let builder = Builder::new().name(name.to_owned()).stack_size(stack_size());
    let run = || {
        lag::maybe_pause("a thread's start");
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(body))
            .unwrap_or_else(|_| std::process::abort())
    };
    let thread = with_signals_blocked(|| builder.spawn(run));
    thread.map_err(|error| {
        // The system gives one error number for both causes.
        let causes = "too little address space (ulimit -v) or too many threads (ulimit -u)";
        Error::os(ErrorKind::Memory, format_args!("{causes} to start {name}"), error)
    })
}

/// Waits for a thread of [`spawn`] to end, unless it is the caller.
pub fn join_unless_current(thread: JoinHandle<()>) {
    // `std::thread::current` would panic in a thread's last destructors, which may call term.
    // SAFETY: `pthread_self` has no preconditions.
    if thread.as_pthread_t() != unsafe { libc::pthread_self() } {
        // A panic there has already aborted the process.
        let _ = thread.join();
    }
}

/// Continues the process that has this thread of [`spawn`], if a signal has stopped it. The thread
/// blocks SIGCONT, so neither the program nor its debugger sees that signal.
pub fn continue_process_of(thread: Pid) {
    // SAFETY: the call takes no pointers. It fails only if the process has gone or is another user's.
    unsafe { libc::syscall(libc::SYS_tkill, thread.as_raw_nonzero().get(), libc::SIGCONT) };
}

/// Whether the process has no other thread than the caller, apart from the library's own.
pub fn is_only_thread() -> bool {
    let Ok(threads) = std::fs::read_dir("/proc/self/task") else { return false };
    let names = threads.flatten().filter_map(|it| std::fs::read(it.path().join("comm")).ok());
    // A program's threads inherit its name, which may start as those of the library's do.
    let program = std::fs::read("/proc/self/comm").unwrap_or_default();
    names.filter(|name| *name == program || !name.starts_with(b"gaspi-")).count() == 1
}
