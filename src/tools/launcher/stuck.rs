//! Decides when a job cannot go on, and what to say about it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::rank_table::{RankState, Stage};
use crate::tools::messages::BLOCKED_AFTER;
use crate::tools::wait_rows::name_ranks;

/// After a failure, a single call that has waited this long is worth showing. It is well above
/// `BLOCKED_AFTER`, so that a job in which every rank is blocked gets one table and not two.
const LONG_WAIT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// A rank has failed, every survivor is blocked, and nothing suggests a recovery.
    Hopeless,
    /// The same, but the program or the user wants the job to go on.
    AllBlockedAfterFailure,
    LongWaitAfterFailure,
    Deadlock,
}

pub struct StuckWatch {
    keep_going: bool,
    /// The hosts whose agents say that all their ranks are blocked.
    blocked_hosts: BTreeSet<usize>,
    /// The others need time to notice that a rank has gone, which may end their calls.
    last_departure: Instant,
    has_shown_failure: bool,
    has_shown_deadlock: bool,
}

impl StuckWatch {
    pub fn new(keep_going: bool) -> Self {
        Self {
            keep_going,
            blocked_hosts: BTreeSet::new(),
            last_departure: Instant::now(),
            has_shown_failure: false,
            has_shown_deadlock: false,
        }
    }

    pub fn set_blocked(&mut self, host: usize, is_blocked: bool) {
        if is_blocked {
            self.blocked_hosts.insert(host);
        } else {
            self.blocked_hosts.remove(&host);
        }
    }

    pub fn rank_has_gone(&mut self) {
        self.last_departure = Instant::now();
    }

    /// Whether the ranks' waits could lead to a finding, so that it pays to ask for them.
    pub fn is_suspicious(&self, ranks: &[RankState]) -> bool {
        self.judge(ranks, Duration::MAX).is_some()
    }

    /// What has not been reported yet, given the longest wait of any call.
    pub fn judge(&self, ranks: &[RankState], longest_wait: Duration) -> Option<Finding> {
        let calm = self.last_departure.elapsed();
        let survivors = || ranks.iter().filter(|it| it.ending.is_none() && !it.has_failed());
        let is_blocked = |rank: &RankState| {
            rank.stage == Stage::Joined && self.blocked_hosts.contains(&rank.host)
        };
        let all_blocked =
            calm >= BLOCKED_AFTER && survivors().next().is_some() && survivors().all(is_blocked);
        if !ranks.iter().any(RankState::has_failed) {
            return (all_blocked && !self.has_shown_deadlock).then_some(Finding::Deadlock);
        }
        if all_blocked && !self.keep_going && !survivors().any(|rank| rank.watches_failures) {
            Some(Finding::Hopeless)
        } else if self.has_shown_failure {
            None
        } else if all_blocked {
            Some(Finding::AllBlockedAfterFailure)
        } else {
            (calm.min(longest_wait) >= LONG_WAIT).then_some(Finding::LongWaitAfterFailure)
        }
    }

    /// The line that goes above the table. The finding then counts as reported.
    pub fn report(&mut self, finding: Finding, ranks: &[RankState]) -> String {
        match finding {
            Finding::Deadlock => self.has_shown_deadlock = true,
            _ => self.has_shown_failure = true,
        }
        let failed = ranks.iter().zip(0..).filter(|(it, _)| it.has_failed()).map(|(_, rank)| rank);
        let (failed, seconds) = (name_ranks(failed), BLOCKED_AFTER.as_secs());
        let all_blocked =
            format!("{failed} failed, and every other rank has been blocked for {seconds} s");
        match finding {
            Finding::Hopeless => format!("{all_blocked}; ending the job"),
            Finding::AllBlockedAfterFailure if self.keep_going => {
                format!("{all_blocked}; the job goes on (--keep-going)")
            }
            Finding::AllBlockedAfterFailure => {
                format!("{all_blocked}; the job goes on, since the program checks for failures")
            }
            Finding::LongWaitAfterFailure => format!(
                "{failed} failed, and a call has been blocked for {} s; the job goes on",
                LONG_WAIT.as_secs()
            ),
            Finding::Deadlock => format!(
                "probable deadlock: every rank has been blocked for {seconds} s; the job goes on"
            ),
        }
    }
}
