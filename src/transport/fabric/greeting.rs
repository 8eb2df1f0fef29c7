//! The exchange that opens a link, before any packet that must not be lost.
//!
//! When two ranks connect to each other at once, libfabric's TCP providers keep one connection and
//! close the other. The request for the closed one may still lie unread at its target, which later
//! takes it for a reconnection and drops the good one, with what was on it. Reading that request
//! takes two rounds of progress. So the ranks first pass a counter back and forth, which takes each
//! of them several rounds, and start again if it gets lost.

use std::time::{Duration, Instant};

/// The count of the last greeting. Whoever hears this or the one before may send.
const LAST: u32 = 9;
/// After this much silence the greeting counts as lost.
const PATIENCE: Duration = Duration::from_millis(30);
/// Errors that a replaced connection explains.
const ERRORS_MAX: u8 = 8;

#[derive(Default)]
pub struct Greeting {
    is_open: bool,
    due: Option<u32>,
    last_sent: Option<Instant>,
    errors: u8,
}

impl Greeting {
    /// Whether packets may leave. If not, it sees to it that greetings are under way.
    #[inline]
    pub fn admits(&mut self) -> bool {
        if !self.is_open && self.last_sent.is_none_or(|sent| sent.elapsed() > PATIENCE) {
            self.due.get_or_insert(0);
        }
        self.is_open
    }

    pub fn hear(&mut self, count: u32) {
        self.is_open |= count >= LAST - 1;
        if count < LAST {
            self.due = self.due.max(Some(count + 1));
        }
    }

    /// Any other packet shows that the peer has seen the exchange through.
    #[inline]
    pub fn hear_packet(&mut self) {
        self.is_open = true;
    }

    /// The count to send.
    #[inline]
    pub fn due(&self) -> Option<u32> {
        self.due
    }

    pub fn note_sent(&mut self) {
        (self.due, self.last_sent) = (None, Some(Instant::now()));
    }

    /// Whether an error of the provider can have cost no more than a greeting.
    pub fn excuses_error(&mut self) -> bool {
        self.errors = self.errors.saturating_add(1);
        !self.is_open && self.errors <= ERRORS_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Delivers one greeting, or loses it.
    fn pass(from: &mut Greeting, to: Option<&mut Greeting>) {
        let count = from.due().unwrap();
        from.note_sent();
        to.into_iter().for_each(|to| to.hear(count));
    }

    #[test]
    fn a_lost_greeting_starts_again_and_both_ends_open_only_at_the_end() {
        let (mut a, mut b) = (Greeting::default(), Greeting::default());
        assert!(!a.admits());
        pass(&mut a, Some(&mut b));
        pass(&mut b, None);
        assert!(a.excuses_error());
        std::thread::sleep(2 * PATIENCE);
        for _ in 0..LAST.div_ceil(2) {
            assert!(!a.admits() && !b.is_open);
            pass(&mut a, Some(&mut b));
            pass(&mut b, Some(&mut a));
        }
        assert!(a.admits() && b.admits() && a.due().is_none() && !a.excuses_error());
    }
}
