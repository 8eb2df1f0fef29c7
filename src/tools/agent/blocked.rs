//! Finds out whether all ranks of this host are blocked, at no cost to their calls.
//!
//! A rank is blocked while the same calls wait without a timeout and none of its other threads
//! runs. The second condition spares a rank that has one thread in a receive and another at work,
//! whose calls the library does not count. A main thread that sleeps, reads a file or waits for a
//! child process will go on by itself, so it also spares the rank.

use std::collections::HashMap;
use std::time::Instant;

use super::rank_process::RankProcess;
use crate::Rank;
use crate::diagnostics::wait_table::WaitingThread;
use crate::tools::messages::BLOCKED_AFTER;
use crate::tools::processes::{self, Process};

/// Two samples of a rank are equal only if it has done nothing in between.
#[derive(PartialEq)]
struct Sample {
    waits: Vec<WaitingThread>,
    other_threads: Vec<processes::Thread>,
}

impl Sample {
    /// `None` if the rank is plainly not blocked.
    fn take(rank: &RankProcess) -> Option<Self> {
        let mut waits = rank.waits();
        waits.retain(|wait| wait.is_open_ended);
        if waits.is_empty() {
            return None;
        }
        let pid = rank.pid()?;
        // Somebody has stopped the rank, and may be debugging it.
        if Process::find(pid)?.is_stopped() {
            return None;
        }
        let main_thread = processes::own_view_of_pid(pid)?;
        if waits.iter().all(|wait| wait.thread != main_thread) && !processes::awaits_thread(pid) {
            return None;
        }
        let mut other_threads = processes::program_threads(pid)?;
        other_threads.retain(|thread| waits.iter().all(|wait| wait.thread != thread.id));
        Some(Self { waits, other_threads })
    }
}

#[derive(Default)]
pub struct BlockedWatch {
    /// Each rank's latest sample, and when that was first seen.
    samples: HashMap<Rank, (Sample, Instant)>,
    /// The rank that was last seen at work. While it stays so, no other needs a look.
    busy: Option<Rank>,
}

impl BlockedWatch {
    /// Whether every rank that is left has been blocked for [`BLOCKED_AFTER`], by the calls so far.
    pub fn check(&mut self, ranks: &[RankProcess]) -> bool {
        let ranks = || ranks.iter().filter(|rank| !rank.is_gone());
        let busy = ranks().find(|rank| Some(rank.rank) == self.busy);
        if busy.is_some_and(|rank| self.idle_since(rank).is_none()) {
            return false;
        }
        self.busy = None;
        let mut are_blocked = true;
        for rank in ranks() {
            let since = self.idle_since(rank);
            are_blocked &= since.is_some_and(|since| since.elapsed() >= BLOCKED_AFTER);
            if since.is_none() {
                self.busy = Some(rank.rank);
            }
        }
        are_blocked
    }

    /// Takes a sample. `None` if the rank has done something since the one before.
    fn idle_since(&mut self, rank: &RankProcess) -> Option<Instant> {
        let before = self.samples.remove(&rank.rank);
        let sample = Sample::take(rank)?;
        let since = before.filter(|(before, _)| *before == sample).map(|(_, since)| since);
        self.samples.insert(rank.rank, (sample, since.unwrap_or_else(Instant::now)));
        since
    }
}
