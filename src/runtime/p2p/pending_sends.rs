//! What a sender remembers of its sends to one receiver, within fixed limits.

use std::collections::{BTreeMap, BTreeSet};

/// The most messages, and about the most bytes, that wait at the receiver.
const UNACKED_MAX: usize = 1024;
const UNACKED_BYTES_MAX: u64 = 4 << 20;
/// The most sends that have timed out and may still be repeated.
pub const TIMED_OUT_MAX: usize = 16384;
/// Timeouts between two searches for sends whose segment has been deleted.
const SWEEP_INTERVAL: usize = 1024;

/// The arguments by which a call is recognised as the repeat of one that timed out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SendKey {
    pub segment: u8,
    pub generation: u64,
    pub offset: u64,
    pub size: u64,
    /// `None` for a passive message.
    pub tag: Option<u64>,
}

/// Sends are numbered in the order in which they start.
#[derive(Default)]
pub struct PendingSends {
    last_id: u64,
    /// By id, the bytes that the receiver holds for each message that it has not acknowledged.
    unacked: BTreeMap<u64, u64>,
    unacked_bytes: u64,
    /// The sends whose call has timed out. One that has been received stays until the call is
    /// repeated, which would otherwise send the message again.
    timed_out: BTreeMap<u64, SendKey>,
    timed_out_by_key: BTreeSet<(SendKey, u64)>,
    timeouts: usize,
}

impl PendingSends {
    /// The id of a new message of which the receiver will hold `bytes`, or `None` while it holds
    /// too much.
    pub fn start(&mut self, bytes: u64) -> Option<u64> {
        (self.unacked.len() < UNACKED_MAX && self.unacked_bytes < UNACKED_BYTES_MAX).then(|| {
            self.last_id += 1;
            self.unacked.insert(self.last_id, bytes);
            self.unacked_bytes += bytes;
            self.last_id
        })
    }

    /// The oldest send with these arguments that has timed out.
    pub fn timed_out(&self, key: SendKey) -> Option<u64> {
        self.timed_out_by_key.range((key, 0)..=(key, u64::MAX)).next().map(|(_, id)| *id)
    }

    /// Hands that send to the call that repeats it.
    pub fn resume(&mut self, key: SendKey) -> Option<u64> {
        self.timed_out(key).inspect(|id| _ = self.forget(*id))
    }

    pub fn timed_out_count(&self) -> usize {
        self.timed_out.len()
    }

    pub fn is_acked(&self, id: u64) -> bool {
        !self.unacked.contains_key(&id)
    }

    /// Stops counting a message against the receiver's limits.
    pub fn release(&mut self, id: u64) {
        self.unacked_bytes -= self.unacked.remove(&id).unwrap_or(0);
    }

    /// Keeps a send for its repeat. True if, to make room, the oldest one that has been received
    /// was forgotten although it `can_be_repeated`.
    pub fn suspend(
        &mut self,
        key: SendKey,
        id: u64,
        can_be_repeated: impl Fn(&SendKey) -> bool,
    ) -> bool {
        self.timed_out.insert(id, key);
        self.timed_out_by_key.insert((key, id));
        self.timeouts += 1;
        if self.timeouts.is_multiple_of(SWEEP_INTERVAL) {
            self.forget_where(|key| !can_be_repeated(key));
        }
        if self.timed_out.len() <= TIMED_OUT_MAX {
            return false;
        }
        let oldest = self.timed_out.keys().copied().find(|id| self.is_acked(*id));
        oldest.and_then(|id| self.forget(id)).is_some_and(|key| can_be_repeated(&key))
    }

    /// Forgets the matching sends that have timed out, and gives their ids.
    pub fn forget_where(&mut self, matches: impl Fn(&SendKey) -> bool) -> Vec<u64> {
        let matching = self.timed_out.iter().filter(|(_, key)| matches(key));
        let ids: Vec<_> = matching.map(|(id, _)| *id).collect();
        for id in &ids {
            self.forget(*id);
        }
        ids
    }

    fn forget(&mut self, id: u64) -> Option<SendKey> {
        let key = self.timed_out.remove(&id)?;
        self.timed_out_by_key.remove(&(key, id));
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(tag: usize) -> SendKey {
        SendKey { segment: 0, generation: 1, offset: 0, size: 8192, tag: Some(tag as u64) }
    }

    #[test]
    fn only_received_sends_are_forgotten_and_the_oldest_first() {
        let mut sends = PendingSends::default();
        for tag in 0..TIMED_OUT_MAX + 10 {
            let id = sends.start(0).unwrap();
            assert_eq!(sends.suspend(key(tag), id, |_| true), tag >= TIMED_OUT_MAX);
            if tag > 0 {
                sends.release(id);
            }
        }
        assert_eq!(sends.timed_out_count(), TIMED_OUT_MAX);
        assert_eq!([0, 10, 11].map(|tag| sends.resume(key(tag))), [Some(1), None, Some(12)]);
    }
}
