//! What the epochs and the biased counter need of the processor and the system. The loom models in
//! `tests.rs` compile those two files a second time, with loom's versions of these names.

use std::ffi::c_void;
use std::mem::MaybeUninit;
pub use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;
pub use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use std::thread::yield_now;
pub(super) use std::thread_local as per_thread;

use once_cell::sync::{Lazy, OnceCell};
use rustix::thread::{MembarrierCommand, membarrier};

pub(super) use super::thread_word;

/// Declares statics, which a model has to make anew for each run.
macro_rules! globals {
    ($($static:item)+) => { $($static)+ };
}
pub(super) use globals;

/// The first call asks the kernel, which takes milliseconds once the process has threads.
pub fn has_membarrier() -> bool {
    static IS_REGISTERED: Lazy<bool> =
        Lazy::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
    *IS_REGISTERED
}

/// With `membarrier`, this and [`heavy_fence`] together act like two `SeqCst` fences.
#[inline(always)]
pub fn light_fence() {
    compiler_fence(SeqCst);
}

/// Makes every thread of the process run a fence. False if a seccomp filter has forbidden that
/// since init.
pub fn heavy_fence() -> bool {
    fence(SeqCst);
    !has_membarrier() || membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Runs `handler`, which must be the same in every call, when this thread ends. Unlike the
/// destructor of a thread-local, it does not run before the process's exit handlers.
pub fn at_thread_exit(handler: extern "C" fn(*mut c_void)) {
    static KEY: OnceCell<Option<libc::pthread_key_t>> = OnceCell::new();
    let create = || {
        let mut key = 0;
        // SAFETY: `key` is writable, and the library is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(handler)) } == 0).then_some(key)
    };
    if let Some(key) = *KEY.get_or_init(create) {
        // SAFETY: the key exists. Any value but null makes its destructor run.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

/// Runs `body`, and delays this thread's signals until it has returned.
pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = body();
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
