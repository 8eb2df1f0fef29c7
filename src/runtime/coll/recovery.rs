//! Finishing a round although members have gone, or finding that it cannot be finished.
//!
//! A member that has gone may have contributed, yet no longer passes partial results on. A rank that
//! waits therefore asks the few leaders that the absent member's node sends to. They answer with
//! what they have, or say that its contribution never came. Nobody asks all members, so a failure
//! causes a number of messages that is nearly linear in the ranks.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::accumulator::{Callback, CollOp, Operand};
use super::partials::Entry;
use super::round::Round;
use super::topology::halves;
use crate::error::error;
use crate::peer_state::PeerState;
use crate::runtime::am::message::{Absence, ActiveMessage, Query, Span};
use crate::{Error, Rank, Result, settings};

/// How long a round may stay incomplete after a member's death is known. A survivor that has left to
/// regroup will never arrive, even if the dead member had contributed.
const AFTER_DEATH: Duration = Duration::from_secs(2);
/// The pauses between queries grow from the first to the second. The first also gives the ordinary
/// steps time to finish.
const QUERY_PAUSE_MIN: Duration = Duration::from_millis(20);
const QUERY_PAUSE_MAX: Duration = Duration::from_millis(500);
/// The most absent members that a rank asks about at a time.
const QUERIED_MAX: usize = 4;

/// One round's knowledge of absent members.
#[derive(Default)]
pub struct Recovery {
    first_absence: Option<Instant>,
    first_death: Option<Instant>,
    next_query: Option<Instant>,
    pub has_reported_failure: bool,
}

/// The error for a member that has gone without contributing. `None` until this rank has heard of
/// its end too, since the state vector must show a death by the time that a call reports it.
pub fn absence_error(round: &Round, Absence { rank, deleted }: Absence) -> Option<Error> {
    let state = round.context.transport.peer_state(rank);
    Some(match state {
        PeerState::Dead => {
            error!(General, "rank {rank} died without taking part").with_peer(rank, state)
        }
        PeerState::Left => {
            error!(General, "rank {rank} left the job without taking part").with_peer(rank, state)
        }
        PeerState::Present if deleted => {
            error!(General, "rank {rank} deleted the group without taking part")
        }
        PeerState::Present => return None,
    })
}

impl Recovery {
    /// Fails a round that is still incomplete [`AFTER_DEATH`] after a death. Deaths come first in
    /// `absent`.
    pub fn check_deaths(&mut self, round: &Round, absent: &[(Absence, u32)]) -> Option<Error> {
        let rank =
            absent.first().map(|(absence, _)| absence.rank).filter(|rank| round.is_dead(*rank))?;
        (self.first_death.get_or_insert_with(Instant::now).elapsed() >= AFTER_DEATH).then(|| {
            error!(General, "rank {rank} died, and the others have not all arrived")
                .with_peer(rank, PeerState::Dead)
        })
    }

    /// Asks about absent members, if it is time to. `awaited` is the rank that this one waits for.
    /// Gives a member that nobody has answered for within the link timeout.
    pub fn query(
        &mut self,
        round: &Round,
        absent: &[(Absence, u32)],
        awaited: Rank,
    ) -> Result<Option<Absence>> {
        let entry = round.partials.inspect(round.id(), Entry::clone).unwrap_or_default();
        let mut needed: Vec<_> = absent
            .iter()
            .filter(|(absence, position)| absence.rank == awaited || !entry.covers(*position))
            .collect();
        if needed.is_empty() {
            return Ok(None);
        }
        let now = Instant::now();
        let waited = now - *self.first_absence.get_or_insert(now);
        if now >= *self.next_query.get_or_insert(now + QUERY_PAUSE_MIN) {
            self.next_query = Some(now + (waited / 2).clamp(QUERY_PAUSE_MIN, QUERY_PAUSE_MAX));
            needed.sort_by_key(|(absence, _)| absence.rank != awaited);
            for (absence, position) in needed.iter().take(QUERIED_MAX) {
                ask(round, *absence, *position, absence.rank == awaited);
            }
        }
        let unknown = needed.iter().find(|(_, position)| !entry.covers(*position));
        let patience = settings::LINK_TIMEOUT.get()?;
        Ok(unknown.filter(|_| waited > patience).map(|(absence, _)| *absence))
    }
}

/// Sends a query about one absent member to those who would have its contribution.
fn ask(round: &Round, absence: Absence, position: u32, is_awaited: bool) {
    let topology = &round.topology;
    let node = topology.node_at(position);
    let (leader, steps) = (topology.leader_of(node), topology.steps_of(node));
    let receivers: Vec<_> = steps.iter().flat_map(|step| step.receivers.iter().copied()).collect();
    // Without their leader, the members of a node each have to be asked for their own part.
    let on_its_node = match is_awaited {
        true => topology.ranks_in(topology.span(&(node..node + 1))),
        false => &[leader],
    };
    for &witness in on_its_node.iter().chain(&receivers) {
        // A rank that leaves hands its part to all receivers. One that dies may have reached only
        // the first.
        let decides = on_its_node.contains(&witness)
            || witness == receivers[0]
            || !round.is_dead(absence.rank);
        if witness != absence.rank && round.context.transport.is_present(witness) {
            let query = Query { absence, position, leader, decides };
            round.partials.send(witness, &ActiveMessage::Query { round: round.id(), query });
        }
    }
}

/// Combines the partial results that are here into the one for `span`, which is made of whole nodes.
/// It is recorded, and the result says whether there were enough.
pub fn assemble(
    round: &mut Round,
    span: Span,
    op: CollOp,
    mut callback: Option<&mut Callback<'_>>,
) -> Result<bool> {
    let (id, local) = (round.id(), round.topology.local);
    let partials = std::sync::Arc::clone(&round.partials);
    for index in 0..round.shm.size() {
        if round.shm.has_arrived(index, round.number) {
            let span = Span::one(local.start + index as u32);
            partials.record(id, span, &round.contribution(index)?.encode());
        }
    }
    let entry = partials.inspect(id, Entry::clone).unwrap_or_default();
    if !(span.start..span.end).all(|position| entry.covers(position)) {
        return Ok(false);
    }
    let nodes = round.topology.node_at(span.start)..round.topology.node_at(span.end - 1) + 1;
    round.restart_sum();
    let combined = combine(round, &entry, nodes, op, &mut callback)?;
    Ok(combined.inspect(|encoded| partials.record(id, span, encoded)).is_some())
}

/// The combination over `nodes`, in the order of the ordinary steps. `None` if the entry has some of
/// them only as part of a wider span.
fn combine(
    round: &mut Round,
    entry: &Entry,
    nodes: Range<usize>,
    op: CollOp,
    callback: &mut Option<&mut Callback<'_>>,
) -> Result<Option<Vec<u8>>> {
    let span = round.topology.span(&nodes);
    let known = |span| entry.partial(span).map(|bytes| bytes.to_vec());
    if let Some(partial) = known(span) {
        return Ok(Some(partial));
    }
    let parts: Option<Vec<_>> = if nodes.len() == 1 {
        (span.start..span.end).map(|position| known(Span::one(position))).collect()
    } else {
        let (left, right) = halves(&nodes);
        let left = combine(round, entry, left, op, callback)?;
        [left, combine(round, entry, right, op, callback)?].into_iter().collect()
    };
    let Some(parts) = parts else { return Ok(None) };
    round.sum.start(Operand::decode(&parts[0]));
    for part in &parts[1..] {
        round.sum.add(op, callback.as_deref_mut(), Operand::decode(part))?;
    }
    Ok(Some(round.sum.get().encode()))
}
