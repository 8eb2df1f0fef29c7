//! What this rank has computed or received in rounds between nodes, and the messages about that.
//!
//! It is kept apart from a group's own state: a partial result may arrive before the group exists
//! here, and another member may ask for one while a thread uses the group or after its deletion.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::accumulator::Operand;
use super::signature::Signature;
use super::topology::GroupTopology;
use crate::Rank;
use crate::runtime::am::message::{Absence, ActiveMessage, Query, RoundId, Span};
use crate::runtime::am::send::am_send_or_log;
use crate::runtime::context::Context;
use crate::sync::lock;
use crate::transport::shm::coll_buffers;
use crate::transport::shm::node::WaitChannel;

/// So many deleted groups keep their last rounds, for members that ask late.
const DELETED_KEPT: usize = 64;

/// One round.
#[derive(Clone, Default)]
pub struct Entry {
    /// Encoded operands, each the combination of the members in its span.
    pub partials: Vec<(Span, Arc<[u8]>)>,
    /// A member that has gone without contributing.
    pub absence: Option<Absence>,
    /// Set once this rank has contributed, until the round has ended here.
    unfinished: Option<Arc<GroupTopology>>,
    is_complete: bool,
    /// Leaders that wait for a step which a member has abandoned. They get the result from here.
    orphans: Vec<Rank>,
}

impl Entry {
    pub fn partial(&self, span: Span) -> Option<&Arc<[u8]>> {
        self.partials.iter().find(|(known, _)| *known == span).map(|(_, bytes)| bytes)
    }

    pub fn covers(&self, position: u32) -> bool {
        self.partials.iter().any(|(span, _)| (span.start..span.end).contains(&position))
    }

    fn record(&mut self, span: Span, encoded: &[u8]) {
        if !self.is_complete && self.partial(span).is_none() {
            self.partials.push((span, encoded.into()));
        }
    }
}

#[derive(Default)]
struct State {
    rounds: BTreeMap<RoundId, Entry>,
    /// By the key of each group that exists here, the members that are known to have deleted it.
    deleters: HashMap<u64, Vec<Rank>>,
    /// The last round of each kind in recently deleted groups.
    deleted: VecDeque<RoundId>,
}

impl State {
    fn remove_before(&mut self, round: RoundId) {
        let first = RoundId { number: 0, ..round };
        while let Some((&old, _)) = self.rounds.range(first..round).next() {
            self.rounds.remove(&old);
        }
    }
}

pub struct PartialResults {
    context: Arc<Context>,
    /// Nothing is sent under this lock, since the handlers of active messages take it.
    state: Mutex<State>,
    /// Whether arrivals must wake the service thread, because a round has no thread waiting in it.
    /// It orders nothing: a missed wake-up costs one tick.
    pub in_background: AtomicBool,
}

impl PartialResults {
    pub fn new(context: &Arc<Context>) -> Self {
        let (state, in_background) = Default::default();
        Self { context: Arc::clone(context), state, in_background }
    }

    fn change<T>(&self, round: RoundId, change: impl FnOnce(&mut Entry) -> T) -> T {
        change(lock(&self.state).rounds.entry(round).or_default())
    }

    pub fn inspect<T>(&self, round: RoundId, inspect: impl FnOnce(&Entry) -> T) -> Option<T> {
        lock(&self.state).rounds.get(&round).map(inspect)
    }

    pub fn record(&self, round: RoundId, span: Span, encoded: &[u8]) {
        self.change(round, |entry| entry.record(span, encoded));
    }

    pub fn contribute(&self, round: RoundId, topology: &Arc<GroupTopology>, own: Operand<'_>) {
        self.change(round, |entry| {
            entry.record(Span::one(topology.position), &own.encode());
            entry.unfinished = Some(Arc::clone(topology));
        });
    }

    /// Keeps only the result. Everyone has contributed to this round, so nobody needs an older one.
    pub fn complete(&self, round: RoundId, everyone: Span, result: &[u8]) {
        let mut state = lock(&self.state);
        state.remove_before(round);
        let partials = vec![(everyone, result.into())];
        let old =
            state.rounds.insert(round, Entry { partials, is_complete: true, ..Entry::default() });
        drop(state);
        for orphan in old.map(|entry| entry.orphans).unwrap_or_default() {
            self.send_partial(orphan, round, everyone, result);
        }
    }

    pub fn send(&self, to: Rank, message: &ActiveMessage) {
        am_send_or_log(&self.context, to, message, &[]);
    }

    pub fn send_partial(&self, to: Rank, round: RoundId, span: Span, encoded: &[u8]) {
        am_send_or_log(&self.context, to, &ActiveMessage::Partial { round, span }, encoded);
    }

    fn send_all(&self, to: Rank, round: RoundId, entry: &Entry) {
        entry.partials.iter().for_each(|(span, bytes)| self.send_partial(to, round, *span, bytes));
    }

    /// For a rank that will take no further step in the unfinished rounds of one group, or of all:
    /// hands what it has to the leaders that wait for its node. True if anything was sent.
    pub fn forward_unfinished(&self, key: Option<u64>) -> bool {
        let mut state = lock(&self.state);
        let chosen = state.rounds.iter_mut().filter(|(id, _)| key.is_none_or(|key| key == id.key));
        let unfinished: Vec<_> = chosen
            .filter_map(|(round, entry)| Some((*round, entry.unfinished.take()?, entry.clone())))
            .collect();
        drop(state);
        for (round, topology, entry) in &unfinished {
            let mut orphans: Vec<_> = topology.receivers(0).collect();
            orphans.extend(topology.local_members());
            for receiver in topology.receivers(0) {
                self.send_all(receiver, *round, entry);
                self.send(
                    receiver,
                    &ActiveMessage::Abandoned { round: *round, orphans: orphans.clone() },
                );
            }
        }
        !unfinished.is_empty()
    }

    pub fn open_group(&self, key: u64) {
        lock(&self.state).deleters.insert(key, Vec::new());
    }

    /// `last` is the deleted group's last round of one kind.
    pub fn close_group(&self, last: RoundId) {
        let mut state = lock(&self.state);
        state.deleters.remove(&last.key);
        if let Some(entry) = state.rounds.get_mut(&last) {
            entry.unfinished = None;
        }
        state.deleted.push_back(last);
        if state.deleted.len() > DELETED_KEPT {
            let oldest = state.deleted.pop_front().expect("not empty");
            state.remove_before(RoundId { number: u64::MAX, ..oldest });
        }
    }

    pub fn has_group(&self, key: u64) -> bool {
        lock(&self.state).deleters.contains_key(&key)
    }

    /// The members of other nodes that are known to have deleted a group.
    pub fn deleters(&self, key: u64) -> Vec<Rank> {
        lock(&self.state).deleters.get(&key).cloned().unwrap_or_default()
    }

    /// The call that a member of another node has begun as round `round`, and that member's span.
    pub fn begun_elsewhere(&self, round: RoundId) -> Option<(Span, Signature)> {
        let first = |entry: &Entry| {
            entry
                .partials
                .first()
                .map(|(span, bytes)| (*span, Operand::decode(bytes).callers[0].signature))
        };
        self.inspect(round, first)?
    }

    fn wake(&self) {
        self.context.transport.event(WaitChannel::Collective).wake();
        self.wake_background();
    }

    /// To be called after a fence.
    #[inline]
    pub fn wake_background(&self) {
        if self.in_background.load(Relaxed) {
            self.context.transport.event(WaitChannel::Service).wake_after_fence();
        }
    }

    pub fn on_partial(&self, round: RoundId, span: Span, encoded: &[u8]) {
        self.record(round, span, encoded);
        self.wake();
    }

    pub fn on_abandoned(&self, round: RoundId, orphans: Vec<Rank>) {
        let complete = self.change(round, |entry| {
            entry.orphans.extend(&orphans);
            entry.is_complete.then(|| entry.clone())
        });
        if let Some(entry) = complete {
            orphans.into_iter().for_each(|orphan| self.send_all(orphan, round, &entry));
        }
    }

    pub fn on_failed(&self, round: RoundId, absence: Absence) {
        self.change(round, |entry| entry.absence = Some(absence));
        self.wake();
    }

    pub fn on_deleted(&self, key: u64, rank: Rank) {
        let mut state = lock(&self.state);
        if let Some(deleters) = state.deleters.get_mut(&key).filter(|known| !known.contains(&rank))
        {
            deleters.push(rank);
        }
    }

    /// Answers a member that asks about one who has gone, whether or not this rank has reached the
    /// round or still has the group.
    pub fn on_query(&self, asker: Rank, round: RoundId, query: Query) {
        let Query { absence, position, leader, decides } = query;
        let transport = &self.context.transport;
        // Read first: whatever those ranks sent before they went is then among the partial results.
        let deleters = self.deleters(round.key);
        let is_gone = |rank| !transport.is_present(rank) || deleters.contains(&rank);
        let local_rank = transport.map.local_rank(absence.rank);
        let has_all_it_sent = is_gone(absence.rank) && (local_rank.is_some() || is_gone(leader));

        let mut entry = self.inspect(round, Entry::clone).unwrap_or_default();
        let left_behind = local_rank.and_then(|local_rank| {
            coll_buffers::contribution(
                &transport.node,
                local_rank,
                round.key,
                round.kind.into(),
                round.number,
            )
        });
        if let Some((signature, bytes)) = left_behind {
            entry.record(
                Span::one(position),
                &Operand::new(absence.rank, Signature(signature), &bytes).encode(),
            );
        }
        self.send_all(asker, round, &entry);
        let is_lost = decides && has_all_it_sent && !entry.covers(position);
        if let Some(absence) = entry.absence.or(is_lost.then_some(absence)) {
            self.send(asker, &ActiveMessage::Failed { round, absence });
        }
    }
}
