//! A rank that this one calls, and what the calls have shown.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::ledger::Ledger;
use super::link::{End, Link};
use super::ring::Standing;
use super::roster::Roster;
use super::socket;
use crate::Rank;

/// How long a rank may take to answer before the ranks behind it are watched too.
const QUIET_AFTER: Duration = Duration::from_millis(250);
/// The pause between two calls of one rank.
const REDIAL_AFTER: Duration = Duration::from_millis(50);
/// How long after finding a port closed to wait for news that its rank left in good order.
const GRACE: Duration = Duration::from_millis(500);

/// What a rank's watcher may conclude.
pub enum Finding {
    RankDead,
    HostSilent,
}

pub struct Contact {
    rank: Rank,
    patience: Duration,
    link: Option<Link>,
    /// When the calls began that have not been answered yet.
    calling_since: Instant,
    next_call: Instant,
    /// When packets to the host first went unanswered, if none has been answered since.
    silent_since: Option<Instant>,
    refused_since: Option<Instant>,
}

impl Contact {
    pub fn new(rank: Rank, patience: Duration, now: Instant) -> Self {
        Self {
            rank,
            patience,
            link: None,
            calling_since: now,
            next_call: now,
            silent_since: None,
            refused_since: None,
        }
    }

    pub fn link(&self) -> Option<&Link> {
        self.link.as_ref()
    }

    pub fn link_mut(&mut self) -> Option<&mut Link> {
        self.link.as_mut()
    }

    pub fn into_link(self) -> Option<Link> {
        self.link
    }

    /// Calls the rank, if there is no connection and it is time to.
    pub fn dial(&mut self, roster: &Roster, now: Instant) {
        if self.link.is_some() || self.refused_since.is_some() || now < self.next_call {
            return;
        }
        self.next_call = now + REDIAL_AFTER;
        let outcome = socket::dial(roster.address(self.rank), self.patience);
        // Not `now`: this process may have been stopped since then.
        self.silent_since.get_or_insert_with(Instant::now);
        match outcome {
            Ok(socket) => self.link = Some(Link::dialled(socket, self.rank, roster)),
            Err(error) => self.call_failed(error),
        }
    }

    pub fn serve(&mut self, roster: &Roster, ledger: &mut Ledger) {
        let Some(link) = &mut self.link else { return };
        let outcome = link.serve(roster, ledger);
        let (connected, answered) = (link.is_connected(), link.peer().is_some());
        if connected {
            self.silent_since = None;
        }
        let Err(end) = outcome else { return };
        self.link = None;
        let now = Instant::now();
        if answered {
            self.calling_since = now;
        }
        match end {
            // A rank says why before it closes on a caller that it has answered.
            End::Closed if answered => ledger.record_death(self.rank),
            End::Closed => {}
            End::Rejected => self.refused_since = Some(now),
            End::Failed(error) if connected && socket::is_silence(error) => {
                self.silent_since = now.checked_sub(self.patience).or(Some(now));
            }
            End::Failed(error) => self.call_failed(error),
        }
    }

    fn call_failed(&mut self, error: Errno) {
        if error == Errno::CONNREFUSED {
            self.refused_since = Some(Instant::now());
        }
        // Our own troubles, such as a lack of descriptors, say nothing about the other host.
        if !socket::is_silence(error) {
            self.silent_since = None;
        }
    }

    pub fn standing(&self, now: Instant) -> Standing {
        let overdue = |since| now.saturating_duration_since(since) >= QUIET_AFTER;
        let reached = self.link().is_some_and(Link::is_connected);
        match self.link().filter(|link| link.peer().is_some()) {
            _ if self.refused_since.is_some() => Standing::Refused,
            Some(link) if !link.asked().is_some_and(overdue) => Standing::Answers,
            None if !overdue(self.calling_since) => Standing::Called { reached },
            _ => Standing::Quiet { reached },
        }
    }

    /// Everything that arrived before `now` must have been served.
    pub fn finding(&self, now: Instant) -> Option<Finding> {
        let lasted = |since: Option<Instant>, time| since.is_some_and(|since| now >= since + time);
        if lasted(self.refused_since, GRACE) {
            Some(Finding::RankDead)
        } else {
            lasted(self.silent_since, self.patience).then_some(Finding::HostSilent)
        }
    }

    /// Whether the passing of time alone can change something.
    pub fn is_unsettled(&self, now: Instant) -> bool {
        match self.standing(now) {
            Standing::Answers => self.link().and_then(Link::asked).is_some(),
            Standing::Quiet { reached } => !reached,
            Standing::Called { .. } | Standing::Refused => true,
        }
    }
}
