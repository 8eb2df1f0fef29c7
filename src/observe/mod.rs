//! Statistics and traces of a rank's calls. While both are off, a call pays for [`is_on`] alone.

pub mod counters;
mod event;
mod library_variant;
mod rank_process;
mod summary;
mod trace;
mod trace_file;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use event::{Event, Kind, now};

use crate::{ErrorKind, Rank, Result, settings};

// These order nothing: what they guard has locks of its own, and a program orders its calls after
// its init.
static ON: AtomicBool = AtomicBool::new(false);
static COUNTING: AtomicBool = AtomicBool::new(false);
/// Whether the summary of the running job has yet to be printed.
static SUMMARY_DUE: AtomicBool = AtomicBool::new(false);

/// Whether calls have to be given to [`record`].
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Turns on what the settings ask for, once the job is up.
pub fn begin(rank: Rank, size: Rank) -> Result<()> {
    let counting = settings::STATS.get()? || library_variant::is_statistics_library();
    let folder = settings::TRACE.get()?;
    rank_process::set();
    if let Some(folder) = &folder {
        trace::begin(folder, rank)?;
    }
    if counting {
        counters::begin(size);
    }
    COUNTING.store(counting, Relaxed);
    SUMMARY_DUE.store(counting, Relaxed);
    ON.store(counting || folder.is_some(), Relaxed);
    Ok(())
}

/// Notes a call that began at `start` and has just ended.
#[cold]
pub fn record(name: &'static str, start: u64, event: Event, failure: Option<ErrorKind>) {
    let end = now();
    if COUNTING.load(Relaxed) {
        counters::count(&event, end - start, failure.is_none());
    }
    trace::record(name, start, end, event, failure);
}

/// Writes everything out, once the rank has left its job.
pub fn end() {
    if ON.swap(false, Relaxed) {
        write_out();
    }
}

/// Prints the statistics so far, if they are on.
pub fn print_summary() {
    if COUNTING.load(Relaxed) {
        summary::print();
    }
}

/// Writes this rank's statistics and trace, because its process is about to end. Any thread may
/// call it, though not a signal handler.
pub fn write_now() {
    if is_on() {
        trace::stop_buffering();
        write_out();
    }
}

fn write_out() {
    if rank_process::is_current() {
        trace::flush();
        if SUMMARY_DUE.swap(false, Relaxed) {
            summary::print();
        }
    }
}

/// For programs that exit without `gaspi_proc_term`. Unlike an `atexit` handler, this runs after
/// the program's own handlers and static destructors, which may still make calls.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        write_now();
    }
    at_exit
};
