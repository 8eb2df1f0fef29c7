//! The two seconds after term, in which other threads' waiting calls do not fail yet.
//!
//! Programs leave a detached thread in a blocking receive, treat any error there as fatal, and
//! return from `main` after term. Holding the error back lets the process exit first.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::Duration;

use super::current;
use crate::os::ticks;
use crate::timeout::Deadline;
use crate::{Error, ErrorKind, Timeout};

const LENGTH: Duration = Duration::from_secs(2);
/// How often a held thread looks whether term has returned.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

// Atomics, since signal handlers call term. They are stored before term unpublishes the runtime.
/// The end of the period in milliseconds since the library was loaded. All ones during term.
static END: AtomicU64 = AtomicU64::new(0);
/// The thread that called term, whose own calls fail at once.
static TERMINATING_THREAD: AtomicI32 = AtomicI32::new(0);

fn this_thread() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Lasts for as long as term runs. The period ends two seconds after it is dropped.
pub(super) struct GracePeriod(());

impl GracePeriod {
    pub fn begin() -> Self {
        TERMINATING_THREAD.store(this_thread(), Relaxed);
        END.store(u64::MAX, Relaxed);
        Self(())
    }

    /// For the child of a fork, in which no term is under way.
    pub fn cancel() {
        END.store(0, Relaxed);
    }
}

impl Drop for GracePeriod {
    fn drop(&mut self) {
        END.store((ticks::since_load() + LENGTH).as_millis() as u64, Relaxed);
    }
}

/// If another thread's term has caused `error`, sleeps until the period ends. Gives the error, or a
/// timeout if that comes first. The caller must not hold the runtime, which term waits for.
#[cold]
pub fn delay_error_after_term(error: Error, timeout: Timeout) -> Error {
    let is_down = error.kind() == ErrorKind::NotInitialized || current::identity().is_none();
    if !is_down
        || error.is_timeout()
        || timeout == Timeout::TEST
        || TERMINATING_THREAD.load(Relaxed) == this_thread()
    {
        return error;
    }
    let deadline = Deadline::new(timeout);
    while (ticks::since_load().as_millis() as u64) < END.load(Relaxed) {
        if deadline.expired() {
            return ErrorKind::Timeout.into();
        }
        std::thread::sleep(deadline.remaining().unwrap_or(POLL_INTERVAL).min(POLL_INTERVAL));
    }
    error
}
