//! What depends on the clock: delayed acknowledgements, health checks and peers that go.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use super::Worker;
use crate::Rank;
use crate::peer_state::PeerState;

/// How long an acknowledgement that nobody waits for may wait for a packet to take it along.
const ACK_DELAY: Duration = Duration::from_millis(1);
const HEALTH_PERIOD_MAX: Duration = Duration::from_secs(1);

/// When the worker needs its next poll, whatever the network announces.
pub struct Timers {
    pub deadline: Instant,
    /// The provider has refused something, or a lock was taken.
    pub needs_retry: bool,
    pub has_pending_exits: bool,
}

impl Worker {
    pub fn note_exit(&mut self, rank: Rank, state: PeerState) {
        self.peers.note_exit(&mut self.resources, rank, state);
    }

    #[inline(always)]
    pub fn has_pending_exits(&self) -> bool {
        self.peers.has_pending_exits()
    }

    /// Does what depends on the clock, within a poll. Says whether a rank's state has changed.
    pub fn run_timers(&mut self, now: Instant, was_busy: bool) -> bool {
        let mut changed = self.peers.finish_exits(&mut self.resources, now, was_busy);
        if now >= self.health_check_due {
            let period = HEALTH_PERIOD_MAX.min(self.link_timeout / 4);
            self.health_check_due = now + period;
            changed |= self.peers.check_health(&mut self.resources, period, self.link_timeout);
            self.resources.endpoint.shrink_pool();
        }
        if self.acks_due.take_if(|due| now >= *due).is_some() {
            self.peers.send_pending_acks(&mut self.resources);
        } else if self.peers.has_pending_acks() {
            self.acks_due.get_or_insert(now + ACK_DELAY);
        }
        changed
    }

    /// For the progress thread, before it sleeps.
    pub fn timers(&mut self, now: Instant) -> Timers {
        if self.peers.has_pending_acks() {
            self.acks_due.get_or_insert(now + ACK_DELAY);
        }
        Timers {
            deadline: self
                .acks_due
                .map_or(self.health_check_due, |due| due.min(self.health_check_due)),
            needs_retry: self.peers.needs_retry() || self.resources.endpoint.has_unposted(),
            has_pending_exits: self.has_pending_exits(),
        }
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.endpoint().queue.descriptor()
    }
}
