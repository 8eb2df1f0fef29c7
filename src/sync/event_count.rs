//! Sleeping until another thread or process has changed something.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::atomic::{AtomicU32, fence};

/// Set while someone may sleep. The other bits count the wakes that found it set.
const SLEEPER: u32 = 1;

/// A sleeper calls `prepare_wait`, checks its condition once more, and calls `sleep`. Whoever makes
/// the condition true calls `wake` afterwards, which costs a system call only if someone has prepared
/// to wait. Nobody holds a lock, so either side may die at any point.
#[derive(Default)]
#[repr(transparent)]
pub struct EventCount(AtomicU32);

/// The count that `prepare_wait` saw.
#[derive(Clone, Copy)]
pub struct WaitKey(u32);

impl EventCount {
    pub fn prepare_wait(&self) -> WaitKey {
        let key = WaitKey(self.0.fetch_or(SLEEPER, Relaxed) | SLEEPER);
        // Pairs with the fence in `wake`: the waker sees the bit, or the caller sees its change.
        fence(SeqCst);
        key
    }

    /// Returns at once if there has been a wake since `prepare_wait`, and after `limit` at the latest.
    pub fn sleep(&self, key: WaitKey, limit: Duration) {
        crate::os::futex::wait(self.word(), key.0, limit);
    }

    /// Whether there has been a wake since `prepare_wait`. It orders nothing.
    pub fn was_woken(&self, key: WaitKey) -> bool {
        self.0.load(Relaxed) != key.0
    }

    #[inline]
    pub fn wake(&self) {
        // Pairs with the fence in `prepare_wait`.
        fence(SeqCst);
        self.wake_after_fence();
    }

    /// For a caller that has run a SeqCst fence since its change.
    #[inline]
    pub fn wake_after_fence(&self) {
        let word = self.0.load(Relaxed);
        if word & SLEEPER != 0 {
            self.wake_sleepers(word);
        }
    }

    /// Only a hint, so it orders nothing.
    #[inline]
    pub fn has_sleeper(&self) -> bool {
        self.0.load(Relaxed) & SLEEPER != 0
    }

    #[cold]
    fn wake_sleepers(&self, word: u32) {
        // If this fails, another waker has changed the word and wakes them.
        if self.0.compare_exchange(word, word.wrapping_add(1), Relaxed, Relaxed).is_ok() {
            crate::os::futex::wake_all(self.word());
        }
    }

    #[cfg(not(all(loom, test)))]
    fn word(&self) -> &AtomicU32 {
        &self.0
    }
}

#[cfg(all(loom, test))]
impl EventCount {
    fn word(&self) -> &std::sync::atomic::AtomicU32 {
        static UNUSED: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        &UNUSED
    }
}
