//! The launcher's side of the allgathers that ranks do during init. A rank's contribution is its
//! *record*, and each call of init is an *attempt*.
//!
//! A rank's n-th init meets the n-th of every other rank, so one that is already in its next init
//! does not disturb those that are still in the last.

use std::collections::BTreeMap;

use crate::Rank;
use crate::bootstrap::frame::{Blob, LENGTH_MAX};
use crate::bootstrap::protocol::ToRank;

/// An answer for the ranks that wait in one attempt.
pub type Answer = (u32, ToRank);

pub struct Allgather {
    participants: Vec<Participant>,
    /// The round that each attempt is in, if a rank has given a record for it.
    rounds: BTreeMap<u32, Round>,
    /// Why attempts have failed, for ranks that come to them late.
    failures: BTreeMap<u32, String>,
}

#[derive(Clone, Default)]
struct Participant {
    attempt: u32,
    connected: bool,
    /// How it ended: "exited with status 3".
    ending: Option<String>,
}

struct Round {
    records: Vec<Option<Blob>>,
    missing: usize,
    bytes: usize,
}

impl Allgather {
    pub fn new(size: usize) -> Self {
        let participants = vec![Participant::default(); size];
        Self { participants, rounds: BTreeMap::new(), failures: BTreeMap::new() }
    }

    pub fn joined(&mut self, rank: Rank, attempt: u32) {
        let participant = &mut self.participants[usize::from(rank)];
        (participant.attempt, participant.connected) = (attempt, true);
    }

    pub fn record(&mut self, rank: Rank, record: Blob) -> Option<Answer> {
        let (rank, size) = (usize::from(rank), self.participants.len());
        let attempt = self.participants[rank].attempt;
        if let Some(reason) = self.failures.get(&attempt) {
            return Some((attempt, ToRank::Failed { reason: reason.clone() }));
        }
        let is_new = !self.rounds.contains_key(&attempt);
        let empty = || Round { records: vec![None; size], missing: size, bytes: 0 };
        let round = self.rounds.entry(attempt).or_insert_with(empty);
        // Each record's length travels with it, and a few bytes with them all.
        round.bytes += record.0.len() + size_of::<u32>();
        if round.bytes > LENGTH_MAX - 64 {
            let reason = format!("the ranks' start-up data is over {} MiB", LENGTH_MAX >> 20);
            return Some(self.fail(attempt, reason));
        }
        round.missing -= usize::from(round.records[rank].replace(record).is_none());
        if round.missing == 0 {
            let records = self.rounds.remove(&attempt)?.records.into_iter().flatten().collect();
            return Some((attempt, ToRank::Records { records }));
        }
        is_new.then(|| (0..size).find_map(|other| self.fail_without(other, attempt)))?
    }

    /// The rank has closed its connection or, with an `ending`, will never open another.
    pub fn gone(&mut self, rank: Rank, ending: Option<String>) -> Vec<Answer> {
        let participant = &mut self.participants[usize::from(rank)];
        participant.connected = false;
        participant.ending = ending.or(participant.ending.take());
        let attempts: Vec<u32> = self.rounds.keys().copied().collect();
        attempts.into_iter().filter_map(|attempt| self.fail_without(rank.into(), attempt)).collect()
    }

    /// Fails a round if it lacks a record that this rank can no longer give.
    fn fail_without(&mut self, rank: usize, attempt: u32) -> Option<Answer> {
        if self.rounds.get(&attempt)?.records[rank].is_some() {
            return None;
        }
        let participant = &self.participants[rank];
        let when = if participant.attempt < attempt { "before" } else { "during" };
        let has_left = participant.attempt > attempt
            || (participant.attempt == attempt && !participant.connected);
        let how = participant.ending.as_deref().or(has_left.then_some("went away"))?;
        Some(self.fail(attempt, format!("rank {rank} {how} {when} gaspi_proc_init")))
    }

    fn fail(&mut self, attempt: u32, reason: String) -> Answer {
        self.rounds.remove(&attempt);
        self.failures.insert(attempt, reason.clone());
        (attempt, ToRank::Failed { reason })
    }

    /// The ranks whose records this one waits for, if it waits.
    pub fn awaited_by(&self, rank: Rank) -> Option<impl Iterator<Item = Rank>> {
        let participant = &self.participants[usize::from(rank)];
        let records =
            &self.rounds.get(&participant.attempt).filter(|_| participant.connected)?.records;
        records[usize::from(rank)].as_ref()?;
        Some((0..records.len() as Rank).filter(|other| records[usize::from(*other)].is_none()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(byte: u8) -> Blob {
        Blob(vec![byte])
    }

    fn failure(attempt: u32, reason: &str) -> Answer {
        (attempt, ToRank::Failed { reason: reason.into() })
    }

    #[test]
    fn a_record_counts_after_its_rank_has_gone() {
        let mut allgather = Allgather::new(2);
        allgather.joined(1, 1);
        assert_eq!(allgather.record(1, record(1)), None);
        assert_eq!(allgather.gone(1, None), []);
        allgather.joined(0, 1);
        let records = vec![record(0), record(1)];
        assert_eq!(allgather.record(0, record(0)), Some((1, ToRank::Records { records })));
        let expected = failure(1, "rank 1 went away during gaspi_proc_init");
        assert_eq!(allgather.record(0, record(0)), Some(expected));
    }

    #[test]
    fn a_late_rank_hears_the_first_cause() {
        let mut allgather = Allgather::new(3);
        let expected = || failure(1, "rank 2 exited before gaspi_proc_init");
        allgather.joined(0, 1);
        assert_eq!(allgather.record(0, record(0)), None);
        assert_eq!(allgather.gone(2, Some("exited".into())), [expected()]);
        allgather.gone(0, Some("exited".into()));
        allgather.joined(1, 1);
        assert_eq!(allgather.record(1, record(1)), Some(expected()));
    }

    #[test]
    fn a_second_init_waits_for_ranks_that_are_still_in_the_first() {
        let mut allgather = Allgather::new(2);
        allgather.joined(0, 1);
        allgather.joined(1, 1);
        allgather.gone(0, None);
        allgather.joined(0, 2);
        assert_eq!(allgather.record(0, record(0)), None);
        assert_eq!(allgather.gone(1, None), []);
        assert_eq!(allgather.awaited_by(0).unwrap().collect::<Vec<_>>(), [1]);
        allgather.joined(1, 2);
        assert!(matches!(allgather.record(1, record(1)), Some((2, ToRank::Records { .. }))));
    }
}
