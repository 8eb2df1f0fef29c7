//! Diagnostics on stderr.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use arrayvec::ArrayString;

use crate::Rank;

/// Only labels messages, so it orders nothing.
static RANK: AtomicI32 = AtomicI32::new(-1);

/// Names this process in later messages.
pub fn set_rank(rank: Rank) {
    RANK.store(rank.into(), Relaxed);
}

/// Writes one line with one `write`, so that the lines of many ranks do not mix.
pub fn line(message: impl fmt::Display) {
    write_line(String::new(), message);
}

/// A short message that a process writes at most once. A signal handler may write it, since that
/// allocates nothing.
pub struct FixedLine {
    text: &'static str,
    /// Only suppresses repeats, so it orders nothing.
    is_written: AtomicBool,
}

impl FixedLine {
    const TEXT_MAX: usize = 200;

    pub const fn new(text: &'static str) -> Self {
        assert!(text.len() <= Self::TEXT_MAX);
        Self { text, is_written: AtomicBool::new(false) }
    }

    pub fn write_once(&self) {
        if !self.is_written.swap(true, Relaxed) {
            // The rest is room for the label.
            write_line(ArrayString::<{ Self::TEXT_MAX + 32 }>::new(), self.text);
        }
    }
}

fn write_line(mut buffer: impl Write + AsRef<str>, message: impl fmt::Display) {
    let _ = match RANK.load(Relaxed) {
        ..0 => writeln!(buffer, "gaspi-rs: {message}"),
        rank => writeln!(buffer, "gaspi-rs: rank {rank}: {message}"),
    };
    raw(buffer.as_ref().as_bytes());
}

/// Writes to stderr without the standard library's lock, which a signal handler could deadlock on.
pub fn raw(text: &[u8]) {
    // SAFETY: the pointer and length are those of a live slice.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}
