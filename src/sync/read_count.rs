//! Deciding whether a wait on a queue needs its store-load fence.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::biased::Biased;
use super::epoch::FastGuard;
use super::primitives::{AtomicU32, fence};

/// How many of a queue's posts are known to be reads. It counts only while one thread owns the
/// count of all posts, so it orders nothing.
#[derive(Default)]
pub struct ReadCount(AtomicU32);

impl ReadCount {
    #[inline(always)]
    pub fn add(&self, reads: u32) {
        self.0.store(self.0.load(Relaxed).wrapping_add(reads), Relaxed);
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    /// Keeps the caller's later loads behind the writes among `posts`, and clears the count.
    #[inline(always)]
    pub fn fence_after_writes(&self, posts: &Biased, guard: &FastGuard) {
        if !posts.is_owned_by(guard) || self.0.load(Relaxed) != posts.get() {
            // Pairs with this fence in other ranks.
            fence(SeqCst);
        }
        self.clear();
    }
}
