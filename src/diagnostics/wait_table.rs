//! A small shared file on which a rank's sleeping threads say what they wait for. Its last entry
//! is for programs that poll: it holds a recent call that has timed out. After the entries comes
//! the [`Owner`], by which `gaspi_info` finds the ranks of a job under any launcher.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::os::memory::sparse_file;
use crate::wire::{Wire, wire_struct};
use crate::{Rank, Result};

pub const FILE_NAME: &str = "gaspi-rs-waits";
const ENTRIES: usize = 64;
const ENTRY_SIZE: usize = 512;
const ENTRIES_SIZE: usize = ENTRIES * ENTRY_SIZE;
/// Enough for a node with every rank of the largest job.
const OWNER_SIZE_MAX: usize = 256 + Rank::MAX as usize * size_of::<Rank>();
const TEXT_MAX: usize = ENTRY_SIZE - 21;
const TIMEOUT_ENTRY: usize = ENTRIES - 1;
/// How often a rank renews that entry, and for how long it then counts.
const TIMEOUT_RENEWAL: Duration = Duration::from_millis(250);
const TIMEOUT_LIFE: Duration = Duration::from_secs(1);

wire_struct! {
    /// The rank that writes to a table.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Owner {
        /// The same for all ranks of one job.
        pub job: u64,
        pub rank: Rank,
        pub size: Rank,
        /// In the rank's own pid namespace.
        pub pid: u32,
        pub has_gaspi_run: bool,
        pub node_ranks: Vec<Rank>,
    }
}

wire_struct! {
    /// An entry of the file.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct WaitingThread {
        /// 0 if the entry is free.
        pub thread: u32,
        since_nanoseconds: u64,
        /// The call has no timeout, and no transfer is under way that could end it.
        pub is_open_ended: bool,
        /// It changes while something happens for the call, as in a large collective on a slow network.
        activity: u32,
        /// The call and what it lacks: "barrier on group 1: ranks 2, 5 have not arrived".
        pub text: String,
    }
}

impl WaitingThread {
    fn this_thread(waited: Duration, text: String) -> Self {
        Self {
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u32,
            since_nanoseconds: now().saturating_sub(waited).as_nanos() as u64,
            is_open_ended: false,
            activity: 0,
            text: shortened(text),
        }
    }

    pub fn waited(&self) -> Duration {
        now().saturating_sub(Duration::from_nanos(self.since_nanoseconds))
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
    waits(&read_part(table, 0, ENTRIES_SIZE))
}

pub fn read_owner(table: BorrowedFd<'_>) -> Option<Owner> {
    Owner::from_bytes(&read_part(table, ENTRIES_SIZE, OWNER_SIZE_MAX))
}

fn read_part(table: BorrowedFd<'_>, start: usize, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    let length = rustix::io::pread(table, &mut bytes, start as u64).unwrap_or(0);
    bytes.truncate(length);
    bytes
}

fn waits(bytes: &[u8]) -> Vec<WaitingThread> {
    let wait = |mut bytes: &[u8]| WaitingThread::take(&mut bytes).filter(|it| it.thread != 0);
    let mut entries = bytes.chunks(ENTRY_SIZE).map(wait);
    let mut waits: Vec<_> = entries.by_ref().take(TIMEOUT_ENTRY).flatten().collect();
    let timeout = entries.next().flatten().filter(|timeout| {
        timeout.waited() < TIMEOUT_LIFE && waits.iter().all(|it| it.thread != timeout.thread)
    });
    let since_nanoseconds = now().as_nanos() as u64;
    waits.extend(timeout.map(|timeout| WaitingThread { since_nanoseconds, ..timeout }));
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
    pub fn new(owner: &Owner) -> Result<Self> {
        let owner = owner.to_bytes();
        let file = sparse_file(FILE_NAME, (ENTRIES_SIZE + owner.len()) as u64)?;
        // Without this record the job still runs, and only `gaspi_info` does not find the rank.
        let _ = rustix::io::pwrite(&file, &owner, ENTRIES_SIZE as u64);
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
        Some(WaitEntry {
            table: self,
            index,
            entry: WaitingThread::this_thread(waited, String::new()),
            was_active: false,
        })
    }

    #[inline]
    pub fn wants_timeout(&self) -> bool {
        coarse_now() >= self.timeout_due.load(Relaxed)
    }

    /// Says what a call of this thread lacked when its time was up.
    pub fn show_timeout(&self, text: &str) {
        self.timeout_due.store(coarse_now() + TIMEOUT_RENEWAL.as_millis() as u64, Relaxed);
        self.write(
            TIMEOUT_ENTRY,
            &WaitingThread::this_thread(Duration::ZERO, format!("polls {text}")),
        );
    }

    fn write(&self, index: usize, entry: &WaitingThread) {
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

    /// Notes that the call has been woken or has had work. The next `show` publishes that.
    #[inline]
    pub fn note_activity(&mut self) {
        if let Some(entry) = &mut self.entry {
            entry.was_active = true;
        }
    }

    /// Says what the call lacks, after it has waited that long.
    pub fn show(&mut self, waited: Duration, is_open_ended: bool, text: String) {
        if self.entry.is_none() {
            self.entry = self.table.claim(waited);
        }
        if let Some(entry) = &mut self.entry {
            entry.show(is_open_ended, text);
        }
    }
}

/// One thread's entry, cleared on drop.
struct WaitEntry<'a> {
    table: &'a WaitTable,
    index: usize,
    entry: WaitingThread,
    was_active: bool,
}

impl WaitEntry<'_> {
    fn show(&mut self, is_open_ended: bool, text: String) {
        let text = shortened(text);
        let was_active = std::mem::take(&mut self.was_active);
        self.entry.activity = self.entry.activity.wrapping_add(was_active.into());
        if was_active || (is_open_ended, &text) != (self.entry.is_open_ended, &self.entry.text) {
            (self.entry.is_open_ended, self.entry.text) = (is_open_ended, text);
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
    crate::wire::encodes_back::<WaitingThread>(bytes);
    crate::wire::encodes_back::<Owner>(bytes);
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
            let node_ranks = vec![1, 2];
            let owner = Owner { job: 7, rank: 1, size: 3, pid: 9, has_gaspi_run: false, node_ranks };
            let table = WaitTable::new(&owner)?;
            let post = |text: &String| {
                let mut entry = table.claim(Duration::ZERO).unwrap();
                entry.show(true, text.clone());
                entry
            };
            let entries: Vec<_> = texts.iter().map(post).collect();
            let waits = read(table.file());
            prop_assert_eq!(waits.len(), texts.len());
            for (wait, text) in waits.iter().zip(&texts) {
                prop_assert!(text.starts_with(&wait.text));
                prop_assert!(wait.text.len() >= text.len().min(TEXT_MAX - 3));
            }
            prop_assert_eq!(read_owner(table.file()), Some(owner));
            drop(entries);
            prop_assert_eq!(read(table.file()), []);
        }
    }

    #[test]
    fn an_entry_changes_only_with_activity() {
        let owner =
            Owner { job: 7, rank: 0, size: 1, pid: 9, has_gaspi_run: false, node_ranks: vec![0] };
        let table = WaitTable::new(&owner).unwrap();
        let show = |report: &mut WaitReport<'_>| {
            report.show(Duration::ZERO, true, "waits".into());
            read(table.file())
        };
        let mut report = WaitReport::new(&table);
        let first = show(&mut report);
        assert_eq!(show(&mut report), first);
        report.note_activity();
        assert_ne!(show(&mut report), first);
    }
}
