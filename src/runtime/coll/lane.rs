//! The rounds of one kind of collective on one group, as steps that never wait.

use std::sync::Arc;

use super::Collectives;
use super::recovery::Recovery;
use super::rule::{Callback, Rule, Sum};
use super::team::Team;
use super::turn::LaneId;
use crate::error::ensure;
use crate::memory::copy::copy;
use crate::memory::reduce_op::Combine;
use crate::runtime::am::message::{ActiveMessage, Round, Span};
use crate::runtime::am::send::am_send;
use crate::sync::event_count::EventCount;
use crate::transport::ofi::Mark;
use crate::transport::shm::coll_buffers::Desk;
use crate::transport::shm::node::WaitChannel;
use crate::{Rank, Result};

/// What a round is for.
#[derive(Clone, Copy)]
pub struct Call {
    pub name: &'static str,
    pub rule: Rule,
    /// Lets the caller tell whether an unfinished round is the one that it means.
    pub subject: u64,
}

pub(super) enum Stage {
    /// This rank's writes to other nodes have to arrive before it contributes.
    Flushing(Mark),
    /// The members of this node before the given one have arrived.
    Gathering(usize),
    /// A leader has sent its part of the given step.
    Exchanging(usize),
    /// For the leader's word.
    Listening,
    /// The sum is the result.
    Done,
}

pub struct Lane {
    pub(super) team: Arc<Team>,
    pub(super) desk: Desk,
    id: LaneId,
    /// The latest round that this rank has begun.
    pub(super) number: u64,
    /// Its call, until the program has had the result.
    pub(super) call: Option<Call>,
    pub(super) stage: Stage,
    pub(super) sum: Sum,
    /// How many of this node's contributions the sum holds, for a callback that has timed out.
    pub(super) added: usize,
    pub(super) recovery: Option<Box<Recovery>>,
    pub(super) bulk: Option<super::large::Progress>,
}

impl Lane {
    pub fn new(team: &Arc<Team>, id: LaneId) -> Box<Self> {
        Box::new(Self {
            team: Arc::clone(team),
            desk: Desk::new(&team.table, id as usize),
            id,
            number: 0,
            call: None,
            stage: Stage::Done,
            sum: Sum::default(),
            added: 0,
            recovery: None,
            bulk: None,
        })
    }

    pub fn team(&self) -> &Arc<Team> {
        &self.team
    }

    pub(super) fn round(&self) -> Round {
        Round { key: self.team.key, lane: self.id as u8, number: self.number }
    }

    /// Starts the round whose contribution has been staged.
    #[inline(always)]
    pub(super) fn begin(&mut self, coll: &Collectives, call: Call) {
        coll.context.transport.node_rma.flush();
        (self.number, self.added) = (self.number + 1, 0);
        if self.team.spans_nodes() {
            self.recovery = None;
            self.stage =
                Stage::Flushing(coll.context.transport.fabric().mark_writes_to(&self.team.members));
        } else {
            self.desk.publish(self.number);
            self.stage = Stage::Gathering(0);
        }
        self.call = Some(call);
    }

    pub(super) fn id(&self) -> LaneId {
        self.id
    }

    /// The program has had the result.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        if !matches!(self.call.take(), Some(Call { rule: Rule::Keep, .. })) {
            self.desk.finish(self.number);
        }
    }

    /// What rings when the present stage can go on.
    #[inline]
    pub(super) fn event<'a>(&self, coll: &'a Collectives) -> &'a EventCount {
        match self.stage {
            Stage::Flushing(_) => coll.context.transport.event(WaitChannel::Progress),
            Stage::Exchanging(_) => coll.context.transport.event(WaitChannel::Collective),
            _ => self.desk.event(&coll.context.transport.node),
        }
    }

    /// Moves `Gathering` on, and says whether all of this node's members have arrived.
    #[inline(always)]
    pub(super) fn has_gathered(&mut self) -> bool {
        let Stage::Gathering(next) = &mut self.stage else { return false };
        while *next < self.desk.size() && self.desk.has_arrived(*next, self.number) {
            *next += 1;
        }
        *next == self.desk.size()
    }

    /// Combines the contributions of this node's members, who have all arrived.
    #[inline]
    pub(super) fn add_up_node(
        &mut self,
        rule: Rule,
        mut callback: Option<&mut Callback<'_>>,
    ) -> Result<()> {
        let Self { desk, sum, number, added, .. } = self;
        if let Rule::Meet | Rule::Keep = rule {
            sum.start(&[]);
            return Ok(());
        }
        if *added == 0 {
            desk.read(0, *number, |bytes| sum.start(bytes))?;
            *added = 1;
        }
        while *added < desk.size() {
            desk.read(*added, *number, |bytes| sum.add(rule, callback.as_deref_mut(), bytes))??;
            *added += 1;
        }
        Ok(())
    }

    /// Ends a round of `Rule::Keep` by combining the contributions, unless their lengths differ.
    ///
    /// # Safety
    /// `out` must be writable for `length` bytes.
    #[inline(always)]
    pub(super) unsafe fn add_up_into(
        &mut self,
        how: Combine,
        out: *mut u8,
        length: usize,
    ) -> Result<()> {
        let Self { desk, number, .. } = self;
        let mut locate = |member| {
            let (start, other) = desk.locate(member, *number)?;
            ensure!(
                other == length,
                General,
                "one member contributed {length} bytes and another {other}"
            );
            Ok(start)
        };
        let mut add_up = |members: usize| {
            // Nothing is written before all have been checked.
            (2..members).try_for_each(|member| locate(member).map(drop))?;
            let mut left = locate(0)?;
            if members == 1 {
                // SAFETY: the caller vouches for `out`, and the desk for the contribution.
                unsafe { copy(left, out, length) };
            }
            for member in 1..members {
                // SAFETY: as above.
                unsafe { how.run(out, left, locate(member)?, length) };
                left = out;
            }
            Ok(())
        };
        let outcome = add_up(self.team.members.len());
        desk.finish(*number);
        outcome
    }

    /// Does what can be done now, and says whether the result is there.
    pub(super) fn advance(
        &mut self,
        coll: &Collectives,
        rule: Rule,
        mut callback: Option<&mut Callback<'_>>,
    ) -> Result<bool> {
        loop {
            let next = match &mut self.stage {
                Stage::Done => return Ok(true),
                Stage::Flushing(mark) => {
                    match coll.context.transport.fabric().reached_at(mark, &self.team.members) {
                        true => Some(self.contribute(coll)?),
                        false => None,
                    }
                }
                Stage::Gathering(_) => self.gather(coll, rule, callback.as_deref_mut())?,
                &mut Stage::Exchanging(step) => {
                    self.exchange(coll, step, rule, callback.as_deref_mut())?
                }
                Stage::Listening => {
                    let Self { desk, sum, number, .. } = self;
                    let heard = desk.announcement(*number, |bytes| sum.start(bytes))?;
                    heard.map(|()| self.conclude(coll)).transpose()?
                }
            };
            let Some(next) = next else { return Ok(false) };
            self.stage = next;
        }
    }

    fn contribute(&mut self, coll: &Collectives) -> Result<Stage> {
        let (round, team) = (self.round(), &self.team);
        let own = (team.position - team.local.start) as usize;
        self.desk.read(own, self.number, |bytes| coll.ledger.contribute(round, team, bytes))?;
        self.desk.publish(self.number);
        Ok(Stage::Gathering(0))
    }

    fn gather(
        &mut self,
        coll: &Collectives,
        rule: Rule,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Option<Stage>> {
        if !self.has_gathered() {
            return Ok(None);
        }
        self.desk.event(&coll.context.transport.node).wake();
        if !self.team.is_leader() && self.team.spans_nodes() {
            return Ok(Some(Stage::Listening));
        }
        self.add_up_node(rule, callback)?;
        if !self.team.spans_nodes() {
            return Ok(Some(Stage::Done));
        }
        self.start_step(coll, 0).map(Some)
    }

    /// Sends the sum, which is this leader's part of `step`, or concludes after the last.
    fn start_step(&mut self, coll: &Collectives, step: usize) -> Result<Stage> {
        let round = self.round();
        let Some(plan) = self.team.steps.get(step) else { return self.conclude(coll) };
        for receiver in &plan.receivers {
            am_send(
                &coll.context,
                *receiver,
                &ActiveMessage::Piece { round, span: plan.own },
                self.sum.bytes(),
            )?;
        }
        coll.ledger.record(round, plan.own, self.sum.bytes());
        Ok(Stage::Exchanging(step))
    }

    fn exchange(
        &mut self,
        coll: &Collectives,
        step: usize,
        rule: Rule,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Option<Stage>> {
        let (round, plan) = (self.round(), &self.team.steps[step]);
        let piece = |span: Span| coll.ledger.piece(round, span);
        let Some((other, own)) =
            piece(plan.other).and_then(|other| Some((other, piece(plan.own)?)))
        else {
            return Ok(None);
        };
        let (left, right) =
            if plan.own.start < plan.other.start { (own, other) } else { (other, own) };
        self.sum.start(&left);
        self.sum.add(rule, callback, &right)?;
        self.start_step(coll, step + 1).map(Some)
    }

    /// Makes the sum, which is the result of a round between nodes, known to those who may need it.
    pub(super) fn conclude(&mut self, coll: &Collectives) -> Result<Stage> {
        if self.team.is_leader() && self.desk.size() > 1 {
            self.desk.announce(self.number, self.sum.bytes())?;
            self.desk.event(&coll.context.transport.node).wake();
        }
        let (round, span) = (self.round(), self.team.everyone());
        if coll.ledger.conclude(round, span, self.sum.bytes()) && self.team.is_leader() {
            // Others miss that member's steps, and this rank may have left by the time they ask.
            coll.tell_team(&self.team, &ActiveMessage::Piece { round, span }, self.sum.bytes());
        }
        Ok(Stage::Done)
    }

    /// The members of this node that have not arrived, with their numbers at the desk.
    pub(super) fn missing(&self) -> impl Iterator<Item = (usize, Rank)> {
        let neighbours = self.team.neighbours().iter().copied().enumerate();
        neighbours.filter(|(member, _)| !self.desk.has_arrived(*member, self.number))
    }

    /// What the round waits for.
    pub(super) fn describe(&self) -> String {
        let listed = |ranks: &mut dyn Iterator<Item = Rank>| {
            let mut names: Vec<_> = ranks.take(17).map(|rank| rank.to_string()).collect();
            if let Some(last) = names.get_mut(16) {
                *last = "...".into();
            }
            match &names[..] {
                [one] => format!("rank {one} has not arrived"),
                _ => format!("ranks {} have not arrived", names.join(", ")),
            }
        };
        match self.stage {
            Stage::Flushing(_) => "earlier writes to other nodes are under way".into(),
            Stage::Gathering(_) => listed(&mut self.missing().map(|(_, rank)| rank)),
            Stage::Exchanging(step) => {
                let plan = &self.team.steps[step];
                let ranks = &self.team.order[plan.other.start as usize..plan.other.end as usize];
                let who = listed(&mut ranks.iter().copied());
                let some = if ranks.len() > 1 { "some of " } else { "" };
                format!("{some}{who} (no word from rank {})", plan.sender)
            }
            Stage::Listening | Stage::Done => {
                format!(
                    "this node has arrived; rank {} waits for the others",
                    self.team.neighbours()[0]
                )
            }
        }
    }
}

impl Collectives {
    /// Ends a lane, and gives its desk, which other members may still read.
    pub(in crate::runtime) fn close_lane(&self, lane: Box<Lane>) -> Desk {
        lane.team.table.close();
        if lane.team.spans_nodes() {
            self.ledger.close(lane.round());
            self.streams.forget(Round { number: u64::MAX, ..lane.round() });
        }
        lane.desk
    }
}
