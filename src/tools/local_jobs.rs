//! Finds this user's jobs on this host through `/proc`, whichever launcher has started them.
//!
//! Each rank holds its wait table open, so the kernel's rules for `/proc/PID/fd` decide who may look.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use super::messages::RankStatus;
use super::processes::{self, Process};
use super::wait_rows::{self, WaitRows};
use crate::bootstrap::hosts;
use crate::diagnostics::wait_table::{self, Owner};

const LAUNCHER: &str = "gaspi_run";

/// A process between its init and its term.
pub struct LocalRank {
    pid: i32,
    owner: Owner,
    table: File,
}

impl LocalRank {
    pub fn find(pid: i32) -> Option<Self> {
        let name = format!("/memfd:{} (deleted)", wait_table::FILE_NAME);
        let paths = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().map(|it| it.path());
        let mut tables = paths.filter(|path| fs::read_link(path).is_ok_and(|it| it == *name));
        tables.find_map(|path| {
            let table = File::open(path).ok()?;
            let owner = wait_table::read_owner(table.as_fd())?;
            // An agent, or the child of a fork, holds the table of another process.
            (processes::own_view_of_pid(pid) == Some(owner.pid)).then_some(Self {
                pid,
                owner,
                table,
            })
        })
    }

    /// The `gaspi_run` that has started this rank, if that runs on this host.
    pub fn launcher(&self) -> Option<i32> {
        let parent = |pid: &i32| Some(Process::find(*pid)?.parent);
        let mut ancestors = std::iter::successors(parent(&self.pid), parent);
        self.owner.has_gaspi_run.then(|| ancestors.find(|pid| is_launcher(*pid)))?
    }

    /// What the ranks of this rank's node wait for.
    pub fn node_rows(&self) -> WaitRows {
        // Each file is closed once it is read, since a node may have more ranks than `ulimit -n`.
        let ranks = processes::all().into_iter().filter_map(Self::find);
        let statuses: BTreeMap<_, _> = ranks
            .filter(|it| it.owner.job == self.owner.job)
            .map(|it| {
                (it.owner.rank, RankStatus::read(it.owner.rank, it.pid, Some(it.table.as_fd())))
            })
            .collect();
        let (mut rows, host) = (WaitRows::default(), hosts::own_name());
        for rank in &self.owner.node_ranks {
            let status = statuses.get(rank);
            let state = status
                .map_or("has died or called gaspi_proc_term", |_| "not blocked in a GASPI call");
            rows.add(*rank, &host, status, state);
        }
        rows
    }
}

fn name_of(pid: i32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().into()
}

/// The process that `gaspi_run` starts on another host has the same name at first, and this option.
fn is_launcher(pid: i32) -> bool {
    let is_agent = |word: &[u8]| word == b"--agent" || word == b"--srun-agent";
    name_of(pid) == LAUNCHER
        && fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|words| !words.split(|byte| *byte == 0).nth(1).is_some_and(is_agent))
}

/// A line for each job, with a process id that `gaspi_info --job` takes. `None` if there is no job.
pub fn list() -> Option<String> {
    let user = rustix::process::geteuid().as_raw();
    let mut pids = processes::all();
    pids.retain(|pid| fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == user));

    let mut jobs = BTreeMap::<u64, Vec<_>>::new();
    for rank in pids.iter().copied().filter_map(LocalRank::find) {
        let (launcher, Owner { job, size, .. }) = (rank.launcher(), &rank.owner);
        jobs.entry(*job).or_default().push((rank.owner.rank, rank.pid, *size, launcher));
    }
    let mut bare_launchers: BTreeSet<_> =
        pids.into_iter().filter(|pid| is_launcher(*pid)).collect();
    let mut rows = BTreeMap::new();
    for mut ranks in jobs.into_values() {
        ranks.sort_unstable();
        let (_, pid, size, launcher) = ranks[0];
        let here: Vec<_> = ranks.iter().map(|rank| rank.0).collect();
        let here = wait_rows::ranges(&here).collect::<Vec<_>>().join(",");
        let shown = launcher.unwrap_or(pid);
        bare_launchers.remove(&shown);
        rows.insert(shown, [shown.to_string(), size.to_string(), here, name_of(pid)]);
    }
    for pid in bare_launchers {
        rows.insert(pid, [pid.to_string(), "-".into(), "-".into(), LAUNCHER.into()]);
    }
    let titles = ["PID", "RANKS", "HERE", "PROGRAM"];
    (!rows.is_empty()).then(|| wait_rows::align(titles, rows.into_values()))
}
