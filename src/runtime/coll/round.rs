//! What the steps of one round work on.

use std::sync::Arc;

use super::accumulator::{Accumulator, Callback, CollOp, Operand};
use super::partials::PartialResults;
use super::signature::{Caller, Signature};
use super::topology::{CollKind, GroupTopology};
use crate::peer_state::PeerState;
use crate::runtime::am::message::{Absence, RoundId};
use crate::runtime::context::Context;
use crate::transport::shm::coll_buffers::ShmColl;
use crate::{Error, Rank, Result};

/// The latest round of one kind on one group. Rounds count from 1.
pub struct Round {
    pub context: Arc<Context>,
    pub partials: Arc<PartialResults>,
    pub topology: Arc<GroupTopology>,
    pub kind: CollKind,
    pub shm: ShmColl,
    pub number: u64,
    pub sum: Accumulator,
    /// The members of this node before this index have arrived.
    arrived: usize,
    /// How many of their contributions the sum holds. A callback that times out resumes there.
    added: usize,
}

impl Round {
    pub fn new(
        context: &Arc<Context>,
        partials: &Arc<PartialResults>,
        topology: &Arc<GroupTopology>,
        kind: CollKind,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            partials: Arc::clone(partials),
            topology: Arc::clone(topology),
            kind,
            shm: ShmColl::new(&topology.shm, kind as usize),
            number: 0,
            sum: Accumulator::new(context.identity.rank),
            arrived: 0,
            added: 0,
        }
    }

    pub fn id(&self) -> RoundId {
        RoundId { key: self.topology.key, kind: self.kind as u8, number: self.number }
    }

    #[inline(always)]
    pub fn next(&mut self) {
        (self.number, self.arrived, self.added) = (self.number + 1, 0, 0);
    }

    #[inline(always)]
    pub fn node_has_arrived(&mut self) -> bool {
        while self.arrived < self.shm.size() && self.shm.has_arrived(self.arrived, self.number) {
            self.arrived += 1;
        }
        self.arrived == self.shm.size()
    }

    /// The contribution of a member of this node that has arrived, or this rank's staged one.
    pub fn contribution(&mut self, index: usize) -> Result<Operand<'_>> {
        let (signature, bytes) = self.shm.read(index, self.number)?;
        Ok(Operand::new(self.topology.local_members()[index], Signature(signature), bytes))
    }

    /// Combines the contributions of this node's members, who have all arrived.
    pub fn add_up_node(
        &mut self,
        op: CollOp,
        mut callback: Option<&mut Callback<'_>>,
    ) -> Result<()> {
        while self.added < self.shm.size() {
            let (signature, bytes) = self.shm.read(self.added, self.number)?;
            let operand = Operand::new(
                self.topology.local_members()[self.added],
                Signature(signature),
                bytes,
            );
            match self.added {
                0 => self.sum.start(operand),
                _ => self.sum.add(op, callback.as_deref_mut(), operand)?,
            }
            self.added += 1;
        }
        Ok(())
    }

    /// The error for a member of this node whose signature differs from this rank's.
    #[cold]
    pub fn mismatch(&self, own: Signature, index: usize) -> Error {
        let signature = Signature(self.shm.signature(index, self.number));
        let other = Caller { rank: self.topology.local_members()[index], signature };
        Caller { rank: self.context.identity.rank, signature: own }.mismatch(other)
    }

    /// Says that the sum has been used for something else, so that `add_up_node` starts again.
    pub fn restart_sum(&mut self) {
        self.added = 0;
    }

    /// The members of this node that have not arrived, with their indices.
    pub fn missing_on_node(&self) -> impl Iterator<Item = (usize, Rank)> {
        let local = self.topology.local_members().iter().copied().enumerate();
        local.filter(|(index, _)| !self.shm.has_arrived(*index, self.number))
    }

    /// A member of this node that can no longer contribute. Deaths come first.
    pub fn lost_on_node(&self, deletion_counts: bool) -> Option<Absence> {
        let lost = self.missing_on_node().filter_map(|(index, rank)| {
            let deleted = self.context.transport.is_present(rank);
            let is_gone = !deleted || deletion_counts && self.topology.shm.has_closed(index);
            // It may have contributed just before it went.
            (is_gone && !self.shm.has_arrived(index, self.number))
                .then_some(Absence { rank, deleted })
        });
        lost.min_by_key(|absence| !self.is_dead(absence.rank))
    }

    /// The members that have gone or are known to have deleted the group, with their positions.
    pub fn absent(&self) -> Vec<(Absence, u32)> {
        let topology = &self.topology;
        let deleters = self.partials.deleters(topology.key);
        let local = topology.local.start..topology.local.end;
        let absent = topology.order.iter().zip(0..).filter_map(|(&rank, position)| {
            let deleted = self.context.transport.is_present(rank);
            let has_closed = local.contains(&position)
                && topology.shm.has_closed((position - local.start) as usize);
            (!deleted || has_closed || deleters.contains(&rank))
                .then_some((Absence { rank, deleted }, position))
        });
        let mut absent: Vec<_> = absent.collect();
        absent.sort_by_cached_key(|(absence, _)| !self.is_dead(absence.rank));
        absent
    }

    pub fn is_dead(&self, rank: Rank) -> bool {
        self.context.transport.peer_state(rank) == PeerState::Dead
    }
}
