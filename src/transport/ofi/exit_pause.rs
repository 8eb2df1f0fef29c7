//! Pausing the progress thread when the process exits without term.
//!
//! libfabric's destructor tears the providers down, and efa then crashes under a thread that polls.
//! A later exit handler that waits in a call resumes the thread, and it is paused again after that.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

/// SeqCst on both: the handler sees the thread at work, or the thread sees the pause.
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
static IS_WORKING: AtomicBool = AtomicBool::new(false);
/// The process that has the thread, as opposed to a forked child.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// A signal handler that calls `exit` may have interrupted the holder of the thread's lock.
const PATIENCE: Duration = Duration::from_millis(200);
const STEP: Duration = Duration::from_micros(200);

extern "C" fn pause() {
    let start = Instant::now();
    IS_PAUSED.store(true, SeqCst);
    let has_thread = PROCESS.load(Relaxed) == std::process::id();
    while has_thread && IS_WORKING.load(SeqCst) && start.elapsed() < PATIENCE {
        std::thread::sleep(STEP);
    }
}

pub fn register() {
    let is_first = PROCESS.swap(std::process::id(), Relaxed) == 0;
    if IS_PAUSED.swap(false, SeqCst) || is_first {
        // SAFETY: the library is never unloaded. A handler may register another, which runs next.
        unsafe { libc::atexit(pause) };
    }
}

pub fn resume() {
    if IS_PAUSED.load(Relaxed) {
        register();
    }
}

/// Runs `work`, which calls its argument once it has finished with the provider.
pub fn unless_paused(work: impl FnOnce(&dyn Fn())) {
    let done = || IS_WORKING.store(false, SeqCst);
    IS_WORKING.store(true, SeqCst);
    if IS_PAUSED.load(SeqCst) {
        done();
        return std::thread::sleep(STEP);
    }
    work(&done);
    done();
}
