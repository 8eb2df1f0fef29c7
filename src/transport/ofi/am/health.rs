//! The slow check of each connection, which finds what no completion reports.

use std::time::Duration;

use super::connection::Closed;
use super::sender::Sender;

/// A notice that this rank has given up on a peer can get lost too, so the checks repeat it until
/// this many have left.
const DISCONNECT_NOTICES_MAX: u8 = 8;
/// The longest pause between two probes, in link timeouts.
const PROBE_PAUSE_MAX: u32 = 16;

/// What a check has found.
pub enum Finding {
    /// This rank must give up on the peer, for this reason.
    Lost(String),
    /// The peer has not answered for the link timeout, and is due a probe. That is found again
    /// after pauses that double, so that probes do not pile up for a stopped rank.
    Silent { is_news: bool },
}

/// What the checks remember of a peer. Waiting is counted in checks, not by the clock, so that the
/// time for which this rank was stopped is not held against the peer.
#[derive(Default)]
pub struct Health {
    /// The notices that are left, once this rank has given up on the peer.
    disconnect_notices: Option<u8>,
    progress: u64,
    handled: u64,
    failed_for: Duration,
    silent_for: Duration,
    gap_for: Duration,
    /// How long the silence had lasted at the latest probe.
    probed_after: Duration,
}

impl Health {
    /// `has_gap` says that something which the peer has sent is missing.
    pub fn check(
        &mut self,
        sender: &Sender,
        has_gap: bool,
        (period, timeout): (Duration, Duration),
    ) -> Option<Finding> {
        let lasts = |total: &mut Duration, condition: bool| {
            *total = if condition { *total + period } else { Duration::ZERO };
            *total > timeout
        };
        // The failure detector has had its time to say that the peer has gone.
        if let Some(Closed::Failed(cause)) = sender.connection.closed()
            && lasts(&mut self.failed_for, true)
        {
            return Some(Finding::Lost(cause.clone()));
        }
        let (handled, progress) = (sender.connection.handled(), sender.progress());
        let is_stalled = std::mem::replace(&mut self.handled, handled) == handled;
        if lasts(&mut self.gap_for, is_stalled && has_gap) {
            return Some(Finding::Lost("the connection lost data".into()));
        }
        let is_unmoved = std::mem::replace(&mut self.progress, progress) == progress;
        if !lasts(&mut self.silent_for, is_unmoved && sender.waits_for_peer()) {
            self.probed_after = Duration::ZERO;
            return None;
        }
        let pause = self.probed_after.min(timeout.saturating_mul(PROBE_PAUSE_MAX));
        (self.silent_for >= self.probed_after + pause).then(|| {
            let is_news = std::mem::replace(&mut self.probed_after, self.silent_for).is_zero();
            Finding::Silent { is_news }
        })
    }

    pub fn note_disconnect(&mut self) {
        self.disconnect_notices.get_or_insert(DISCONNECT_NOTICES_MAX);
    }

    /// Whether this rank has given up on a peer that may be alive.
    pub fn is_disconnected(&self) -> bool {
        self.disconnect_notices.is_some()
    }

    pub fn owes_disconnect_notice(&self) -> bool {
        self.disconnect_notices.is_some_and(|left| left > 0)
    }

    /// Only those count that the provider has taken: it refuses them while it reconnects.
    pub fn note_disconnect_notice(&mut self) {
        self.disconnect_notices = self.disconnect_notices.map(|left| left.saturating_sub(1));
    }

    /// The peer has gone, and needs no more notices.
    pub fn note_peer_gone(&mut self) {
        self.disconnect_notices = self.disconnect_notices.and(Some(0));
    }
}
