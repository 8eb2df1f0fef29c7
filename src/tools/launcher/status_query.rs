//! The table of what every rank waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::allgather::Allgather;
use super::rank_table::{RankState, Stage};
use crate::Rank;
use crate::tools::messages::{Exit, RankStatus};
use crate::tools::wait_rows::{WaitRows, name_ranks};

/// Who wants the table.
pub enum Purpose {
    Query(UnixStream),
    Timeout,
    /// The table is printed if the job turns out to be stuck.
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

    pub fn rows(&self, ranks: &[RankState], hosts: &[&str], allgather: &Allgather) -> WaitRows {
        let mut rows = WaitRows::default();
        for (rank, entry) in (0..).zip(ranks) {
            let status = self.statuses.get(&rank).filter(|_| entry.ending.is_none());
            rows.add(rank, hosts[entry.host], status, &state(rank, entry, status, allgather));
        }
        rows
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
        let lacks_term = ending == Exit::SUCCESS && entry.stage == Stage::Vanished;
        return format!("{ending}{}", if lacks_term { ", without gaspi_proc_term" } else { "" });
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
