//! A small shared file on which a rank's sleeping threads say what they wait for. Its last entry
//! is for programs that poll: it holds a recent call that has timed out.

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
const TIMEOUT_ENTRY: usize = ENTRIES - 1;
/// How often a rank renews that entry, and for how long it then counts.
const TIMEOUT_RENEWAL: Duration = Duration::from_millis(250);
const TIMEOUT_LIFE: Duration = Duration::from_secs(1);

/// One waiting thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitingThread {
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

impl Entry {
    fn of_this_thread(waited: Duration, text: String) -> Self {
        Self {
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u32,
            since_nanoseconds: now().saturating_sub(waited).as_nanos() as u64,
            text: shortened(text),
        }
    }
}

fn shortened(mut text: String) -> String {
    while text.len() > TEXT_MAX {
        text.pop();
    }
    text
}

/// In milliseconds. It costs a few nanoseconds.
#[inline]
fn coarse_now() -> u64 {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    (time.tv_sec * 1000 + time.tv_nsec / 1_000_000) as u64
}

fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Reads the wait table of a rank on this host, which may be stopped or dead.
pub fn read(table: BorrowedFd<'_>) -> Vec<WaitingThread> {
    let mut bytes = vec![0; ENTRIES * ENTRY_SIZE];
    let length = rustix::io::pread(table, &mut bytes, 0).unwrap_or(0);
    waits(&bytes[..length])
}

fn waits(bytes: &[u8]) -> Vec<WaitingThread> {
    let wait = |mut bytes: &[u8]| {
        let Entry { thread, since_nanoseconds, text } = Entry::take(&mut bytes)?;
        let waited = now().saturating_sub(Duration::from_nanos(since_nanoseconds));
        (thread != 0).then_some(WaitingThread { thread, waited, text })
    };
    let mut entries = bytes.chunks(ENTRY_SIZE).map(wait);
    let mut waits: Vec<_> = entries.by_ref().take(TIMEOUT_ENTRY).flatten().collect();
    let timeout = entries.next().flatten().filter(|timeout| {
        timeout.waited < TIMEOUT_LIFE && waits.iter().all(|it| it.thread != timeout.thread)
    });
    waits.extend(timeout.map(|timeout| WaitingThread { waited: Duration::ZERO, ..timeout }));
    waits
}

/// This rank's wait table.
pub struct WaitTable {
    file: OwnedFd,
    /// A bit for each entry in use.
    taken: AtomicU64,
    /// When to renew the entry for timeouts, by `coarse_now`. It orders nothing.
    timeout_due: AtomicU64,
}

impl WaitTable {
    pub fn new() -> Result<Self> {
        let file = sparse_file("gaspi-rs-waits", (ENTRIES * ENTRY_SIZE) as u64)?;
        Ok(Self { file, taken: AtomicU64::new(1 << TIMEOUT_ENTRY), timeout_due: AtomicU64::new(0) })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// An entry for this thread, which has already waited that long. `None` if the table is full.
    fn claim(&self, waited: Duration) -> Option<WaitEntry<'_>> {
        let take = |taken: u64| taken.checked_add(1).map(|next| taken | next);
        // Pairs with the Release in `WaitEntry::drop`.
        let index = self.taken.fetch_update(Acquire, Relaxed, take).ok()?.trailing_ones() as usize;
        Some(WaitEntry { table: self, index, entry: Entry::of_this_thread(waited, String::new()) })
    }

    #[inline]
    pub fn wants_timeout(&self) -> bool {
        coarse_now() >= self.timeout_due.load(Relaxed)
    }

    /// Says what a call of this thread lacked when its time was up.
    pub fn show_timeout(&self, text: &str) {
        self.timeout_due.store(coarse_now() + TIMEOUT_RENEWAL.as_millis() as u64, Relaxed);
        self.write(TIMEOUT_ENTRY, &Entry::of_this_thread(Duration::ZERO, format!("polls {text}")));
    }

    fn write(&self, index: usize, entry: &Entry) {
        // An entry that cannot be written must not fail the call that it describes.
        let _ = rustix::io::pwrite(&self.file, &entry.to_bytes(), (index * ENTRY_SIZE) as u64);
    }
}

/// What one call shows in the table. It takes an entry on first use, and frees it on drop.
pub struct WaitReport<'a> {
    table: &'a WaitTable,
    entry: Option<WaitEntry<'a>>,
}

impl<'a> WaitReport<'a> {
    #[inline]
    pub fn new(table: &'a WaitTable) -> Self {
        Self { table, entry: None }
    }

    /// Says what the call lacks, after it has waited that long.
    pub fn show(&mut self, waited: Duration, text: String) {
        if self.entry.is_none() {
            self.entry = self.table.claim(waited);
        }
        if let Some(entry) = &mut self.entry {
            entry.show(text);
        }
    }
}

/// One thread's entry, cleared on drop.
struct WaitEntry<'a> {
    table: &'a WaitTable,
    index: usize,
    entry: Entry,
}

impl WaitEntry<'_> {
    fn show(&mut self, text: String) {
        let text = shortened(text);
        if text != self.entry.text {
            self.entry.text = text;
            self.table.write(self.index, &self.entry);
        }
    }
}

impl Drop for WaitEntry<'_> {
    fn drop(&mut self) {
        self.entry.thread = 0;
        self.table.write(self.index, &self.entry);
        self.table.taken.fetch_and(!(1 << self.index), Release);
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::wire::encodes_back::<Entry>(bytes);
    let waits = waits(bytes);
    assert!(waits.len() <= bytes.len().div_ceil(ENTRY_SIZE));
    assert!(waits.iter().all(|wait| wait.thread != 0 && wait.text.len() <= TEXT_MAX));
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn waits_read_back_until_they_are_dropped(texts in prop::collection::vec(".{1,300}", 0..4)) {
            let table = WaitTable::new()?;
            let post = |text: &String| {
                let mut entry = table.claim(Duration::ZERO).unwrap();
                entry.show(text.clone());
                entry
            };
            let entrys: Vec<_> = texts.iter().map(post).collect();
            let waits = read(table.file());
            prop_assert_eq!(waits.len(), texts.len());
            for (wait, text) in waits.iter().zip(&texts) {
                prop_assert!(text.starts_with(&wait.text));
                prop_assert!(wait.text.len() >= text.len().min(TEXT_MAX - 3));
            }
            drop(entrys);
            prop_assert_eq!(read(table.file()), []);
        }
    }
}
