//! The synchronisation that the transports and the runtime are built from.

pub mod biased;
pub mod epoch;
pub mod event_count;
mod primitives;
pub mod read_count;
#[cfg(all(loom, test))]
mod tests;
mod thread_word;

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use primitives::with_signals_blocked;

/// The atomics of the protocols that have loom models.
pub mod atomic {
    #[cfg(all(loom, test))]
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
    #[cfg(not(all(loom, test)))]
    pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

    #[cfg(all(loom, test))]
    // SAFETY: models make their own values and never map one.
    unsafe impl crate::os::mapping::Shared for AtomicU32 {}
    #[cfg(all(loom, test))]
    // SAFETY: as above.
    unsafe impl crate::os::mapping::Shared for AtomicU64 {}
}

/// A value with a pair of cache lines to itself, since processors fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Padded<T>(pub T);

impl<T> Deref for Padded<T> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// A lock that is released with a plain store, and whose waiters yield instead of sleeping.
pub type BriefLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;

/// Marks the branch that calls it as rare, so that the compiler lays the other one out straight.
#[cold]
#[inline(always)]
fn cold_path() {}

/// Locks a mutex. No critical section leaves its data half changed, so poison means nothing.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
