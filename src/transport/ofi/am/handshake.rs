//! The exchange that opens a TCP connection, before any packet that must not be lost.
//!
//! When two ranks connect to each other at once, libfabric's TCP providers keep one connection and
//! close the other. The request for the closed one may still lie unread at its target, which later
//! takes it for a reconnection and drops the good one, with what was on it. Reading that request
//! takes two rounds of progress. So the ranks first pass a counter back and forth, which takes each
//! of them several rounds, and start again if it gets lost.
//!
//! Handshake packets take no credit, and every new start that was not needed costs a whole exchange. A rank
//! that has fallen behind would never catch up with them, unless the starts become rarer.

use std::time::{Duration, Instant};

/// The count of the last packet. Whoever hears this or the one before may send.
const LAST: u32 = 9;
/// After this much silence the packet counts as lost. It doubles with each new start.
const RETRY_AFTER: Duration = Duration::from_millis(30);
const DOUBLINGS_MAX: u32 = 7;
/// Errors that a replaced connection explains.
const ERRORS_MAX: u8 = 8;

#[derive(Default)]
pub struct Handshake {
    is_open: bool,
    /// Then it needs no more answers.
    peer_is_open: bool,
    due: Option<u32>,
    doublings: u32,
    last_sent: Option<Instant>,
    errors: u8,
}

impl Handshake {
    /// For providers that connect reliably by themselves.
    pub fn skipped() -> Self {
        Self { is_open: true, peer_is_open: true, ..Self::default() }
    }

    /// Whether packets may leave. If not, it sees to it that the handshake is under way.
    #[inline]
    pub fn admits(&mut self) -> bool {
        if !self.is_open {
            self.start_if_lost(Instant::now());
        }
        self.is_open
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    fn start_if_lost(&mut self, now: Instant) {
        let retry_after = RETRY_AFTER * (1 << self.doublings);
        if self.due.is_none() && self.last_sent.is_none_or(|sent| now > sent + retry_after) {
            self.due = Some(0);
            self.doublings =
                DOUBLINGS_MAX.min(self.doublings + u32::from(self.last_sent.is_some()));
        }
    }

    pub fn hear(&mut self, count: u32) {
        self.is_open |= count >= LAST - 1;
        if count < LAST && !self.peer_is_open {
            self.due = self.due.max(Some(count + 1));
        }
    }

    /// Any other packet shows that the peer has seen the exchange through.
    #[inline]
    pub fn hear_packet(&mut self) {
        (self.is_open, self.peer_is_open) = (true, true);
    }

    /// The count to send.
    #[inline]
    pub fn due(&self) -> Option<u32> {
        self.due
    }

    pub fn note_sent(&mut self) {
        (self.due, self.last_sent) = (None, Some(Instant::now()));
    }

    /// Whether an error of the provider can have cost no more than a handshake packet.
    pub fn excuses_error(&mut self) -> bool {
        self.errors = self.errors.saturating_add(1);
        !self.is_open && self.errors <= ERRORS_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Delivers one packet, or loses it.
    fn pass(from: &mut Handshake, to: Option<&mut Handshake>) {
        let count = from.due().unwrap();
        from.note_sent();
        to.into_iter().for_each(|to| to.hear(count));
    }

    #[test]
    fn a_lost_packet_restarts_the_handshake_and_both_ends_open_only_at_the_end() {
        let (mut a, mut b) = (Handshake::default(), Handshake::default());
        assert!(!a.admits());
        pass(&mut a, Some(&mut b));
        pass(&mut b, None);
        assert!(a.excuses_error());
        std::thread::sleep(2 * RETRY_AFTER);
        for _ in 0..LAST.div_ceil(2) {
            assert!(!a.admits() && !b.is_open);
            pass(&mut a, Some(&mut b));
            pass(&mut b, Some(&mut a));
        }
        assert!(a.admits() && b.admits() && a.due().is_none() && !a.excuses_error());
    }

    #[test]
    fn a_peer_that_is_a_minute_behind_gets_few_packets_and_its_stale_ones_no_answer() {
        let (mut handshake, start, mut sent) = (Handshake::default(), Instant::now(), 0);
        for now in (0..60_000).map(|milliseconds| start + Duration::from_millis(milliseconds)) {
            handshake.start_if_lost(now);
            if handshake.due.take().is_some() {
                (handshake.last_sent, sent) = (Some(now), sent + 1);
            }
        }
        assert!((10..30).contains(&sent), "{sent}");
        handshake.hear_packet();
        handshake.hear(0);
        assert_eq!(handshake.due(), None);
    }
}
