//! The first step: every rank gets its connection to the root.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::connection::{Connection, send_all};
use super::connector::Connector;
use super::handshake::{Hello, Progress, Verdict};
use super::plan::Plan;
use super::target::Target;
use crate::bootstrap::frame::{self, Blob};
use crate::bootstrap::{slow_start, token};
use crate::error::error;
use crate::wire::wire_enum;
use crate::{Error, ErrorKind, Rank, Result};

/// How often the description of what is awaited is renewed.
const DESCRIBE_EVERY: Duration = Duration::from_secs(1);
/// How long a root that has failed stays to tell the ranks that were started with it.
const LINGER: Duration = Duration::from_millis(500);
/// How long a rank that cannot open its port hopes to find the root on its own host.
const PORT_PATIENCE: Duration = Duration::from_secs(3);

wire_enum! {
    /// The root's answer to a record.
    pub enum Answer {
        /// The ranks of the root's host learn from `outward` how it reaches the other hosts.
        0 => Records { records: Vec<Blob>, outward: Option<String> },
        1 => Failed { reason: String },
    }
}

/// Ranks that cannot be told have gone, which the next round or the running job will notice.
pub fn broadcast<L: std::os::fd::AsFd>(
    connections: impl IntoIterator<Item = (Rank, L)>,
    answer: &Answer,
) {
    let bytes = frame::encode(answer);
    connections.into_iter().for_each(|(_, connection)| drop(send_all(connection, &bytes)));
}

pub struct Connect {
    connector: Connector,
    plan: Plan,
    start: Instant,
    next_description: Duration,
}

/// A rank that has reached the root.
struct Client {
    connection: Connection,
    nonce: u128,
}

impl Connect {
    pub fn new(mut plan: Plan) -> Result<Self> {
        let me = Hello::new(&plan, token::random()?);
        let connector =
            Connector::new(me, plan.secret.clone().into(), std::mem::take(&mut plan.targets));
        Ok(Self { connector, plan, start: Instant::now(), next_description: DESCRIBE_EVERY })
    }

    /// The root's part. Gives the connection to every other rank, in the order of the ranks. If the plan
    /// could not be completed, it only tells the others why.
    pub fn accept_ranks(mut self, planned: Result<()>) -> Result<Vec<(Rank, Connection)>> {
        let mut clients: Vec<Option<Client>> = (0..self.plan.size).map(|_| None).collect();
        let failure = planned.and(self.listen()).and_then(|()| self.admit_all(&mut clients)).err();
        let connections =
            clients.into_iter().zip(0..).filter_map(|(it, rank)| Some((rank, it?.connection)));
        match failure {
            None => Ok(connections.collect()),
            Some(failure) => Err(self.report_failure(failure, connections.collect())),
        }
    }

    /// Another rank's part. Gives the connection to the root.
    pub fn reach_root(mut self) -> Result<Connection> {
        let mut listening = self.listen();
        loop {
            if let Some((connection, progress)) = self.connector.step(|_| true)?.pop() {
                return match progress {
                    Progress::Judged(Verdict::Refused { reason }) => {
                        Err(error!(Environment, "{reason}"))
                    }
                    _ => Ok(connection),
                };
            }
            listening = listening.or_else(|_| self.listen());
            if self.plan.must_listen && self.start.elapsed() > PORT_PATIENCE {
                listening.clone()?;
            }
            self.describe_wait(|connector| {
                let listens = !connector.listeners.is_empty();
                let tried: Vec<_> = connector.targets.iter().map(Target::describe).collect();
                let call = if listens { ", and listen for its call" } else { "" };
                format!("rank 0; we look for it on {}{call}", tried.join(" and "))
            });
        }
    }

    /// Opens the listeners that are not open yet.
    fn listen(&mut self) -> Result<()> {
        for choices in &self.plan.listen[self.connector.listeners.len()..] {
            let first = &choices[0];
            let others = |error| choices[1..].iter().find_map(|it| it.listen().ok()).ok_or(error);
            let listener = first.listen().or_else(others).map_err(|error| {
                let hint = self.plan.busy_hint;
                Error::os(
                    ErrorKind::ControlPort,
                    format_args!("listening on {first} ({hint})"),
                    error,
                )
            });
            self.connector.listeners.push(listener?);
        }
        Ok(())
    }

    fn admit_all(&mut self, clients: &mut [Option<Client>]) -> Result<()> {
        let mut missing = self.plan.size - 1;
        while missing > 0 {
            let absent =
                |it: &Target| it.rank.is_none_or(|rank| clients[usize::from(rank)].is_none());
            let arrivals = self.connector.step(absent)?;
            if arrivals.is_empty() {
                ensure_none_left(clients)?;
            }
            for (connection, progress) in arrivals {
                let Progress::Recognised(peer) = progress else { continue };
                missing -= Rank::from(self.admit(clients, connection, &peer));
            }
            let root = self.plan.rank;
            self.describe_wait(|connector| describe_absent(connector, clients, root));
        }
        Ok(())
    }

    fn admit(&self, clients: &mut [Option<Client>], connection: Connection, peer: &Hello) -> bool {
        let place = &mut clients[usize::from(peer.rank)];
        if place.is_none() && peer.rank != self.plan.rank {
            // If it has gone already, its record will be missed.
            let _ = connection.send(&Verdict::Welcome);
            *place = Some(Client { connection, nonce: peer.nonce });
            return true;
        }
        // A rank may reach us in two ways at once.
        if place.as_ref().is_none_or(|client| client.nonce != peer.nonce) {
            let reason =
                format!("the job has a rank {} already ({})", peer.rank, self.plan.busy_hint);
            let _ = connection.send(&Verdict::Refused { reason });
        }
        false
    }

    /// Tells the ranks that are here, and those that come soon, why the job cannot start.
    fn report_failure(&mut self, failure: Error, connections: Vec<(Rank, Connection)>) -> Error {
        let cause = failure.cause().unwrap_or_default();
        let reason = format!("rank {} cannot start the job: {cause:.1000}", self.plan.rank);
        let mut untold = usize::from(self.plan.size) - 1 - connections.len();
        broadcast(connections, &Answer::Failed { reason: reason.clone() });
        let end = Instant::now() + LINGER;
        while untold > 0 && Instant::now() < end {
            let Ok(arrivals) = self.connector.step(|_| true) else { break };
            for (connection, _) in arrivals {
                let _ = connection.send(&Verdict::Refused { reason: reason.clone() });
                untold = untold.saturating_sub(1);
            }
        }
        failure
    }

    fn describe_wait(&mut self, awaited: impl FnOnce(&Connector) -> String) {
        if self.start.elapsed() < self.next_description {
            return;
        }
        let awaited = awaited(&self.connector);
        let refusal =
            self.connector.turned_away.as_ref().map(|why| format!("; refused a caller: {why}"));
        slow_start::waiting(format!("for {awaited}{}", refusal.unwrap_or_default()));
        self.next_description = self.start.elapsed() + DESCRIBE_EVERY;
    }
}

fn ensure_none_left(clients: &[Option<Client>]) -> Result<()> {
    let present = || clients.iter().enumerate().filter_map(|(rank, it)| Some((rank, it.as_ref()?)));
    let mut sockets: Vec<_> =
        present().map(|(_, it)| PollFd::new(&it.connection, PollFlags::RDHUP)).collect();
    // After a failure no event is set, and the next look will tell.
    let _ = poll(&mut sockets, Some(&Timespec::default()));
    match present().zip(&sockets).find(|(_, socket)| !socket.revents().is_empty()) {
        Some(((rank, _), _)) => Err(error!(Environment, "rank {rank} ended during start-up")),
        None => Ok(()),
    }
}

fn describe_absent(connector: &Connector, clients: &[Option<Client>], root: Rank) -> String {
    const NAMED_MAX: usize = 4;
    let ranks = clients.iter().zip(0..).filter(|(client, rank)| client.is_none() && *rank != root);
    let absent: Vec<Rank> = ranks.map(|(_, rank)| rank).collect();
    let describe = |rank: &Rank| match connector.targets.iter().find(|it| it.rank == Some(*rank)) {
        Some(target) => format!("rank {rank} on {}", target.describe()),
        None => format!("rank {rank}"),
    };
    let mut names: Vec<_> = absent.iter().take(NAMED_MAX).map(describe).collect();
    names.extend((absent.len() > NAMED_MAX).then(|| format!("{} more", absent.len() - NAMED_MAX)));
    names.join(", ")
}
