//! The table of what every rank waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::gather::Gather;
use super::roster::{Entry, Stage, name_ranks};
use crate::Rank;
use crate::tools::messages::View;

/// How long the table waits for a host.
const PATIENCE: Duration = Duration::from_secs(2);

/// Who wants the table.
pub enum Purpose {
    Query(UnixStream),
    Timeout,
    /// A rank has died; the table is printed if a survivor is stuck.
    Suspicion,
}

/// A question to all agents.
pub struct Survey {
    pub purposes: Vec<Purpose>,
    pub silent_hosts: BTreeSet<usize>,
    pub deadline: Instant,
    views: BTreeMap<Rank, View>,
}

impl Survey {
    pub fn new(hosts: BTreeSet<usize>) -> Self {
        let deadline = Instant::now() + PATIENCE;
        Self { purposes: Vec::new(), silent_hosts: hosts, deadline, views: BTreeMap::new() }
    }

    pub fn answered(&mut self, host: usize, views: Vec<View>) {
        self.silent_hosts.remove(&host);
        self.views.extend(views.into_iter().map(|view| (view.rank, view)));
    }

    pub fn is_complete(&self) -> bool {
        self.silent_hosts.is_empty() || Instant::now() >= self.deadline
    }

    pub fn longest_wait(&self) -> Duration {
        let waits = self.views.values().flat_map(|view| &view.waits);
        Duration::from_millis(waits.map(|wait| wait.milliseconds).max().unwrap_or(0))
    }

    pub fn table(&self, roster: &[Entry], hosts: &[&str], gather: &Gather) -> String {
        let mut rows = vec![["RANK", "HOST", "PID", "THREAD", "WAITED", "STATE"].map(String::from)];
        for (rank, entry) in (0..).zip(roster) {
            let view = self.views.get(&rank).filter(|_| entry.ending.is_none());
            let pid = view.map_or("-".into(), |view| view.pid.to_string());
            let stopped = if view.is_some_and(|view| view.stopped) { "stopped; " } else { "" };
            let mut add = |thread: String, waited: String, state: &str| {
                let (host, state) = (hosts[entry.host].into(), format!("{stopped}{state}"));
                rows.push([rank.to_string(), host, pid.clone(), thread, waited, state]);
            };
            let waits = view.map_or(&[][..], |view| &view.waits);
            for wait in waits {
                let waited = format!("{:.1} s", wait.milliseconds as f64 / 1000.0);
                add(wait.thread.to_string(), waited, &wait.text);
            }
            if waits.is_empty() {
                add("-".into(), "-".into(), &state(rank, entry, view, gather));
            }
        }
        align(&rows)
    }
}

/// What can be said of a rank none of whose threads sleeps in a call.
fn state(rank: Rank, entry: &Entry, view: Option<&View>, gather: &Gather) -> String {
    if let Some(ending) = entry.ending {
        return ending.to_string();
    }
    if let Some(awaited) = gather.awaited_by(rank) {
        return format!("gaspi_proc_init: waits for {}", name_ranks(awaited));
    }
    let state = match (view, entry.stage) {
        (None, _) => "unknown: its host does not answer",
        (_, Stage::BeforeInit) => "has not called gaspi_proc_init",
        (Some(view), Stage::Joined) if view.has_board => "not blocked in a GASPI call",
        (_, Stage::Joined) => "has called gaspi_proc_init; its waits are unknown",
        (_, Stage::Left) => "has called gaspi_proc_term",
        (_, Stage::Vanished) => "has gone without gaspi_proc_term; its wrapper still runs",
    };
    state.to_owned()
}

fn align(rows: &[[String; 6]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths = [0, 1, 2, 3, 4].map(width);
    let mut table = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            let _ = write!(table, "{cell:width$}  ");
        }
        let _ = writeln!(table, "{}", row[5]);
    }
    table
}
