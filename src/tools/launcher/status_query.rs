//! The table of what every rank waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::allgather::Allgather;
use super::rank_table::{RankState, Stage, name_ranks};
use crate::Rank;
use crate::tools::messages::RankStatus;

/// Who wants the table.
pub enum Purpose {
    Query(UnixStream),
    Timeout,
    /// A rank has died; the table is printed if a survivor is stuck.
    StuckCheck,
}

/// Collects every agent's answer to `Order::QueryStatus`.
pub struct StatusQuery {
    pub purposes: Vec<Purpose>,
    pub silent_hosts: BTreeSet<usize>,
    statuses: BTreeMap<Rank, RankStatus>,
}

impl StatusQuery {
    pub fn new(hosts: BTreeSet<usize>) -> Self {
        Self { purposes: Vec::new(), silent_hosts: hosts, statuses: BTreeMap::new() }
    }

    pub fn answered(&mut self, host: usize, statuses: Vec<RankStatus>) {
        self.silent_hosts.remove(&host);
        self.statuses.extend(statuses.into_iter().map(|status| (status.rank, status)));
    }

    pub fn longest_wait(&self) -> Duration {
        let waits = self.statuses.values().flat_map(|status| &status.waits);
        Duration::from_millis(waits.map(|wait| wait.milliseconds).max().unwrap_or(0))
    }

    pub fn table(&self, ranks: &[RankState], hosts: &[&str], allgather: &Allgather) -> String {
        let mut rows = vec![["RANK", "HOST", "PID", "THREAD", "WAITED", "STATE"].map(String::from)];
        for (rank, entry) in (0..).zip(ranks) {
            let status = self.statuses.get(&rank).filter(|_| entry.ending.is_none());
            let pid = status.map_or("-".into(), |status| status.pid.to_string());
            let stopped =
                if status.is_some_and(|status| status.stopped) { "stopped; " } else { "" };
            let mut add = |thread: String, waited: String, state: &str| {
                let (host, state) = (hosts[entry.host].into(), format!("{stopped}{state}"));
                rows.push([rank.to_string(), host, pid.clone(), thread, waited, state]);
            };
            let waits = status.map_or(&[][..], |status| &status.waits);
            for wait in waits {
                let waited = format!("{:.1} s", wait.milliseconds as f64 / 1000.0);
                add(wait.thread.to_string(), waited, &wait.text);
            }
            if waits.is_empty() {
                add("-".into(), "-".into(), &state(rank, entry, status, allgather));
            }
        }
        align(&rows)
    }
}

/// What can be said of a rank none of whose threads sleeps in a call.
fn state(
    rank: Rank,
    entry: &RankState,
    status: Option<&RankStatus>,
    allgather: &Allgather,
) -> String {
    if let Some(ending) = entry.ending {
        return ending.to_string();
    }
    if let Some(awaited) = allgather.awaited_by(rank) {
        return format!("gaspi_proc_init: waits for {}", name_ranks(awaited));
    }
    let state = match (status, entry.stage) {
        (None, _) => "unknown: its host does not answer",
        (_, Stage::BeforeInit) => "has not called gaspi_proc_init",
        (Some(status), Stage::Joined) if status.has_wait_table => "not blocked in a GASPI call",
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
