//! One thread's use of a lane: taking turns, waiting for a round, and giving up on it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::lane::{Call, Lane, Stage};
use super::rule::{Callback, Rule};
use crate::error::{ensure, error};
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::shm::desk::LANES;
use crate::transport::shm::node::Topic;
use crate::{Error, ErrorKind, Result, Timeout};

/// The kinds of collective that may be unfinished on one group at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneId {
    Barrier,
    Reduce,
    /// Commit and segment creation.
    Setup,
    Bulk,
}

impl LaneId {
    pub const ALL: [Self; LANES] = [Self::Barrier, Self::Reduce, Self::Setup, Self::Bulk];
}

type Guard<'a> = SpinMutexGuard<'a, Option<Box<Lane>>>;

/// The lanes of one group id, which are empty unless it is committed.
#[derive(Default)]
pub struct Lanes {
    lanes: [SpinMutex<Option<Box<Lane>>, spin::relax::Yield>; LANES],
    /// How many threads are waiting to take the lanes away.
    pub closing: AtomicU32,
}

impl Lanes {
    /// For a lane that no thread holds for long.
    pub fn lock(&self, id: LaneId) -> Guard<'_> {
        self.lanes[id as usize].lock()
    }
}

/// Wakes those who wait for a round or for the lane. It drops after the lane's guard.
struct Wake<'a> {
    runtime: &'a Runtime,
    group_bell: &'a crate::sync::bell::Bell,
    completed: bool,
    /// A round between nodes that the service thread has to take over.
    unattended: Option<(u8, LaneId)>,
}

impl Drop for Wake<'_> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the fence in `Bell::arm`.
        fence(SeqCst);
        if self.completed {
            self.group_bell.ring_after_fence();
        }
        self.runtime.bell(Topic::Turn).ring_after_fence();
        if let Some(lane) = self.unattended {
            self.runtime.leave_unattended(lane);
        }
    }
}

pub struct Turn<'a> {
    runtime: &'a Runtime,
    group: u8,
    guard: Guard<'a>,
    wake: Wake<'a>,
}

impl Runtime {
    /// Waits until no other thread uses the lane.
    #[inline]
    pub(in crate::runtime) fn take_turn(
        &self,
        group: u8,
        id: LaneId,
        deadline: &Deadline,
    ) -> Result<Turn<'_>> {
        let guard = self.lock_lane(group, id, deadline)?;
        if guard.is_none() || id == LaneId::Setup {
            self.check_committed(group)?;
            ensure!(guard.is_some(), Group, "group {group} is being deleted");
        }
        Ok(Turn::new(self, group, guard))
    }

    #[inline]
    pub(in crate::runtime) fn lock_lane(
        &self,
        group: u8,
        id: LaneId,
        deadline: &Deadline,
    ) -> Result<Guard<'_>> {
        match self.groups.lanes[usize::from(group)].lanes[id as usize].try_lock() {
            Some(guard) => Ok(guard),
            None => self.await_lane(group, id, deadline),
        }
    }

    #[cold]
    fn await_lane(&self, group: u8, id: LaneId, deadline: &Deadline) -> Result<Guard<'_>> {
        self.wait_driving(None, self.bell(Topic::Turn), deadline, |look| {
            look.describe(|| format!("another thread's collective on group {group}"));
            // The service thread must not make a call time out before it has taken its input.
            let _not_tending = lock(&self.ledger.unattended);
            Ok(self.groups.lanes[usize::from(group)].lanes[id as usize].try_lock())
        })
    }

    #[cold]
    fn leave_unattended(&self, lane: (u8, LaneId)) {
        let mut unattended = lock(&self.ledger.unattended);
        if !unattended.contains(&lane) {
            unattended.push(lane);
            drop(unattended);
            self.bell(Topic::Service).ring();
        }
    }

    /// Moves on the rounds between nodes whose calls have timed out, since other members depend on
    /// this rank's steps. True while there may be more to do.
    pub(in crate::runtime) fn tend_collectives(&self) -> bool {
        let mut unattended = lock(&self.ledger.unattended);
        unattended.retain(|&(group, id)| {
            let mut guard = self.groups.lanes[usize::from(group)].lanes[id as usize].try_lock();
            // Staying listed while a thread holds the lane saves a polling one from ringing.
            let Some(guard) = &mut guard else { return true };
            let Some(lane) = guard.as_deref_mut() else { return false };
            // An error comes again in the program's next call.
            lane.call.is_some_and(|call| lane.advance(self, call.rule, None) == Ok(false))
        });
        !unattended.is_empty()
    }
}

impl<'a> Turn<'a> {
    /// The guard must hold a lane.
    #[inline]
    pub fn new(runtime: &'a Runtime, group: u8, guard: Guard<'a>) -> Self {
        let group_bell = guard.as_ref().expect("a committed group").desk.bell(&runtime.node);
        Self {
            runtime,
            group,
            guard,
            wake: Wake { runtime, group_bell, completed: false, unattended: None },
        }
    }

    pub fn into_guard(self) -> Guard<'a> {
        self.guard
    }

    #[inline]
    pub(super) fn lane(&mut self) -> &mut Lane {
        self.guard.as_deref_mut().expect("checked in `new`")
    }

    /// For a call that goes on after a round. At its end this happens anyway.
    pub fn wake_members(&self) {
        self.wake.group_bell.ring();
    }

    pub fn group_key(&mut self) -> u64 {
        self.lane().team.key
    }

    /// The round that an earlier call left unfinished.
    #[inline]
    pub fn pending(&mut self) -> Option<Call> {
        self.lane().call
    }

    /// Starts the next round, when none is pending.
    #[inline]
    pub fn begin(&mut self, call: Call, bytes: &[u8]) -> Result<()> {
        let (runtime, lane) = (self.runtime, self.lane());
        lane.desk.stage(lane.number + 1, bytes).map(|()| lane.begin(runtime, call))
    }

    /// As `begin`, where `fill` writes the `length` bytes.
    #[inline]
    pub(super) fn begin_with(
        &mut self,
        call: Call,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let (runtime, lane) = (self.runtime, self.lane());
        lane.desk.stage_with(lane.number + 1, length, fill).map(|()| lane.begin(runtime, call))
    }

    pub(super) fn runtime(&self) -> &'a Runtime {
        self.runtime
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

    /// For a commit: false if `withdrawn` says so before the round is complete.
    pub fn complete_unless(
        &mut self,
        deadline: &Deadline,
        withdrawn: impl Fn() -> bool,
    ) -> Result<bool> {
        self.run(None, deadline, Some(&withdrawn))
    }

    #[inline]
    fn run(
        &mut self,
        callback: Option<&mut Callback<'_>>,
        deadline: &Deadline,
        withdrawn: Option<&dyn Fn() -> bool>,
    ) -> Result<bool> {
        let (runtime, group) = (self.runtime, self.group);
        let lane = self.guard.as_deref_mut().expect("checked in `new`");
        let call = lane.call.expect("a round has begun");
        let mut obstacle = None;
        let outcome = if lane.team.spans_nodes() {
            wait_between_nodes(runtime, group, lane, callback, deadline, withdrawn, &mut obstacle)
        } else {
            if !lane.has_gathered() {
                // Pairs with the same fence of the other members: the last to arrive sees them all.
                fence(SeqCst);
            }
            let met = runtime.wait_driving(None, self.wake.group_bell, deadline, |look| {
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
            self.wake.completed |= met == Ok(true);
            if let (Rule::Keep, Ok(true)) = (call.rule, &met) {
                // More rounds may follow in this call, so the sleepers cannot wait for its end.
                self.wake.group_bell.ring();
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
                    self.wake.unattended = Some(entry);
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
