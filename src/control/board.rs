//! A small shared file on which a rank's sleeping threads say what they wait for.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Result;
use crate::os::memory::sparse_file;
use crate::wire::{Wire, wire_struct};

const ENTRIES: usize = 64;
const ENTRY_SIZE: usize = 256;
const TEXT_MAX: usize = ENTRY_SIZE - 16;

/// One waiting thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub thread: u32,
    pub waited: Duration,
    /// The call and what it lacks: "barrier on group 1: ranks 2, 5 have not arrived".
    pub text: String,
}

wire_struct! {
    /// An entry of the file. Thread 0 means that it is free.
    struct Entry {
        thread: u32,
        since_nanoseconds: u64,
        text: String,
    }
}

fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Reads the board of a rank on this host, which may be stopped or dead.
pub fn read(board: BorrowedFd<'_>) -> Vec<Notice> {
    let mut bytes = vec![0; ENTRIES * ENTRY_SIZE];
    let length = rustix::io::pread(board, &mut bytes, 0).unwrap_or(0);
    notices(&bytes[..length])
}

fn notices(bytes: &[u8]) -> Vec<Notice> {
    let entries = bytes.chunks(ENTRY_SIZE).filter_map(|mut bytes| Entry::take(&mut bytes));
    let notice = |Entry { thread, since_nanoseconds, text }| {
        let waited = now().saturating_sub(Duration::from_nanos(since_nanoseconds));
        Notice { thread, waited, text }
    };
    entries.filter(|entry| entry.thread != 0).map(notice).collect()
}

/// This rank's board.
pub struct Board {
    file: OwnedFd,
    /// A bit for each entry in use.
    taken: AtomicU64,
}

impl Board {
    pub fn new() -> Result<Self> {
        let file = sparse_file("gaspi-rs-board", (ENTRIES * ENTRY_SIZE) as u64)?;
        Ok(Self { file, taken: AtomicU64::new(0) })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// An entry for this thread, which has already waited that long. `None` if the board is full.
    pub fn claim(&self, waited: Duration) -> Option<Posting<'_>> {
        let take = |taken: u64| taken.checked_add(1).map(|next| taken | next);
        // Pairs with the Release in `Posting::drop`.
        let index = self.taken.fetch_update(Acquire, Relaxed, take).ok()?.trailing_ones() as usize;
        let entry = Entry {
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u32,
            since_nanoseconds: now().saturating_sub(waited).as_nanos() as u64,
            text: String::new(),
        };
        Some(Posting { board: self, index, entry })
    }
}

/// One thread's entry, cleared on drop.
pub struct Posting<'a> {
    board: &'a Board,
    index: usize,
    entry: Entry,
}

impl Posting<'_> {
    pub fn show(&mut self, mut text: String) {
        while text.len() > TEXT_MAX {
            text.pop();
        }
        if text != self.entry.text {
            self.entry.text = text;
            self.write();
        }
    }

    fn write(&self) {
        // A notice that cannot be written must not fail the call that it describes.
        let offset = (self.index * ENTRY_SIZE) as u64;
        let _ = rustix::io::pwrite(&self.board.file, &self.entry.to_bytes(), offset);
    }
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.entry.thread = 0;
        self.write();
        self.board.taken.fetch_and(!(1 << self.index), Release);
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::fuzz::encodes_back::<Entry>(bytes);
    let notices = notices(bytes);
    assert!(notices.len() <= bytes.len().div_ceil(ENTRY_SIZE));
    assert!(notices.iter().all(|notice| notice.thread != 0 && notice.text.len() <= TEXT_MAX));
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn notices_read_back_until_they_are_dropped(texts in prop::collection::vec(".{1,300}", 0..4)) {
            let board = Board::new()?;
            let post = |text: &String| {
                let mut posting = board.claim(Duration::ZERO).unwrap();
                posting.show(text.clone());
                posting
            };
            let postings: Vec<_> = texts.iter().map(post).collect();
            let notices = read(board.file());
            prop_assert_eq!(notices.len(), texts.len());
            for (notice, text) in notices.iter().zip(&texts) {
                prop_assert!(text.starts_with(&notice.text));
                prop_assert!(notice.text.len() >= text.len().min(TEXT_MAX - 3));
            }
            drop(postings);
            prop_assert_eq!(read(board.file()), []);
        }
    }
}
