//! What each thread has counted, and the call that it is in.
//!
//! Only its own thread writes a record, so counting takes no locked instruction. Other threads only
//! add the records up. No atomic here orders anything unless it says so.

use std::cell::Cell;
use std::iter;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::event::{Event, Kind};
use super::switches::is_counting;
use crate::os::ticks;

/// More than there are functions in all languages together.
const ROWS: usize = 256;
/// Class `n` has the sizes above `2^(n-1)`, up to `2^n`.
pub const SIZE_CLASSES: usize = 65;

#[derive(Default)]
pub struct Total(AtomicU64);

impl Total {
    #[inline(always)]
    fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline(always)]
    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The totals of one function, or of one kind of call.
#[derive(Default)]
pub struct Row {
    pub calls: Total,
    pub failures: Total,
    pub bytes: Total,
    pub ticks: Total,
}

#[repr(align(128))]
pub struct ThreadTotals {
    pub functions: [Row; ROWS],
    pub kinds: [Row; Kind::COUNT],
    pub sizes: [Total; SIZE_CLASSES],
    /// It includes `user_memory_bytes`.
    pub node_bytes: Total,
    pub user_memory_bytes: Total,
    pub network_bytes: Total,
    /// When the latest counted call ended, in ticks.
    pub last_end: Total,
    /// The row of the call that the thread is in, plus 1, or else 0.
    current: AtomicUsize,
    start_ticks: Total,
    trace_start: Total,
    track: AtomicU32,
    /// A thread that ends leaves its record to the next new one.
    is_taken: AtomicBool,
    next: OnceLock<Box<ThreadTotals>>,
}

/// A call that has not returned.
pub struct UnfinishedCall {
    pub name: &'static str,
    pub start_ticks: u64,
    pub trace_start: u64,
    pub track: u32,
}

/// The records are a list that only grows, so that reading it takes no lock.
static FIRST: OnceLock<Box<ThreadTotals>> = OnceLock::new();
static NAMES: [OnceLock<&str>; ROWS] = [const { OnceLock::new() }; ROWS];
static ROWS_USED: AtomicUsize = AtomicUsize::new(0);
/// By rank, whether it shares memory with this one.
static ON_NODE: OnceLock<Box<[bool]>> = OnceLock::new();
/// When the first init ended, in ticks. Totals run on through later ones.
static BEGAN: OnceLock<u64> = OnceLock::new();

struct ReleaseAtThreadEnd;

impl Drop for ReleaseAtThreadEnd {
    fn drop(&mut self) {
        if let Some(totals) = OWN.take() {
            // Pairs with the swap in `take_record`.
            totals.is_taken.store(false, Release);
        }
    }
}

thread_local! {
    // It has no destructor, so it works in exit handlers.
    static OWN: Cell<Option<&'static ThreadTotals>> = const { Cell::new(None) };
    static RELEASE: ReleaseAtThreadEnd = const { ReleaseAtThreadEnd };
}

pub fn begin(on_node: impl Iterator<Item = bool>) {
    // Measuring the rate takes a moment, which must not count as the program's.
    ticks::megahertz();
    ON_NODE.get_or_init(|| on_node.collect());
    BEGAN.get_or_init(ticks::now);
}

pub fn have_begun() -> bool {
    BEGAN.get().is_some()
}

pub fn began() -> u64 {
    BEGAN.get().copied().unwrap_or_default()
}

pub fn nanoseconds(ticks: u64) -> u64 {
    if ticks == 0 { 0 } else { (ticks as f64 * 1e3 / ticks::megahertz()) as u64 }
}

pub fn new_row(name: &'static str) -> u8 {
    let row = ROWS_USED.fetch_add(1, Relaxed);
    NAMES[row].get_or_init(|| name);
    row as u8
}

/// The rows of the functions that have been called.
pub fn named_rows() -> impl Iterator<Item = (usize, &'static str)> {
    NAMES.iter().enumerate().filter_map(|(row, name)| Some((row, *name.get()?)))
}

/// The calling thread's record.
#[inline(always)]
pub fn own() -> &'static ThreadTotals {
    OWN.get().unwrap_or_else(take_record)
}

#[cold]
fn take_record() -> &'static ThreadTotals {
    let mut link = &FIRST;
    loop {
        let totals = link.get_or_init(ThreadTotals::new);
        // Pairs with the store of the thread that had it before.
        if !totals.is_taken.swap(true, Acquire) {
            OWN.set(Some(totals));
            // In an exit handler the destructor has run already, and the record stays taken.
            let _ = RELEASE.try_with(|_| ());
            return totals;
        }
        link = &totals.next;
    }
}

pub fn all() -> impl Iterator<Item = &'static ThreadTotals> {
    iter::successors(FIRST.get(), |totals| totals.next.get()).map(Box::as_ref)
}

/// One total over all threads.
pub fn sum(total: impl Fn(&ThreadTotals) -> &Total) -> u64 {
    all().map(|totals| total(totals).get()).fold(0, u64::wrapping_add)
}

pub fn unfinished_calls() -> impl Iterator<Item = UnfinishedCall> {
    all().filter_map(ThreadTotals::current_call)
}

/// Says that bytes of the current call go to or come from memory that only its owner maps.
pub fn count_user_memory(bytes: u64) {
    if is_counting() {
        own().user_memory_bytes.add(bytes);
    }
}

impl ThreadTotals {
    fn new() -> Box<Self> {
        Box::new(Self {
            functions: std::array::from_fn(|_| Row::default()),
            kinds: Default::default(),
            sizes: std::array::from_fn(|_| Total::default()),
            node_bytes: Total::default(),
            user_memory_bytes: Total::default(),
            network_bytes: Total::default(),
            last_end: Total::default(),
            current: AtomicUsize::new(0),
            start_ticks: Total::default(),
            trace_start: Total::default(),
            track: AtomicU32::new(0),
            is_taken: AtomicBool::new(false),
            next: OnceLock::new(),
        })
    }

    pub fn set_trace_start(&self, track: u32, time: u64) {
        self.track.store(track, Relaxed);
        self.trace_start.set(time);
    }

    pub fn trace_start(&self) -> u64 {
        self.trace_start.get()
    }

    #[inline(always)]
    pub fn enter(&self, row: u8, ticks: u64) {
        self.start_ticks.set(ticks);
        // Pairs with the load in `current_call`, which then sees this call's start.
        self.current.store(usize::from(row) + 1, Release);
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.current.store(0, Relaxed);
    }

    pub fn current_call(&self) -> Option<UnfinishedCall> {
        // Pairs with the store in `enter`.
        let name = NAMES[self.current.load(Acquire).checked_sub(1)?].get()?;
        let (start_ticks, trace_start) = (self.start_ticks.get(), self.trace_start.get());
        Some(UnfinishedCall { name, start_ticks, trace_start, track: self.track.load(Relaxed) })
    }

    #[inline(always)]
    pub fn count(&self, row: u8, event: &Event, ticks: Range<u64>, succeeded: bool) {
        let rows = [&self.functions[usize::from(row)], &self.kinds[event.kind as usize]];
        for row in rows {
            row.calls.add(1);
            // A thread may have moved to a core whose counter is slightly behind.
            row.ticks.add(ticks.end.saturating_sub(ticks.start));
        }
        self.last_end.set(ticks.end);
        let bytes = event.bytes;
        if !succeeded {
            return rows.iter().for_each(|row| row.failures.add(1));
        } else if bytes == 0 {
            return;
        }
        rows.iter().for_each(|row| row.bytes.add(bytes));
        self.sizes[(u64::BITS - (bytes - 1).leading_zeros()) as usize].add(1);
        match event.peer.and_then(|peer| ON_NODE.get()?.get(usize::from(peer))) {
            Some(true) => self.node_bytes.add(bytes),
            Some(false) => self.network_bytes.add(bytes),
            None => {}
        }
    }
}
