//! The timeline's buffers. There is a fixed number of them, of a fixed size, whatever the number
//! of threads and calls.

use std::cell::Cell;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use super::event::{Event, Kind, now};
use super::rank_process;
use super::totals::UnfinishedCall;
use super::trace_file::{Slice, TraceFile};
use crate::sync::lock;
use crate::{ErrorKind, Rank, Result};

const BUFFER_COUNT: usize = 16;
const SLICES_PER_BUFFER: usize = 1024;
/// A buffer this old is written at its next call, so that a killed rank loses little.
const OLDEST_NANOSECONDS: u64 = 1_000_000_000;
/// Calls that find nothing and have less than this between them are one slice.
const POLLING_GAP_NANOSECONDS: u64 = 50_000;

/// On a cache line of its own, so that threads do not slow each other.
#[repr(align(128))]
struct Buffer(Mutex<Vec<Slice>>);

static BUFFERS: [Buffer; BUFFER_COUNT] = [const { Buffer(Mutex::new(Vec::new())) }; BUFFER_COUNT];
static FILE: OnceCell<Mutex<TraceFile>> = OnceCell::new();
// These two order nothing: the buffers' locks do.
static BUFFERING: AtomicBool = AtomicBool::new(true);
static THREAD_COUNT: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static THREAD: Cell<Option<u32>> = const { Cell::new(None) };
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// A later init carries on with the same file.
pub fn begin(folder: &Path, rank: Rank) -> Result<()> {
    FILE.get_or_try_init(|| TraceFile::create(folder, rank).map(Mutex::new)).map(drop)
}

/// The number of the calling thread in the trace.
pub fn own_track() -> u32 {
    if THREAD.get().is_none() {
        with_file(|file| _ = register_thread(file));
    }
    THREAD.get().unwrap_or(0)
}

pub fn record(name: &'static str, start: u64, end: u64, event: Event, failure: Option<ErrorKind>) {
    with_file(|file| {
        let thread = THREAD.get().unwrap_or_else(|| register_thread(file));
        let slice = Slice { name, thread, start, end, event, failure, calls: 1, has_ended: true };
        let mut slices = lock(&BUFFERS[thread as usize % BUFFER_COUNT].0);
        if !slices.last_mut().is_some_and(|last| merge_polls(last, &slice)) {
            slices.push(slice);
        }
        let old = end.saturating_sub(slices[0].start) > OLDEST_NANOSECONDS;
        if slices.len() == SLICES_PER_BUFFER || old || !BUFFERING.load(Relaxed) {
            write(file, &mut slices);
            // Writing gets a slice of its own, so that its time is not taken for the program's.
            let (name, event) = ("writing the trace", Event::new(Kind::Other));
            slices.push(Slice { name, start: end, end: now(), event, failure: None, ..slice });
        }
    });
}

/// Writes all that is buffered, and the calls that have not returned as far as they have come.
pub fn flush(unfinished: impl Iterator<Item = UnfinishedCall>) {
    with_file(|file| {
        BUFFERS.iter().for_each(|buffer| write(file, &mut lock(&buffer.0)));
        let slice = |call: UnfinishedCall| Slice {
            name: call.name,
            thread: call.track,
            start: call.trace_start,
            end: now(),
            event: Event::new(Kind::Other),
            failure: None,
            calls: 1,
            has_ended: false,
        };
        write(file, &mut unfinished.map(slice).collect());
    });
}

/// From now on every call is written at once, because nothing may come to flush it.
pub fn stop_buffering() {
    BUFFERING.store(false, Relaxed);
}

/// Runs `action` if there is a trace. A signal handler that has interrupted this module does
/// nothing: its thread may hold the locks.
fn with_file(action: impl FnOnce(&Mutex<TraceFile>)) {
    if let Some(file) = FILE.get()
        && !INSIDE.replace(true)
    {
        action(file);
        INSIDE.set(false);
    }
}

fn register_thread(file: &Mutex<TraceFile>) -> u32 {
    let thread = THREAD_COUNT.fetch_add(1, Relaxed);
    THREAD.set(Some(thread));
    if rank_process::is_current() {
        lock(file).name_calling_thread(thread);
    }
    thread
}

fn write(file: &Mutex<TraceFile>, slices: &mut Vec<Slice>) {
    if !slices.is_empty() && rank_process::is_current() {
        lock(file).add(slices);
    }
    slices.clear();
}

/// Extends `last` by `next` if both belong to one polling loop, which would flood the trace.
fn merge_polls(last: &mut Slice, next: &Slice) -> bool {
    let found_nothing = |slice: &Slice| {
        matches!(slice.failure, Some(ErrorKind::Timeout | ErrorKind::QueueFull))
            || slice.event.kind == Kind::EmptyPoll
    };
    let follows = last.thread == next.thread && next.start < last.end + POLLING_GAP_NANOSECONDS;
    if !(follows && found_nothing(last) && found_nothing(next)) {
        return false;
    }
    if last.name != next.name {
        (last.name, last.failure) = ("polling", None);
    }
    if last.event != next.event || last.failure != next.failure {
        last.event = Event::new(Kind::EmptyPoll);
    }
    last.end = next.end;
    last.calls += 1;
    true
}
