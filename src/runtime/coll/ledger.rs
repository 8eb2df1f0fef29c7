//! The partial results that this rank has made or received in rounds between nodes.
//!
//! They are kept apart from the lanes: they may arrive before the group exists here, and other
//! members may ask for them while a thread holds the lane or after the group is deleted.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::team::Team;
use super::turn::LaneId;
use crate::Rank;
use crate::runtime::am::message::{Round, Span};
use crate::sync::lock;

/// Closed lanes whose last rounds are kept for members that ask late.
const CLOSED_KEPT: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Entry {
    pub pieces: Vec<(Span, Arc<[u8]>)>,
    /// Set while this rank has contributed and others may still depend on its steps.
    pub owed_to: Option<Arc<Team>>,
    /// Some member will not play its further part.
    pub abandoned: bool,
    /// By member, who it knew to be gone when it last sent all its pieces.
    pub testimonies: HashMap<Rank, Vec<Rank>>,
}

impl Entry {
    pub fn piece(&self, span: Span) -> Option<Arc<[u8]>> {
        self.pieces.iter().find(|(known, _)| *known == span).map(|(_, bytes)| Arc::clone(bytes))
    }

    fn record(&mut self, span: Span, bytes: &[u8]) {
        if self.pieces.iter().all(|(known, _)| *known != span) {
            self.pieces.push((span, bytes.into()));
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Nothing is sent under this lock, since messages' handlers take it.
    entries: Mutex<BTreeMap<Round, Entry>>,
    closed: Mutex<VecDeque<Round>>,
    /// The lanes that the service thread moves on. It holds this lock while it does.
    pub(super) unattended: Mutex<Vec<(u8, LaneId)>>,
}

/// Removes the lane's rounds before `round`.
fn remove_before(entries: &mut BTreeMap<Round, Entry>, round: Round) {
    while let Some((&old, _)) = entries.range(Round { number: 0, ..round }..round).next() {
        entries.remove(&old);
    }
}

impl Ledger {
    pub(super) fn change<T>(&self, round: Round, change: impl FnOnce(&mut Entry) -> T) -> T {
        change(lock(&self.entries).entry(round).or_default())
    }

    pub(super) fn poll<T>(&self, round: Round, poll: impl FnOnce(&Entry) -> T) -> Option<T> {
        lock(&self.entries).get(&round).map(poll)
    }

    pub(super) fn record(&self, round: Round, span: Span, bytes: &[u8]) {
        self.change(round, |entry| entry.record(span, bytes));
    }

    pub(super) fn piece(&self, round: Round, span: Span) -> Option<Arc<[u8]>> {
        self.poll(round, |entry| entry.piece(span))?
    }

    pub(super) fn contribute(&self, round: Round, team: &Arc<Team>, bytes: &[u8]) {
        self.change(round, |entry| {
            entry.record(Span::one(team.position), bytes);
            entry.owed_to = Some(Arc::clone(team));
        });
    }

    /// Keeps only the result. Everyone has contributed to this round, so nobody needs an older one.
    /// True if a member had abandoned the round.
    pub(super) fn conclude(&self, round: Round, everyone: Span, result: &[u8]) -> bool {
        let mut entries = lock(&self.entries);
        remove_before(&mut entries, round);
        entries
            .insert(round, Entry { pieces: vec![(everyone, result.into())], ..Entry::default() })
            .is_some_and(|entry| entry.abandoned)
    }

    /// Takes the rounds whose steps this rank still owes, of one group or of all.
    pub(super) fn take_debts(&self, key: Option<u64>) -> Vec<(Round, Arc<Team>, Entry)> {
        let mut entries = lock(&self.entries);
        let chosen = entries.iter_mut().filter(|(round, _)| key.is_none_or(|key| key == round.key));
        chosen
            .filter_map(|(round, entry)| Some((*round, entry.owed_to.take()?, entry.clone())))
            .collect()
    }

    pub(super) fn close(&self, last: Round) {
        let mut closed = lock(&self.closed);
        let mut entries = lock(&self.entries);
        if let Some(entry) = entries.get_mut(&last) {
            entry.owed_to = None;
        }
        closed.push_back(last);
        if closed.len() > CLOSED_KEPT {
            let oldest = closed.pop_front().expect("not empty");
            remove_before(&mut entries, Round { number: u64::MAX, ..oldest });
        }
    }
}
