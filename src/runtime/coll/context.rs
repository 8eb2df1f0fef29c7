//! The state of one kind of collective on one group. Nothing here waits.

use std::sync::Arc;

use super::accumulator::{Callback, CollOp, Operand};
use super::inter_node::Stage;
use super::recovery::{Recovery, absence_error};
use super::round::Round;
use super::signature::Signature;
use super::topology::{CollKind, GroupTopology};
use super::tree::{FLAT_MAX, Slots, Tree};
use crate::memory::copy::copy;
use crate::memory::reduce_op::Combine;
use crate::runtime::am::message::RoundId;
use crate::transport::shm::coll_buffers::ShmColl;
use crate::transport::shm::coll_slot::{INLINE, SlotRole, Value};
use crate::{Error, ErrorKind, Rank, Result};

/// What a round is for.
#[derive(Clone, Copy)]
pub struct Call {
    pub signature: Signature,
    pub op: CollOp,
    /// Anything that the caller has to remember across a timeout.
    pub note: u64,
}

impl Call {
    #[inline(always)]
    pub fn new(signature: Signature, op: CollOp) -> Self {
        Self { signature, op, note: 0 }
    }
}

/// How far an unfinished collective of several rounds has come.
#[derive(Default)]
pub struct Progress {
    pub signature: Signature,
    /// The rounds that it has completed.
    pub rounds: usize,
    /// Between nodes, the next chunk to send and to receive.
    pub sent: usize,
    pub received: usize,
    /// Whether the members' sizes differ, and how, if this member knows.
    pub sizes_differ: bool,
    pub difference: Option<Error>,
    /// The largest block of any member, once that is known.
    pub largest: usize,
    pub lending: Lending,
    /// Whether this member has failed to read a lent block, and has yet to tell the others.
    pub read_failed: bool,
}

/// Whether the other members of the node read this one's blocks straight from its buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Lending {
    #[default]
    Untried,
    Lent,
    /// Some member could not, so nobody lends.
    Refused,
}

pub struct CollContext {
    pub round: Round,
    /// The latest round's call, until the program has had the result.
    pub call: Option<Call>,
    pub stage: Stage,
    pub progress: Option<Progress>,
    tree: Option<Tree>,
    recovery: Option<Box<Recovery>>,
}

struct RoundSlots<'a>(&'a mut ShmColl, u64);

impl Slots for RoundSlots<'_> {
    fn load(&mut self, member: usize, role: SlotRole) -> Option<Value> {
        self.0.load(member, role, self.1)
    }

    fn publish(&mut self, role: SlotRole, value: &Value) {
        self.0.store(role, self.1, value);
    }
}

impl CollContext {
    pub fn new(round: Round) -> Box<Self> {
        Box::new(Self {
            round,
            call: None,
            stage: Stage::Done,
            progress: None,
            tree: None,
            recovery: None,
        })
    }

    #[inline(always)]
    pub fn topology(&self) -> &Arc<GroupTopology> {
        &self.round.topology
    }

    /// Starts the round whose contribution has been staged.
    #[inline(always)]
    pub fn begin(&mut self, call: Call) {
        self.round.context.transport.node_rma.flush();
        self.round.next();
        self.call = Some(call);
        if self.recovery.is_some() {
            self.recovery = None;
        }
        if self.topology().spans_nodes() {
            self.stage = Stage::begin(&self.round);
        } else {
            self.round.shm.publish(self.round.number);
        }
    }

    /// Whether a barrier or a reduction of `size` bytes should go through the tree.
    #[inline(always)]
    pub fn suits_tree(&self, size: usize) -> bool {
        self.round.shm.size() > FLAT_MAX && size <= INLINE && !self.topology().spans_nodes()
    }

    /// Has the round that has just begun go through the tree.
    #[cold]
    pub fn use_tree(&mut self, how: Option<Combine>) {
        let (me, round) = (self.round.topology.position as usize, &mut self.round);
        let own = round.shm.load(me, SlotRole::Contribution, round.number).expect("just published");
        self.tree = Some(Tree::new(me, round.shm.size(), how, own));
    }

    /// For a group on one node: whether all have arrived. `patient` leaves that to the tree, if any.
    #[inline(always)]
    pub fn poll_node(&mut self, patient: bool) -> bool {
        if self.tree.is_some() { self.poll_tree(patient) } else { self.round.node_has_arrived() }
    }

    /// Leaves the result in the sum, and the signatures too if they differ.
    #[inline(never)]
    fn poll_tree(&mut self, patient: bool) -> bool {
        let Self { round, tree: Some(tree), .. } = self else { return false };
        let mut result = tree.advance(&mut RoundSlots(&mut round.shm, round.number));
        if result.is_none() {
            // A sleeper passes nothing on, and the last member to arrive has to wake it.
            let may_be_stalled =
                !patient || round.shm.event(&round.context.transport.node).has_sleeper();
            if !(may_be_stalled && round.node_has_arrived()) {
                return false;
            }
            result = tree.finish_without_help(&mut RoundSlots(&mut round.shm, round.number));
        }
        match result {
            Some(value) => round.sum.start(Operand::new(
                round.context.identity.rank,
                Signature(value.signature),
                value.bytes(),
            )),
            // The members disagree, which reading their contributions will show.
            None => self.tree = None,
        }
        true
    }

    /// The program has had the result. After `InPlace` it still has to read the contributions.
    #[inline(always)]
    pub fn finish(&mut self) {
        if !matches!(self.call.take(), Some(Call { op: CollOp::InPlace, .. })) {
            self.release();
        }
    }

    /// Says that this rank has read all that it needs of the round.
    #[inline(always)]
    pub fn release(&mut self) {
        if self.tree.is_some() {
            self.tree = None;
        }
        self.round.shm.finish(self.round.number);
    }

    /// Ends an `InPlace` round by combining the contributions, unless the members disagree.
    ///
    /// # Safety
    /// `out` must be writable for `length` bytes, which is the length of this rank's contribution.
    #[inline(always)]
    pub unsafe fn reduce_into(
        &mut self,
        signature: Signature,
        how: Combine,
        out: *mut u8,
        length: usize,
    ) -> Result<()> {
        let Round { shm, number, sum, .. } = &mut self.round;
        let (members, mut odd_member) = (shm.size(), None);
        let mut locate = |member| {
            let (other, bytes) = shm.read(member, *number)?;
            if other != signature.0 || bytes.len() != length {
                odd_member = Some(member);
                return Err(ErrorKind::General.into());
            }
            Ok::<_, Error>(bytes.as_ptr())
        };
        let mut add_up = || {
            if self.tree.is_some() {
                // SAFETY: the caller vouches for `out`, and the members agree on the length.
                unsafe { copy(sum.get().bytes.as_ptr(), out, length) };
                return Ok(());
            }
            // Nothing is written before all have been checked.
            (2..members).try_for_each(|member| locate(member).map(drop))?;
            let mut left = locate(0)?;
            if members == 1 {
                // SAFETY: the caller vouches for `out`, and `locate` has checked the length.
                unsafe { copy(left, out, length) };
            }
            for member in 1..members {
                // SAFETY: as above. Contributions stay in place until the round is released.
                unsafe { how.run(out, left, locate(member)?, length) };
                left = out;
            }
            Ok(())
        };
        let outcome = add_up().map_err(|error| {
            odd_member.map_or(error, |member| self.round.mismatch(signature, member))
        });
        self.release();
        outcome
    }

    /// Whether any member has gone, or is known to have deleted the group.
    pub fn has_lost_a_member(&self) -> bool {
        !self.round.absent().is_empty()
    }

    /// Why a round on one node cannot complete, if it cannot.
    #[cold]
    pub fn obstacle_on_node(&mut self, deletion_counts: bool) -> Option<Error> {
        let round = &self.round;
        match round.lost_on_node(deletion_counts) {
            Some(absence) => absence_error(round, absence),
            None => self.recovery.get_or_insert_default().check_deaths(round, &round.absent()),
        }
    }

    /// The same between nodes, where looking into it may also complete the round.
    #[cold]
    pub fn recover(
        &mut self,
        op: CollOp,
        callback: Option<&mut Callback<'_>>,
        deletion_counts: bool,
    ) -> Result<Option<Error>> {
        let recovery = self.recovery.get_or_insert_default();
        self.stage.recover(&mut self.round, recovery, (op, callback), deletion_counts)
    }

    /// What the round waits for.
    #[cold]
    pub fn describe(&self) -> String {
        let (round, topology) = (&self.round, self.topology());
        match self.stage {
            Stage::Flushing(_) => "earlier writes to other nodes are under way".into(),
            Stage::Exchanging(step) => {
                let plan = &topology.steps[step];
                let ranks = topology.ranks_in(plan.other);
                let some = if ranks.len() > 1 { "some of " } else { "" };
                format!(
                    "{some}{} (no word from rank {})",
                    not_arrived(ranks.iter().copied()),
                    plan.sender
                )
            }
            Stage::AwaitingLeader => {
                format!(
                    "this node has arrived; rank {} waits for the others",
                    topology.local_members()[0]
                )
            }
            Stage::Gathering | Stage::Done => {
                not_arrived(round.missing_on_node().map(|(_, rank)| rank))
            }
        }
    }

    /// A member that this round waits for, and that is in another kind of collective on the group.
    #[cold]
    pub fn member_elsewhere(&self) -> Option<String> {
        let (round, topology) = (&self.round, self.topology());
        let mut others = CollKind::ALL.into_iter().filter(|kind| *kind != round.kind);
        others.find_map(|kind| {
            // A member that has begun a round which this rank has not is waiting in it.
            let number = topology.shm.rounds_begun(kind as usize) + 1;
            let on_node = round.missing_on_node().find_map(|(index, rank)| {
                Some((rank, Signature(topology.shm.signature_of(index, kind as usize, number)?)))
            });
            let (rank, signature) = on_node.or_else(|| {
                let id = RoundId { key: topology.key, kind: kind as u8, number };
                let (span, signature) = round.partials.begun_elsewhere(id)?;
                Some((*topology.order.get(span.start as usize)?, signature))
            })?;
            Some(format!("rank {rank} is in {signature} on the same group"))
        })
    }
}

fn not_arrived(ranks: impl Iterator<Item = Rank>) -> String {
    const NAMED_MAX: usize = 16;
    let mut names: Vec<_> = ranks.take(NAMED_MAX + 1).map(|rank| rank.to_string()).collect();
    if let Some(last) = names.get_mut(NAMED_MAX) {
        *last = "...".into();
    }
    match &names[..] {
        [one] => format!("rank {one} has not arrived"),
        _ => format!("ranks {} have not arrived", names.join(", ")),
    }
}
