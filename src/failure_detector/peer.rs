//! A rank that this one connects to, and what the attempts show about it.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::address_table::AddressTable;
use super::connection::{Connection, End};
use super::departures::Departures;
use super::ring::Response;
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

pub struct Peer {
    rank: Rank,
    patience: Duration,
    connection: Option<Connection>,
    /// When the calls began that have not been answered yet.
    calling_since: Instant,
    next_call: Instant,
    /// When packets to the host first went unanswered, if none has been answered since.
    silent_since: Option<Instant>,
    refused_since: Option<Instant>,
}

impl Peer {
    pub fn new(rank: Rank, patience: Duration, now: Instant) -> Self {
        Self {
            rank,
            patience,
            connection: None,
            calling_since: now,
            next_call: now,
            silent_since: None,
            refused_since: None,
        }
    }

    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref()
    }

    pub fn connection_mut(&mut self) -> Option<&mut Connection> {
        self.connection.as_mut()
    }

    pub fn into_connection(self) -> Option<Connection> {
        self.connection
    }

    /// Calls the rank, if there is no connection and it is time to.
    pub fn dial(&mut self, addresses: &AddressTable, now: Instant) {
        if self.connection.is_some() || self.refused_since.is_some() || now < self.next_call {
            return;
        }
        self.next_call = now + REDIAL_AFTER;
        let outcome = socket::dial(addresses.address(self.rank), self.patience);
        // Not `now`: this process may have been stopped since then.
        self.silent_since.get_or_insert_with(Instant::now);
        match outcome {
            Ok(socket) => self.connection = Some(Connection::dialled(socket, self.rank, addresses)),
            Err(error) => self.call_failed(error),
        }
    }

    pub fn serve(&mut self, addresses: &AddressTable, known: &mut Departures) {
        let Some(connection) = &mut self.connection else { return };
        let outcome = connection.serve(addresses, known);
        let (connected, answered) = (connection.is_connected(), connection.peer().is_some());
        if connected {
            self.silent_since = None;
        }
        let Err(end) = outcome else { return };
        self.connection = None;
        let now = Instant::now();
        if answered {
            self.calling_since = now;
        }
        match end {
            // A live rank sends a shutdown or a rejection before it closes such a connection.
            End::Closed if answered => known.record_death(self.rank),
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

    pub fn response(&self, now: Instant) -> Response {
        let overdue = |since| now.saturating_duration_since(since) >= QUIET_AFTER;
        let reached = self.connection().is_some_and(Connection::is_connected);
        match self.connection().filter(|connection| connection.peer().is_some()) {
            _ if self.refused_since.is_some() => Response::Refused,
            Some(connection) if !connection.asked().is_some_and(overdue) => Response::Answers,
            None if !overdue(self.calling_since) => Response::Called { reached },
            _ => Response::Quiet { reached },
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

    /// Whether packets to its host are going unanswered.
    pub fn is_silent(&self) -> bool {
        self.silent_since.is_some()
    }

    /// Whether the passing of time alone can change something.
    pub fn is_unsettled(&self, now: Instant) -> bool {
        match self.response(now) {
            Response::Answers => self.connection().and_then(Connection::asked).is_some(),
            Response::Quiet { reached } => !reached,
            Response::Called { .. } | Response::Refused => true,
        }
    }
}
