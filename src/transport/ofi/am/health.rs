//! The slow check of each connection, which finds what no completion reports.

use std::time::Duration;

use super::connection::{Closed, Connection};

/// How often a peer is told that this rank has given up on it. Two such peers answer each other.
const DISCONNECT_NOTICES_MAX: u8 = 8;

/// What a check has found.
pub enum Finding {
    /// This rank must give up on the peer, for this reason.
    Lost(String),
    /// The peer has not answered for the link timeout. It is reported once.
    Silent,
}

/// What the checks remember of a peer. Waiting is counted in checks, not by the clock, so that the
/// time for which this rank was stopped is not held against the peer.
#[derive(Default)]
pub struct Health {
    /// The notices that are left, once this rank has given up on the peer.
    disconnect_notices: Option<u8>,
    acknowledged: u64,
    handled: u64,
    failed_for: Duration,
    silent_for: Duration,
    gap_for: Duration,
    has_warned: bool,
}

impl Health {
    /// `has_gap` says that a packet waits for an earlier packet or write.
    pub fn check(
        &mut self,
        connection: &Connection,
        has_gap: bool,
        (period, timeout): (Duration, Duration),
    ) -> Option<Finding> {
        let lasts = |total: &mut Duration, condition: bool| {
            *total = if condition { *total + period } else { Duration::ZERO };
            *total > timeout
        };
        // The failure detector has had its time to say that the peer has gone.
        if let Some(Closed::Failed(cause)) = connection.closed()
            && lasts(&mut self.failed_for, true)
        {
            return Some(Finding::Lost(cause.clone()));
        }
        let (handled, acknowledged) = (connection.handled(), connection.acknowledged());
        let is_stalled = std::mem::replace(&mut self.handled, handled) == handled;
        if lasts(&mut self.gap_for, is_stalled && has_gap) {
            return Some(Finding::Lost("the connection lost data".into()));
        }
        let is_unmoved = std::mem::replace(&mut self.acknowledged, acknowledged) == acknowledged;
        let is_waiting = connection.closed().is_none()
            && (connection.must_retry() || acknowledged < connection.next());
        let is_silent = lasts(&mut self.silent_for, is_unmoved && is_waiting);
        let has_warned = std::mem::replace(&mut self.has_warned, is_silent);
        (is_silent && !has_warned).then_some(Finding::Silent)
    }

    pub fn note_disconnect(&mut self) {
        self.disconnect_notices.get_or_insert(DISCONNECT_NOTICES_MAX);
    }

    /// Whether this rank has given up on a peer that may be alive.
    pub fn is_disconnected(&self) -> bool {
        self.disconnect_notices.is_some()
    }

    pub fn take_disconnect_notice(&mut self) -> bool {
        let left = self.disconnect_notices.as_mut().filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    }
}
