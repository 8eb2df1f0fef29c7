//! A counter that costs no locked instruction while only one thread uses it.
//!
//! The first thread owns it, and changes it with plain stores under a fast guard. A second thread
//! ends that for good: it marks the counter, and waits until the owner has left its guard.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::epoch::{self, FastGuard};
use super::primitives::{AtomicU32, AtomicUsize};

// Values of `owner`. Any other is the id of the owning thread.
const UNUSED: usize = 0;
const CHANGING: usize = 1;
const SHARED: usize = 2;

/// The count itself orders nothing.
#[derive(Default)]
pub struct Biased {
    count: AtomicU32,
    owner: AtomicUsize,
}

impl Biased {
    #[inline]
    pub fn get(&self) -> u32 {
        self.count.load(Relaxed)
    }

    /// Whether only the guard's thread changes the count while the guard lasts.
    #[inline(always)]
    pub fn is_owned_by(&self, guard: &FastGuard) -> bool {
        self.owner.load(Relaxed) == guard.thread()
    }

    /// For a caller that has found the count to be [its own](Self::is_owned_by) under this guard.
    #[inline(always)]
    pub fn set_as_owner(&self, _guard: &FastGuard, count: u32) {
        self.count.store(count, Relaxed);
    }

    /// Stores what `change` gives. False if that is `None`, or if this needs [`Biased::update`].
    #[inline(always)]
    pub fn try_update_fast(&self, guard: &FastGuard, change: impl Fn(u32) -> Option<u32>) -> bool {
        // Acquire pairs with the Release store in `share`.
        match self.owner.load(Acquire) {
            owner if owner == guard.thread() => {
                change(self.get()).map(|new| self.count.store(new, Relaxed)).is_some()
            }
            SHARED => {
                crate::sync::cold_path();
                self.count.fetch_update(Relaxed, Relaxed, change).is_ok()
            }
            _ => false,
        }
    }

    /// Stores what `change` gives, and gives the old count, unless that is `None`.
    #[inline]
    pub fn update(&self, change: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let (owner, thread) = (self.owner.load(Acquire), epoch::this_thread());
        if owner != thread && owner != SHARED {
            self.share(thread);
        }
        self.count.fetch_update(Relaxed, Relaxed, change).ok()
    }

    #[cold]
    fn share(&self, thread: usize) {
        if self.owner.compare_exchange(UNUSED, thread, Relaxed, Relaxed).is_err() {
            self.owner.store(CHANGING, Relaxed);
            epoch::await_fast_guards();
            // Passes on what the wait has acquired: the owner's last plain store.
            self.owner.store(SHARED, Release);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_when_a_second_thread_comes() {
        let add = |counter: &Biased| {
            // SAFETY: this thread holds no guard.
            let guard = unsafe { FastGuard::new() };
            if !guard.is_some_and(|guard| counter.try_update_fast(&guard, |count| Some(count + 1)))
            {
                counter.update(|count| Some(count + 1));
            }
        };
        for _ in 0..50 {
            let counter = Biased::default();
            std::thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| (0..20_000).for_each(|_| add(&counter)));
                }
            });
            assert_eq!(counter.get(), 60_000);
        }
    }
}
