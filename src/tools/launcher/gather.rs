//! The launcher's side of the allgathers in which ranks meet.
//!
//! A rank's n-th init meets the n-th of every other rank, so one that is already in its next init
//! does not disturb those that are still in the last.

use std::collections::BTreeMap;

use crate::Rank;
use crate::bootstrap::frame::{Blob, LENGTH_MAX};
use crate::bootstrap::protocol::ToRank;

/// An answer for the ranks that wait in one attempt.
pub type Answer = (u32, ToRank);

pub struct Gather {
    members: Vec<Member>,
    /// The round that each attempt is in, if a rank has given a card for it.
    rounds: BTreeMap<u32, Round>,
    /// Why attempts have failed, for ranks that come to them late.
    failures: BTreeMap<u32, String>,
}

#[derive(Clone, Default)]
struct Member {
    attempt: u32,
    connected: bool,
    /// How it ended: "exited with status 3".
    ending: Option<String>,
}

struct Round {
    cards: Vec<Option<Blob>>,
    missing: usize,
    bytes: usize,
}

impl Gather {
    pub fn new(size: usize) -> Self {
        let members = vec![Member::default(); size];
        Self { members, rounds: BTreeMap::new(), failures: BTreeMap::new() }
    }

    pub fn joined(&mut self, rank: Rank, attempt: u32) {
        let member = &mut self.members[usize::from(rank)];
        (member.attempt, member.connected) = (attempt, true);
    }

    pub fn card(&mut self, rank: Rank, card: Blob) -> Option<Answer> {
        let (rank, size) = (usize::from(rank), self.members.len());
        let attempt = self.members[rank].attempt;
        if let Some(reason) = self.failures.get(&attempt) {
            return Some((attempt, ToRank::Failed { reason: reason.clone() }));
        }
        let is_new = !self.rounds.contains_key(&attempt);
        let empty = || Round { cards: vec![None; size], missing: size, bytes: 0 };
        let round = self.rounds.entry(attempt).or_insert_with(empty);
        // Each card's length travels with it, and a few bytes with them all.
        round.bytes += card.0.len() + size_of::<u32>();
        if round.bytes > LENGTH_MAX - 64 {
            let reason = format!("the ranks' start-up data is over {} MiB", LENGTH_MAX >> 20);
            return Some(self.fail(attempt, reason));
        }
        round.missing -= usize::from(round.cards[rank].replace(card).is_none());
        if round.missing == 0 {
            let cards = self.rounds.remove(&attempt)?.cards.into_iter().flatten().collect();
            return Some((attempt, ToRank::Records { records: cards }));
        }
        is_new.then(|| (0..size).find_map(|other| self.fail_without(other, attempt)))?
    }

    /// The rank has closed its connection or, with an `ending`, will never open another.
    pub fn gone(&mut self, rank: Rank, ending: Option<String>) -> Vec<Answer> {
        let member = &mut self.members[usize::from(rank)];
        member.connected = false;
        member.ending = ending.or(member.ending.take());
        let attempts: Vec<u32> = self.rounds.keys().copied().collect();
        attempts.into_iter().filter_map(|attempt| self.fail_without(rank.into(), attempt)).collect()
    }

    /// Fails a round if it lacks a card that this rank can no longer give.
    fn fail_without(&mut self, rank: usize, attempt: u32) -> Option<Answer> {
        if self.rounds.get(&attempt)?.cards[rank].is_some() {
            return None;
        }
        let member = &self.members[rank];
        let when = if member.attempt < attempt { "before" } else { "during" };
        let has_left = member.attempt > attempt || (member.attempt == attempt && !member.connected);
        let how = member.ending.as_deref().or(has_left.then_some("went away"))?;
        Some(self.fail(attempt, format!("rank {rank} {how} {when} gaspi_proc_init")))
    }

    fn fail(&mut self, attempt: u32, reason: String) -> Answer {
        self.rounds.remove(&attempt);
        self.failures.insert(attempt, reason.clone());
        (attempt, ToRank::Failed { reason })
    }

    /// The ranks whose cards this one waits for, if it waits.
    pub fn awaited_by(&self, rank: Rank) -> Option<impl Iterator<Item = Rank>> {
        let member = &self.members[usize::from(rank)];
        let cards = &self.rounds.get(&member.attempt).filter(|_| member.connected)?.cards;
        cards[usize::from(rank)].as_ref()?;
        Some((0..cards.len() as Rank).filter(|other| cards[usize::from(*other)].is_none()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(byte: u8) -> Blob {
        Blob(vec![byte])
    }

    fn failure(attempt: u32, reason: &str) -> Answer {
        (attempt, ToRank::Failed { reason: reason.into() })
    }

    #[test]
    fn a_card_counts_after_its_rank_has_gone() {
        let mut gather = Gather::new(2);
        gather.joined(1, 1);
        assert_eq!(gather.card(1, card(1)), None);
        assert_eq!(gather.gone(1, None), []);
        gather.joined(0, 1);
        let cards = vec![card(0), card(1)];
        assert_eq!(gather.card(0, card(0)), Some((1, ToRank::Records { records: cards })));
        let expected = failure(1, "rank 1 went away during gaspi_proc_init");
        assert_eq!(gather.card(0, card(0)), Some(expected));
    }

    #[test]
    fn a_late_rank_hears_the_first_cause() {
        let mut gather = Gather::new(3);
        let expected = || failure(1, "rank 2 exited before gaspi_proc_init");
        gather.joined(0, 1);
        assert_eq!(gather.card(0, card(0)), None);
        assert_eq!(gather.gone(2, Some("exited".into())), [expected()]);
        gather.gone(0, Some("exited".into()));
        gather.joined(1, 1);
        assert_eq!(gather.card(1, card(1)), Some(expected()));
    }

    #[test]
    fn a_second_init_waits_for_ranks_that_are_still_in_the_first() {
        let mut gather = Gather::new(2);
        gather.joined(0, 1);
        gather.joined(1, 1);
        gather.gone(0, None);
        gather.joined(0, 2);
        assert_eq!(gather.card(0, card(0)), None);
        assert_eq!(gather.gone(1, None), []);
        assert_eq!(gather.awaited_by(0).unwrap().collect::<Vec<_>>(), [1]);
        gather.joined(1, 2);
        assert!(matches!(gather.card(1, card(1)), Some((2, ToRank::Records { .. }))));
    }
}
