//! Waiting for a round to complete, and giving up on it.

use std::sync::atomic::Ordering::Relaxed;

use super::Collectives;
use super::lane::{Call, Lane, Stage};
use super::rule::Callback;
use super::turn::Turn;
use crate::error::error;
use crate::runtime::wait;
use crate::runtime::wait::SpinBudget;
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::{Error, ErrorKind, Result, Timeout};

impl Turn<'_> {
    /// As `complete`, for a round that combines nothing. It is fast when the others come at once.
    #[inline(always)]
    pub(super) fn meet(&mut self, deadline: &Deadline) -> Result<()> {
        let (coll, lane) = (self.coll, self.lane());
        if !lane.team.spans_nodes() {
            let mut pause = SpinBudget::new(&coll.context, deadline.timeout());
            loop {
                if lane.has_gathered() {
                    // The fence came with the contribution.
                    lane.desk.event(&coll.context.transport.node).wake_after_fence();
                    lane.finish();
                    return Ok(());
                }
                if !pause.spin() {
                    break;
                }
            }
        }
        self.run(None, deadline, None).map(drop)
    }

    /// Between rounds: waits until `step` gives true, which cannot be relied on once any member has gone.
    pub(super) fn wait_for_everyone(
        &mut self,
        deadline: &Deadline,
        describe: impl Fn() -> String,
        mut step: impl FnMut(&mut Lane) -> Result<bool>,
    ) -> Result<()> {
        let mut wait = Wait::new(self, deadline);
        let (coll, group, lane) = (self.coll, self.group, self.lane());
        let outcome = wait::until(
            &coll.context,
            coll.context.transport.event(WaitChannel::Collective),
            deadline,
            |poll| {
                let absence = poll.check_failures.then(|| lane.absent_member(coll));
                if step(lane)? {
                    return Ok(Some(true));
                }
                poll.describe(|| format!("group {group}, {}", describe()));
                absence.map_or(Ok(None), |absence| wait.judge(absence))
            },
        );
        outcome.map(drop).map_err(|error| explain(error, wait.obstacle))
    }

    /// Waits for the pending round, and gives its result.
    #[inline]
    pub fn complete(&mut self, deadline: &Deadline) -> Result<&[u8]> {
        self.complete_with(None, deadline)
    }

    #[inline]
    pub fn complete_with(
        &mut self,
        callback: Option<&mut Callback<'_>>,
        deadline: &Deadline,
    ) -> Result<&[u8]> {
        self.run(callback, deadline, None)?;
        Ok(self.lane().sum.bytes())
    }

    /// For setting things up. `None` if `withdrawn` says so before the round is complete.
    pub fn complete_unless(
        &mut self,
        deadline: &Deadline,
        withdrawn: impl Fn() -> bool,
    ) -> Result<Option<&[u8]>> {
        let met = self.run(None, deadline, Some(&withdrawn))?;
        Ok(met.then(|| self.lane().sum.bytes()))
    }

    #[inline(never)]
    fn run(
        &mut self,
        callback: Option<&mut Callback<'_>>,
        deadline: &Deadline,
        withdrawn: Option<&dyn Fn() -> bool>,
    ) -> Result<bool> {
        let mut wait = Wait { withdrawn, ..Wait::new(self, deadline) };
        let lane = self.lane();
        let outcome = match lane.team.spans_nodes() {
            true => wait.between_nodes(lane, callback),
            false => wait.on_node(lane, callback),
        };
        if let Ok(true) = outcome {
            lane.finish();
        }
        outcome.map_err(|stop| self.give_up(stop, wait.obstacle))
    }

    #[cold]
    fn give_up(&mut self, stop: Stop, obstacle: Option<Error>) -> Error {
        let (coll, group) = (self.coll, self.group);
        let lane = self.lane();
        match stop {
            Stop::Combining(error) if !error.is_timeout() => {
                // Everyone here has contributed, so the round counts and the next call starts anew.
                coll.bequeath(lane.team.key);
                lane.finish();
                error
            }
            Stop::Combining(error) => error,
            Stop::Waiting(error) => {
                if lane.team.spans_nodes() && obstacle.is_none() {
                    let entry = (group, lane.id());
                    self.afterwards.unattended = Some(entry);
                }
                explain(error, obstacle)
            }
        }
    }
}

/// Makes a timeout name what stands in the way.
fn explain(error: Error, obstacle: Option<Error>) -> Error {
    match obstacle.as_ref().and_then(Error::cause) {
        Some(cause) if error.is_timeout() => Error::new(ErrorKind::Timeout, cause),
        _ => error,
    }
}

/// Why a call ends without a result.
enum Stop {
    Waiting(Error),
    Combining(Error),
}

/// One call's wait on a group.
struct Wait<'a> {
    coll: &'a Collectives,
    group: u8,
    deadline: &'a Deadline,
    /// Only for setting things up: whether the round is no longer needed.
    withdrawn: Option<&'a dyn Fn() -> bool>,
    /// What a timeout will name.
    obstacle: Option<Error>,
}

/// What ends one sleep on one event.
enum Event {
    Ended(Result<bool, Stop>),
    /// The round has reached a stage with another event.
    MovedOn,
}

impl<'a> Wait<'a> {
    fn new<'b: 'a>(turn: &Turn<'b>, deadline: &'a Deadline) -> Self {
        let (coll, group) = (turn.coll, turn.group);
        Self { coll, group, deadline, withdrawn: None, obstacle: None }
    }

    /// Otherwise `withdrawn` decides what it means that a member has deleted the group.
    fn minds_deletion(&self) -> bool {
        self.withdrawn.is_none()
    }

    /// Decides whether to go on. A call with a timeout waits it out even if it cannot succeed.
    #[cold]
    fn judge(&mut self, absence: Option<Error>) -> Result<Option<bool>> {
        let group = self.group;
        if self.coll.groups.lanes[usize::from(group)].closing.load(Relaxed) != 0 {
            return Err(error!(Group, "another thread deleted group {group} during the call"));
        }
        if self.withdrawn.is_some_and(|withdrawn| withdrawn()) {
            return Ok(Some(false));
        }
        match absence {
            Some(error) if self.deadline.timeout() == Timeout::BLOCK => return Err(error),
            absence => self.obstacle = absence,
        }
        Ok(None)
    }

    fn on_node(
        &mut self,
        lane: &mut Lane,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<bool, Stop> {
        let (coll, group) = (self.coll, self.group);
        let Call { name, rule, .. } = lane.call.expect("a round has begun");
        let event = lane.desk.event(&coll.context.transport.node);
        let met = wait::until_polling(&coll.context, None, event, self.deadline, |poll| {
            if lane.has_gathered() {
                return Ok(Some(true));
            }
            if !poll.check_failures {
                return Ok(None);
            }
            poll.describe(|| format!("{name} on group {group}: {}", lane.describe()));
            self.judge(lane.absent_neighbour(coll, self.minds_deletion()))
        });
        let met = met.map_err(Stop::Waiting)?;
        if met {
            event.wake();
            lane.add_up_node(rule, callback).map_err(Stop::Combining)?;
        }
        Ok(met)
    }

    #[inline(never)]
    fn between_nodes(
        &mut self,
        lane: &mut Lane,
        mut callback: Option<&mut Callback<'_>>,
    ) -> Result<bool, Stop> {
        let (coll, group) = (self.coll, self.group);
        let Call { name, rule, .. } = lane.call.expect("a round has begun");
        loop {
            let event = lane.event(coll);
            let event = wait::until(&coll.context, event, self.deadline, |poll| {
                let absence = match lane.advance(coll, rule, callback.as_deref_mut()) {
                    Ok(false) if poll.check_failures => {
                        lane.recover(coll, rule, callback.as_deref_mut(), self.minds_deletion())
                    }
                    other => other.map(|_| None),
                };
                let absence = match absence {
                    Ok(absence) => absence,
                    Err(error) => return Ok(Some(Event::Ended(Err(Stop::Combining(error))))),
                };
                if let Stage::Done = lane.stage {
                    return Ok(Some(Event::Ended(Ok(true))));
                }
                if poll.check_failures {
                    poll.describe(|| format!("{name} on group {group}: {}", lane.describe()));
                    if let Some(met) = self.judge(absence)? {
                        return Ok(Some(Event::Ended(Ok(met))));
                    }
                }
                Ok((!std::ptr::eq(event, lane.event(coll))).then_some(Event::MovedOn))
            });
            if let Event::Ended(outcome) = event.map_err(Stop::Waiting)? {
                return outcome;
            }
        }
    }
}
