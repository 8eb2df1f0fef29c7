//! Sleeping on a word that other processes may share.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Sleeps while `word` holds `expected`, for at most `limit`. It may return early.
pub fn wait(word: &AtomicU32, expected: u32, limit: Duration) {
    // Every error means "look again": a changed word, a signal or the limit.
    let _ = futex::wait(word, Flags::empty(), expected, Timespec::try_from(limit).ok().as_ref());
}

pub fn wake_all(word: &AtomicU32) {
    // This fails only for a word that is not mapped, on which nobody sleeps.
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}
