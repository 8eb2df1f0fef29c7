//! Sleeping until another thread or process has changed something.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::atomic::{AtomicU32, fence};

/// Set while someone may sleep. The other bits count the rings that found it set.
const SLEEPER: u32 = 1;

/// A sleeper arms the event, checks its condition once more, and sleeps. Whoever makes the condition
/// true rings afterwards, which costs a system call only if the event is armed. Nobody holds
/// anything, so either side may die at any point.
#[derive(Default)]
#[repr(transparent)]
pub struct EventCount(AtomicU32);

/// What the event held when it was armed.
#[derive(Clone, Copy)]
pub struct WaitKey(u32);

impl EventCount {
    pub fn prepare_wait(&self) -> WaitKey {
        let armed = WaitKey(self.0.fetch_or(SLEEPER, Relaxed) | SLEEPER);
        // Pairs with the ringer's fence: it sees the bit, or the caller sees its change.
        fence(SeqCst);
        armed
    }

    /// Returns at once if the event has rung since it was armed, and after `limit` at the latest.
    pub fn sleep(&self, armed: WaitKey, limit: Duration) {
        crate::os::futex::wait(self.word(), armed.0, limit);
    }

    #[inline]
    pub fn wake(&self) {
        // Pairs with the fence in `arm`.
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

    #[cold]
    fn wake_sleepers(&self, word: u32) {
        // If this fails, another ringer has changed the word and wakes them.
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
    /// Models never sleep: they ask afterwards whether a sleeper would have been woken.
    pub fn was_woken(&self, armed: WaitKey) -> bool {
        self.0.load(Relaxed) != armed.0
    }

    fn word(&self) -> &std::sync::atomic::AtomicU32 {
        static UNUSED: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        &UNUSED
    }
}
