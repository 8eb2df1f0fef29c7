//! Waiting for a round to complete, and giving up on it.

use std::sync::atomic::Ordering::Relaxed;

use super::lane::{Call, Lane, Stage};
use super::rule::Callback;
use super::turn::Turn;
use crate::error::error;
use crate::runtime::Runtime;
use crate::runtime::waiting::Pause;
use crate::timeout::Deadline;
use crate::transport::shm::node::Topic;
use crate::{Error, ErrorKind, Result, Timeout};

impl Turn<'_> {
    /// As `complete`, for a round that combines nothing. It is quick when the others come at once.
    #[inline(always)]
    pub(super) fn meet(&mut self, deadline: &Deadline) -> Result<()> {
        let (runtime, lane) = (self.runtime, self.lane());
        if !lane.team.spans_nodes() {
            let mut pause = Pause::new(runtime, deadline.timeout());
            loop {
                if lane.has_gathered() {
                    // The fence came with the contribution.
                    lane.desk.bell(&runtime.node).ring_after_fence();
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
        let (runtime, group, lane) = (self.runtime, self.group, self.lane());
        let mut obstacle = None;
        let outcome = runtime.wait_for(runtime.bell(Topic::Collective), deadline, |look| {
            let absence = look.thorough.then(|| lane.absent_member(runtime));
            if step(lane)? {
                return Ok(Some(true));
            }
            look.describe(|| format!("group {group}, {}", describe()));
            absence.map_or(Ok(None), |absence| {
                judge(runtime, group, absence, deadline, None, &mut obstacle)
            })
        });
        outcome.map(drop).map_err(|error| explain(error, obstacle))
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

    /// False if `withdrawn` says so before the round is complete.
    pub fn complete_unless(
        &mut self,
        deadline: &Deadline,
        withdrawn: impl Fn() -> bool,
    ) -> Result<bool> {
        self.run(None, deadline, Some(&withdrawn))
    }

    #[inline(never)]
    fn run(
        &mut self,
        callback: Option<&mut Callback<'_>>,
        deadline: &Deadline,
        withdrawn: Option<&dyn Fn() -> bool>,
    ) -> Result<bool> {
        let (runtime, group) = (self.runtime, self.group);
        let lane = self.lane();
        let call = lane.call.expect("a round has begun");
        let mut obstacle = None;
        let outcome = if lane.team.spans_nodes() {
            wait_between_nodes(runtime, group, lane, callback, deadline, withdrawn, &mut obstacle)
        } else {
            let bell = lane.desk.bell(&runtime.node);
            let met = runtime.wait_driving(None, bell, deadline, |look| {
                if lane.has_gathered() {
                    return Ok(Some(true));
                }
                if !look.thorough {
                    return Ok(None);
                }
                look.describe(|| format!("{} on group {group}: {}", call.name, lane.describe()));
                let absence = lane.absent_neighbour(runtime, withdrawn.is_none());
                judge(runtime, group, absence, deadline, withdrawn, &mut obstacle)
            });
            if met == Ok(true) {
                bell.ring();
            }
            match met {
                Ok(true) => lane
                    .add_up_node(call.rule, callback)
                    .map_or_else(|error| Err(Stop::Combining(error)), |()| Ok(true)),
                other => other.map_err(Stop::Waiting),
            }
        };
        match outcome {
            Ok(met) => {
                if met {
                    lane.finish();
                }
                Ok(met)
            }
            Err(stop) => Err(self.give_up(stop, obstacle)),
        }
    }

    #[cold]
    fn give_up(&mut self, stop: Stop, obstacle: Option<Error>) -> Error {
        let (runtime, group) = (self.runtime, self.group);
        let lane = self.lane();
        match stop {
            Stop::Combining(error) if !error.is_timeout() => {
                // Everyone here has contributed, so the round counts and the next call starts anew.
                runtime.bequeath(lane.team.key);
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

/// Decides whether a wait goes on. A call with a timeout waits it out even if it cannot succeed.
#[cold]
fn judge(
    runtime: &Runtime,
    group: u8,
    absence: Option<Error>,
    deadline: &Deadline,
    withdrawn: Option<&dyn Fn() -> bool>,
    obstacle: &mut Option<Error>,
) -> Result<Option<bool>> {
    if runtime.groups.lanes[usize::from(group)].closing.load(Relaxed) != 0 {
        return Err(error!(Group, "another thread deleted group {group} during the call"));
    }
    if withdrawn.is_some_and(|withdrawn| withdrawn()) {
        return Ok(Some(false));
    }
    match absence {
        Some(error) if deadline.timeout() == Timeout::BLOCK => return Err(error),
        absence => *obstacle = absence,
    }
    Ok(None)
}

#[inline(never)]
fn wait_between_nodes(
    runtime: &Runtime,
    group: u8,
    lane: &mut Lane,
    mut callback: Option<&mut Callback<'_>>,
    deadline: &Deadline,
    withdrawn: Option<&dyn Fn() -> bool>,
    obstacle: &mut Option<Error>,
) -> Result<bool, Stop> {
    let Call { name, rule, .. } = lane.call.expect("a round has begun");
    loop {
        // Each stage has its own bell, so a change of bell starts a new wait.
        let bell = lane.bell(runtime);
        let event = runtime.wait_for(bell, deadline, |look| {
            let mut step = || -> Result<_> {
                if !lane.advance(runtime, rule, callback.as_deref_mut())? && look.thorough {
                    return lane.recover(
                        runtime,
                        rule,
                        callback.as_deref_mut(),
                        withdrawn.is_none(),
                    );
                }
                Ok(None)
            };
            let absence = match step() {
                Ok(absence) => absence,
                Err(error) => return Ok(Some(Some(Err(Stop::Combining(error))))),
            };
            if let Stage::Done = lane.stage {
                return Ok(Some(Some(Ok(true))));
            }
            if look.thorough {
                look.describe(|| format!("{name} on group {group}: {}", lane.describe()));
                if let Some(met) = judge(runtime, group, absence, deadline, withdrawn, obstacle)? {
                    return Ok(Some(Some(Ok(met))));
                }
            }
            Ok((!std::ptr::eq(bell, lane.bell(runtime))).then_some(None))
        });
        if let Some(outcome) = event.map_err(Stop::Waiting)? {
            return outcome;
        }
    }
}
