//! Diagnostics on stderr.

use std::fmt;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::Rank;

/// Only labels messages, so it orders nothing.
static RANK: AtomicI32 = AtomicI32::new(-1);

/// Names this process in later messages.
pub fn set_rank(rank: Rank) {
    RANK.store(rank.into(), Relaxed);
}

/// Writes one line with one `write`, so that the lines of many ranks do not mix.
pub fn line(message: impl fmt::Display) {
    let line = match RANK.load(Relaxed) {
        ..0 => format!("gaspi-rs: {message}\n"),
        rank => format!("gaspi-rs: rank {rank}: {message}\n"),
    };
    raw(line.as_bytes());
}

/// Writes to stderr without the standard library's lock, which a signal handler could deadlock on.
pub fn raw(text: &[u8]) {
    // SAFETY: the pointer and length are those of a live slice.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}
