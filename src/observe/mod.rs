//! Statistics, traces and the checking mode. While all are off, a call pays for [`is_on`] alone.
//!
//! Every language's entry points run their work inside [`Function::observe`], which feeds the
//! calling thread's `totals` and the `trace`. At the end a rank hands its `profile` to `gaspi_run`,
//! which prints one `report` for the job. The runtime calls the hooks of [`check`].

pub mod check;
pub mod counters;
mod event;
mod function;
mod library_variant;
pub mod profile;
mod rank_process;
pub mod report;
mod switches;
mod totals;
mod trace;
pub mod trace_file;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use event::{Event, Kind};
pub use function::Function;
pub(crate) use function::function;
pub use switches::{is_checking, is_on, set_paused};
pub use totals::count_user_memory;

use crate::bootstrap::LauncherLink;
use crate::sync::{epoch, lock};
use crate::wire::Wire;
use crate::{Rank, Result, log, settings};
use profile::Profile;
use switches::{CHECKING, COUNTING, TRACING};

/// Where the profile goes.
static LAUNCHER: Mutex<Option<LauncherLink>> = Mutex::new(None);
/// Whether the profile of the running job has yet to be given out. It orders nothing.
static PROFILE_DUE: AtomicBool = AtomicBool::new(false);

/// Turns on what the settings ask for, once the job is up. `on_node` says for each rank whether it
/// shares memory with this one.
pub fn begin(
    rank: Rank,
    on_node: impl Iterator<Item = bool>,
    launcher: LauncherLink,
) -> Result<()> {
    let counting = settings::STATS.get()? || library_variant::is_statistics_library();
    let (folder, checking) = (settings::TRACE.get()?, settings::CHECK.get()?);
    rank_process::set();
    if let Some(folder) = &folder {
        trace::begin(folder, rank)?;
        launcher.announce_trace(folder);
    }
    if counting {
        totals::begin(on_node);
        *lock(&LAUNCHER) = Some(launcher);
    }
    PROFILE_DUE.store(counting, Relaxed);
    switches::set([(COUNTING, counting), (TRACING, folder.is_some()), (CHECKING, checking)]);
    Ok(())
}

/// Writes everything out, once the rank has left its job.
pub fn end() {
    if is_on() {
        write_out();
        switches::set([]);
        // The launcher hears that the rank has left when the last link is dropped.
        lock(&LAUNCHER).take();
    }
}

/// Writes this rank's statistics and trace, with the calls that are still waiting, because its
/// process is about to end. Any thread may call it, though not a signal handler.
pub fn write_now() {
    if is_on() {
        trace::stop_buffering();
        write_out();
    }
}

/// Prints this rank's counters and profile so far, if statistics are on.
pub fn print_summary() {
    if totals::have_begun() {
        counters::print();
        print_profile(Profile::collect());
    }
}

fn write_out() {
    if !rank_process::is_current() {
        return;
    }
    // A signal handler that has interrupted a call may have interrupted a check, which holds a lock.
    if is_checking() && !epoch::is_held_here() {
        check::refusals::report_all();
    }
    trace::flush(totals::unfinished_calls());
    if PROFILE_DUE.swap(false, Relaxed) {
        let profile = Profile::collect();
        let launcher = lock(&LAUNCHER).clone();
        if !launcher.is_some_and(|launcher| launcher.send_profile(profile.to_bytes())) {
            print_profile(profile);
        }
    }
}

fn print_profile(profile: Profile) {
    report::of_rank(&profile).iter().for_each(|line| log::line(format_args!("stats: {line}")));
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
