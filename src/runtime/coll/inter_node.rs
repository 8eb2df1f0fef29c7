//! The steps of a round whose group spans nodes. None of them waits.

use std::sync::Arc;

use super::accumulator::{Callback, CollOp, Operand};
use super::partials::Entry;
use super::recovery::{self, Recovery, absence_error};
use super::round::Round;
use crate::runtime::am::message::{Absence, ActiveMessage, Span};
use crate::runtime::am::send::am_send;
use crate::runtime::context::Context;
use crate::sync::event_count::EventCount;
use crate::transport::ofi::Mark;
use crate::transport::shm::node::WaitChannel;
use crate::{Error, Result};

#[derive(Default)]
pub enum Stage {
    /// This rank's writes to the members have to arrive before it contributes.
    Flushing(Mark),
    /// It waits for the members of its node.
    Gathering,
    /// A leader has sent its part of this step, and waits for the other part.
    Exchanging(usize),
    /// Any other member waits for its leader to publish the result.
    AwaitingLeader,
    /// The sum is the result.
    #[default]
    Done,
}

impl Stage {
    pub fn begin(round: &Round) -> Self {
        Self::Flushing(round.context.transport.fabric().mark_writes_to(&round.topology.members))
    }

    /// What is woken when this stage can go on.
    pub fn event<'a>(&self, context: &'a Context, round: &Round) -> &'a EventCount {
        match self {
            Self::Flushing(_) => context.transport.event(WaitChannel::Progress),
            Self::Exchanging(_) => context.transport.event(WaitChannel::Collective),
            _ => round.shm.event(&context.transport.node),
        }
    }

    /// Does what can be done now, and says whether the result is there.
    pub fn advance(
        &mut self,
        round: &mut Round,
        op: CollOp,
        mut callback: Option<&mut Callback<'_>>,
    ) -> Result<bool> {
        loop {
            let next = match self {
                Self::Done => return Ok(true),
                Self::Flushing(mark) => {
                    let fabric = round.context.transport.fabric();
                    let has_flushed = fabric.reached_at(mark, &round.topology.members);
                    has_flushed.then(|| contribute(round)).transpose()?
                }
                Self::Gathering => gather(round, op, callback.as_deref_mut())?,
                Self::Exchanging(step) => exchange(round, *step, op, callback.as_deref_mut())?,
                Self::AwaitingLeader => match round.shm.result(round.number)? {
                    Some(result) => {
                        round.sum.start(Operand::decode(result));
                        Some(complete(round)?)
                    }
                    None => None,
                },
            };
            let Some(next) = next else { return Ok(false) };
            *self = next;
        }
    }

    /// The first step whose receivers have not had this leader's part.
    fn unsent_step(&self) -> usize {
        if let Self::Exchanging(step) = self { step + 1 } else { 0 }
    }

    /// Called now and then while the round waits. It may bring the round to `Done`, or give the
    /// reason why it never will be.
    pub fn recover(
        &mut self,
        round: &mut Round,
        recovery: &mut Recovery,
        (op, mut callback): (CollOp, Option<&mut Callback<'_>>),
        deletion_counts: bool,
    ) -> Result<Option<Error>> {
        let topology = Arc::clone(&round.topology);
        let mut absent = round.absent();
        absent.retain(|(absence, _)| deletion_counts || !absence.deleted);
        let step = if let Self::Exchanging(step) = self { topology.steps.get(*step) } else { None };
        let has_result = |entry: &Entry| entry.partial(topology.everyone()).is_some();
        let has_result = round.partials.inspect(round.id(), has_result) == Some(true);
        if (has_result || !absent.is_empty()) && !matches!(self, Self::Flushing(_)) {
            if recovery::assemble(round, topology.everyone(), op, callback.as_deref_mut())? {
                return self.skip_to_result(round).map(|()| None);
            }
            if let Some(step) = step {
                recovery::assemble(round, step.other, op, callback.as_deref_mut())?;
            }
            if self.advance(round, op, callback)? {
                return Ok(None);
            }
        }
        let awaited = step.map_or(topology.local_members()[0], |step| step.sender);
        let reported = round.partials.inspect(round.id(), |entry| entry.absence).flatten();
        let lost = match round.lost_on_node(deletion_counts).or(reported) {
            None => recovery.query(round, &absent, awaited)?,
            lost => lost,
        };
        if let Some(absence) = lost.filter(|_| !recovery.has_reported_failure) {
            recovery.has_reported_failure = true;
            self.report_failure(round, absence);
        }
        let error = lost.and_then(|absence| absence_error(round, absence));
        Ok(error.or_else(|| recovery.check_deaths(round, &absent)))
    }

    /// Ends the round with a result that did not come by the ordinary steps.
    fn skip_to_result(&mut self, round: &mut Round) -> Result<()> {
        let (id, everyone) = (round.id(), round.topology.everyone());
        let result = round.partials.inspect(id, |entry| entry.partial(everyone).cloned());
        let result = result.flatten().expect("just assembled");
        // These leaders wait for the steps that this node now skips.
        for receiver in round.topology.receivers(self.unsent_step()) {
            round.partials.send_partial(receiver, id, everyone, &result);
        }
        round.sum.start(Operand::decode(&result));
        *self = complete(round)?;
        Ok(())
    }

    /// Passes a failure on to those who wait for this rank, who pass it on in turn.
    fn report_failure(&self, round: &Round, absence: Absence) {
        let (topology, message) =
            (&round.topology, ActiveMessage::Failed { round: round.id(), absence });
        round.partials.on_failed(round.id(), absence);
        if topology.is_leader() {
            let local = topology.local_members()[1..].iter().copied();
            for rank in topology.receivers(self.unsent_step()).chain(local) {
                round.partials.send(rank, &message);
            }
        }
    }
}

fn contribute(round: &mut Round) -> Result<Stage> {
    let (id, topology, partials) =
        (round.id(), Arc::clone(&round.topology), Arc::clone(&round.partials));
    let own = (topology.position - topology.local.start) as usize;
    partials.contribute(id, &topology, round.contribution(own)?);
    round.shm.publish(round.number);
    round.shm.wake_background_leader();
    Ok(Stage::Gathering)
}

fn gather(
    round: &mut Round,
    op: CollOp,
    callback: Option<&mut Callback<'_>>,
) -> Result<Option<Stage>> {
    if !round.node_has_arrived() {
        return Ok(None);
    }
    round.shm.event(&round.context.transport.node).wake();
    if !round.topology.is_leader() {
        return Ok(Some(Stage::AwaitingLeader));
    }
    round.add_up_node(op, callback)?;
    start_step(round, 0).map(Some)
}

/// Sends the sum, which is this leader's part of `step`, or completes the round after the last step.
fn start_step(round: &mut Round, step: usize) -> Result<Stage> {
    let id = round.id();
    let Some(plan) = round.topology.steps.get(step) else { return complete(round) };
    let own = round.sum.get().encode();
    for receiver in &plan.receivers {
        am_send(
            &round.context,
            *receiver,
            &ActiveMessage::Partial { round: id, span: plan.own },
            &own,
        )?;
    }
    round.partials.record(id, plan.own, &own);
    Ok(Stage::Exchanging(step))
}

fn exchange(
    round: &mut Round,
    step: usize,
    op: CollOp,
    callback: Option<&mut Callback<'_>>,
) -> Result<Option<Stage>> {
    let plan = &round.topology.steps[step];
    let both = |entry: &Entry| {
        let get = |span: Span| entry.partial(span).cloned();
        get(plan.other).and_then(|other| Some((get(plan.own)?, other)))
    };
    let Some((own, other)) = round.partials.inspect(round.id(), both).flatten() else {
        return Ok(None);
    };
    let (left, right) = if plan.own.start < plan.other.start { (own, other) } else { (other, own) };
    round.sum.start(Operand::decode(&left));
    round.sum.add(op, callback, Operand::decode(&right))?;
    start_step(round, step + 1).map(Some)
}

/// Makes the sum, which is the round's result, known to those who may need it.
fn complete(round: &mut Round) -> Result<Stage> {
    let result = round.sum.get().encode();
    if round.topology.is_leader() && round.shm.size() > 1 {
        round.shm.publish_result(round.number, &result)?;
        round.shm.event(&round.context.transport.node).wake();
    }
    round.partials.complete(round.id(), round.topology.everyone(), &result);
    Ok(Stage::Done)
}
