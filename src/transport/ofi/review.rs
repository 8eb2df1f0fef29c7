//! The slow poll at every peer, which finds what no completion reports.

use std::time::{Duration, Instant};

use super::descriptors::Sockets;
use super::engine::Engine;
use super::link::Breakage;
use crate::peer_state::PeerState;
use crate::{Rank, log};

const PERIOD_MAX: Duration = Duration::from_secs(1);
/// How often a severed peer is told. It is bounded, since two such peers answer each other.
const SEVERANCE_NOTICES: u8 = 8;

/// What reviews remember of a peer. Waiting is counted in reviews, not by the clock, so that the
/// time for which this rank was stopped is not held against the peer.
#[derive(Default)]
pub struct Health {
    pub has_answered: bool,
    pub severed: bool,
    /// What the peer had acknowledged when a drain gave up on it. Later drains do not wait again.
    pub deaf_at: Option<u64>,
    severance_notices: u8,
    acknowledged: u64,
    handled: u64,
    broken_for: Duration,
    silent_for: Duration,
    gap_for: Duration,
    warned: bool,
}

impl Health {
    pub fn may_send_severance(&mut self) -> bool {
        let may = self.severed && self.severance_notices < SEVERANCE_NOTICES;
        self.severance_notices += u8::from(may);
        may
    }
}

impl Engine {
    /// Says whether it has given up on a peer.
    pub fn review(&mut self, now: Instant) -> bool {
        let period = PERIOD_MAX.min(self.link_timeout / 4);
        self.schedule.review_due = now + period;
        if let Some(Err(error)) = self.sockets.as_mut().map(Sockets::check_spare) {
            log::line(format_args!("no further rank can connect: {error}"));
        }
        let mut severed = false;
        for index in 0..self.contacted.len() {
            let rank = self.contacted[index];
            if self.peer_state(rank) != PeerState::Present {
                self.repeat_severance(rank);
            } else if let Some(cause) = self.examine(rank, period) {
                self.sever(rank, &cause);
                severed = true;
            }
        }
        severed
    }

    /// Gives the reason to sever the link, if there is one.
    fn examine(&mut self, rank: Rank, period: Duration) -> Option<String> {
        let timeout = self.link_timeout;
        let is_leaving = self.departures.iter().any(|departure| departure.rank == rank);
        let (peer, port) = self.peer(rank);
        let (link, health) = (&mut peer.link, &mut peer.health);
        let lasts = |total: &mut Duration, condition: bool| {
            *total = if condition { *total + period } else { Duration::ZERO };
            *total > timeout
        };

        // The mesh has had its time to say that the peer has gone.
        if lasts(&mut health.broken_for, link.broken.is_some() && !is_leaving) {
            return link.broken.as_ref().map(|breakage| match breakage {
                Breakage::Provider(code) => {
                    format!("the connection failed: {}", port.endpoint.explain(*code))
                }
                Breakage::Other(cause) => cause.clone(),
            });
        }
        let stalled = std::mem::replace(&mut health.handled, link.handled) == link.handled;
        if lasts(&mut health.gap_for, stalled && peer.arrivals.has_gap(link.handled)) {
            return Some("the connection lost a packet".into());
        }

        let unmoved =
            std::mem::replace(&mut health.acknowledged, link.acknowledged) == link.acknowledged;
        let waiting = link.broken.is_none() && (link.blocked || link.acknowledged < link.next);
        let is_silent = lasts(&mut health.silent_for, unmoved && waiting);
        let is_news = is_silent && !std::mem::replace(&mut health.warned, true);
        health.warned &= is_silent;
        if is_news {
            // If the last packet was lost, one more shows the peer the gap.
            link.await_acknowledgement(link.next + 1);
        }
        let has_answered = health.has_answered;
        peer.traffic.leases.expire();
        self.flush(rank);
        if is_news {
            let (host, network) = (self.directory.host(rank), &self.directory.description);
            let guess = match has_answered {
                true => "it may be stopped",
                false => "it may be stopped, or unreachable on this interface",
            };
            log::line(format_args!(
                "rank {rank} on {host} has not answered for {timeout:?} ({network}): {guess}; \
                 still waiting"
            ));
        }
        None
    }
}
