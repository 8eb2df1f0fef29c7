//! One thread's use of a group: starting a round, and waiting until it completes or cannot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::accumulator::{Callback, CollOp};
use super::context::{Call, CollContext};
use super::inter_node::Stage;
use super::recovery::absence_error;
use super::table::{ContextTable, Locked};
use super::topology::{CollKind, GroupTopology};
use crate::error::error;
use crate::runtime::context::Context;
use crate::runtime::wait::{self, PollContext, SpinBudget};
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::{Error, ErrorKind, Result, Timeout};

/// The lock on one kind of collective on one group.
pub struct CollGuard<'a> {
    locked: Locked<'a>,
    /// It drops after `locked`.
    on_unlock: OnUnlock<'a>,
}

struct OnUnlock<'a> {
    table: &'a ContextTable,
    group: u8,
    /// A round that the service thread has to take over.
    background: Option<CollKind>,
}

impl Drop for OnUnlock<'_> {
    #[inline]
    fn drop(&mut self) {
        // With no fence this can miss a thread that has only just begun to wait. That one sees the
        // lock free long before it would sleep, and at worst after a tick.
        if self.table.group(self.group).waiting.load(Relaxed) != 0 {
            self.table.context.transport.event(WaitChannel::GroupLock).wake();
        }
        if let Some(kind) = self.background {
            self.table.continue_in_background(self.group, kind);
        }
    }
}

/// For setting things up: says that the round is no longer needed.
type Cancelled<'a> = &'a dyn Fn(&CollContext) -> bool;

impl<'a> CollGuard<'a> {
    /// `locked` must hold a context.
    #[inline(always)]
    pub fn new(table: &'a ContextTable, group: u8, locked: Locked<'a>) -> Self {
        Self { locked, on_unlock: OnUnlock { table, group, background: None } }
    }

    pub fn into_locked(self) -> Locked<'a> {
        self.locked
    }

    #[inline(always)]
    pub fn state(&mut self) -> &mut CollContext {
        self.locked.as_deref_mut().expect("a committed group")
    }

    #[inline(always)]
    pub fn context(&self) -> &'a Context {
        &self.on_unlock.table.context
    }

    pub fn topology(&mut self) -> Arc<GroupTopology> {
        Arc::clone(self.state().topology())
    }

    /// The round that an earlier call left unfinished.
    #[inline(always)]
    pub fn pending(&mut self) -> Option<Call> {
        self.state().call
    }

    /// Starts the next round, when none is pending.
    #[inline(always)]
    pub fn begin(&mut self, call: Call, bytes: &[u8]) -> Result<()> {
        let state = self.state();
        state
            .round
            .shm
            .stage(state.round.number + 1, call.signature.0, bytes)
            .map(|()| state.begin(call))
    }

    /// As `begin`, where `fill` writes the `length` bytes.
    #[inline(always)]
    pub fn begin_with(
        &mut self,
        call: Call,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let state = self.state();
        let staged =
            state.round.shm.stage_with(state.round.number + 1, call.signature.0, length, fill);
        staged.map(|()| state.begin(call))
    }

    /// Waits for a round that combines nothing. It is quick when the others come at once.
    #[inline(always)]
    pub fn wait(&mut self, deadline: &Deadline) -> Result<()> {
        let (context, state) = (self.context(), self.state());
        if !state.topology().spans_nodes() {
            let mut spins = SpinBudget::new(context, deadline.timeout());
            loop {
                if state.poll_node(true) {
                    // The fence came with the contribution.
                    state.round.shm.event(&context.transport.node).wake_after_fence();
                    state.finish();
                    return Ok(());
                }
                if !spins.spin() {
                    break;
                }
            }
        }
        self.run(None, deadline, None).map(drop)
    }

    /// Waits for the pending round, and gives its result.
    pub fn complete(
        &mut self,
        callback: Option<&mut Callback<'_>>,
        deadline: &Deadline,
    ) -> Result<&[u8]> {
        self.run(callback, deadline, None)?;
        self.state().round.sum.result()
    }

    /// As `complete`, but gives `None` if `cancelled` says so first. It is then up to `cancelled` what
    /// it means that a member has deleted the group.
    pub fn complete_unless(
        &mut self,
        deadline: &Deadline,
        cancelled: Cancelled<'_>,
    ) -> Result<Option<&[u8]>> {
        let is_complete = self.run(None, deadline, Some(cancelled))?;
        is_complete.then(|| self.state().round.sum.result()).transpose()
    }

    /// Between rounds: waits until `step` gives true, which cannot be relied on once any member has gone.
    pub fn wait_for_step(
        &mut self,
        deadline: &Deadline,
        describe: impl Fn() -> String,
        mut step: impl FnMut(&mut CollContext) -> Result<bool>,
    ) -> Result<()> {
        let mut waiter = self.waiter(deadline, None);
        let (context, state) = (self.context(), self.state());
        let event = context.transport.event(WaitChannel::Collective);
        let outcome = wait::until(context, event, deadline, |poll| {
            let absent = poll.check_failures.then(|| state.round.absent());
            if step(state)? {
                return Ok(Some(true));
            }
            poll.describe(|| format!("group {}, {}", waiter.group, describe()));
            let Some(absent) = absent else { return Ok(None) };
            waiter.judge(
                state,
                absent.first().and_then(|(absence, _)| absence_error(&state.round, *absence)),
            )
        });
        outcome.map(drop).map_err(|error| waiter.explain(error))
    }

    fn waiter<'b>(&self, deadline: &'b Deadline, cancelled: Option<Cancelled<'b>>) -> Waiter<'b>
    where
        'a: 'b,
    {
        let OnUnlock { table, group, .. } = self.on_unlock;
        Waiter { table, group, deadline, cancelled, obstacle: None }
    }

    /// False if the round has been cancelled.
    #[inline(never)]
    fn run(
        &mut self,
        callback: Option<&mut Callback<'_>>,
        deadline: &Deadline,
        cancelled: Option<Cancelled<'_>>,
    ) -> Result<bool> {
        let mut waiter = self.waiter(deadline, cancelled);
        let state = self.state();
        let spans_nodes = state.topology().spans_nodes();
        let outcome = match spans_nodes {
            true => waiter.between_nodes(state, callback),
            false => waiter.on_node(state, callback),
        };
        match outcome {
            Ok(is_complete) => {
                if is_complete {
                    state.finish();
                }
                Ok(is_complete)
            }
            Err(Stop::Combining(error)) => {
                if !error.is_timeout() {
                    // The round counts, so that the next call starts a new one.
                    state.round.partials.forward_unfinished(Some(state.topology().key));
                    state.finish();
                }
                Err(error)
            }
            Err(Stop::Waiting(error)) => {
                let kind = state.round.kind;
                self.on_unlock.background =
                    (spans_nodes && waiter.obstacle.is_none()).then_some(kind);
                Err(waiter.explain(error))
            }
        }
    }
}

/// Why a call ends without a result.
enum Stop {
    Waiting(Error),
    Combining(Error),
}

/// One call's wait on a group.
struct Waiter<'a> {
    table: &'a ContextTable,
    group: u8,
    deadline: &'a Deadline,
    cancelled: Option<Cancelled<'a>>,
    /// Why the round cannot complete, for the message of a timeout.
    obstacle: Option<Error>,
}

impl Waiter<'_> {
    /// Decides whether to go on. A call with a timeout waits it out even if it cannot succeed.
    #[cold]
    fn judge(&mut self, state: &CollContext, obstacle: Option<Error>) -> Result<Option<bool>> {
        let group = self.group;
        if self.table.group(group).deleting.load(Relaxed) != 0 {
            return Err(error!(Group, "another thread deleted group {group} during the call"));
        }
        if self.cancelled.is_some_and(|cancelled| cancelled(state)) {
            return Ok(Some(false));
        }
        match obstacle {
            Some(error) if self.deadline.timeout() == Timeout::BLOCK => return Err(error),
            obstacle => self.obstacle = obstacle,
        }
        Ok(None)
    }

    /// Makes a timeout name what stands in the way.
    fn explain(self, error: Error) -> Error {
        match self.obstacle.as_ref().and_then(Error::cause) {
            Some(cause) if error.is_timeout() => Error::new(ErrorKind::Timeout, cause),
            _ => error,
        }
    }

    fn describe(&self, poll: &mut PollContext, state: &CollContext, call: Call) {
        poll.describe(|| {
            let text =
                format!("{} on group {}: {}", call.signature.name(), self.group, state.describe());
            state.member_elsewhere().into_iter().fold(text, |text, hint| format!("{text}; {hint}"))
        });
    }

    fn on_node(
        &mut self,
        state: &mut CollContext,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<bool, Stop> {
        let (context, call) = (&*self.table.context, state.call.expect("a round has begun"));
        let event = state.round.shm.event(&context.transport.node);
        let outcome = wait::until_polling(context, None, event, self.deadline, |poll| {
            if state.poll_node(!poll.check_failures && !context.oversubscribed) {
                return Ok(Some(true));
            }
            if !poll.check_failures {
                return Ok(None);
            }
            self.describe(poll, state, call);
            let obstacle = state.obstacle_on_node(self.cancelled.is_none());
            self.judge(state, obstacle)
        });
        let is_complete = outcome.map_err(Stop::Waiting)?;
        if is_complete {
            event.wake();
            if !matches!(call.op, CollOp::InPlace) && state.round.kind != CollKind::Barrier {
                state.round.add_up_node(call.op, callback).map_err(Stop::Combining)?;
            }
        }
        Ok(is_complete)
    }

    fn between_nodes(
        &mut self,
        state: &mut CollContext,
        mut callback: Option<&mut Callback<'_>>,
    ) -> Result<bool, Stop> {
        let (context, call) = (&*self.table.context, state.call.expect("a round has begun"));
        // Each stage has its own event, so the wait starts again when that changes.
        loop {
            let event = state.stage.event(context, &state.round);
            let outcome = wait::until(context, event, self.deadline, |poll| {
                let obstacle =
                    match state.stage.advance(&mut state.round, call.op, callback.as_deref_mut()) {
                        Ok(false) if poll.check_failures => state.recover(
                            call.op,
                            callback.as_deref_mut(),
                            self.cancelled.is_none(),
                        ),
                        other => other.map(|_| None),
                    };
                let obstacle = match obstacle {
                    Err(error) => return Ok(Some(Some(Err(Stop::Combining(error))))),
                    Ok(_) if matches!(state.stage, Stage::Done) => return Ok(Some(Some(Ok(true)))),
                    Ok(obstacle) => obstacle,
                };
                if poll.check_failures {
                    self.describe(poll, state, call);
                    if let Some(is_complete) = self.judge(state, obstacle)? {
                        return Ok(Some(Some(Ok(is_complete))));
                    }
                }
                let has_moved_on = !std::ptr::eq(event, state.stage.event(context, &state.round));
                Ok(has_moved_on.then_some(None))
            });
            if let Some(outcome) = outcome.map_err(Stop::Waiting)? {
                return outcome;
            }
        }
    }
}
