//! One thread's use of a lane: taking turns, and starting rounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use spin::mutex::SpinMutexGuard;

use super::lane::{Call, Lane};
use super::team::Team;
use crate::Result;
use crate::error::ensure;
use crate::runtime::Runtime;
use crate::sync::{BriefLock, lock};
use crate::timeout::Deadline;
use crate::transport::shm::desk::LANES;
use crate::transport::shm::node::Topic;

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
    lanes: [BriefLock<Option<Box<Lane>>>; LANES],
    /// How many threads are waiting to take the lanes away.
    pub closing: AtomicU32,
    /// How many are waiting for their turn.
    waiting: AtomicU32,
}

impl Lanes {
    /// For a lane that no thread holds for long.
    pub fn lock(&self, id: LaneId) -> Guard<'_> {
        self.lanes[id as usize].lock()
    }
}

/// What has to happen once the lane is free again. It drops after the lane's guard.
pub(super) struct Afterwards<'a> {
    runtime: &'a Runtime,
    lanes: &'a Lanes,
    /// A round between nodes that the service thread has to take over.
    pub unattended: Option<(u8, LaneId)>,
}

impl Drop for Afterwards<'_> {
    #[inline]
    fn drop(&mut self) {
        // With no fence this can miss a thread that has only just begun to wait. That one sees the
        // lane free long before it would sleep, and at worst after a tick.
        if self.lanes.waiting.load(Relaxed) != 0 {
            self.runtime.bell(Topic::Turn).ring();
        }
        if let Some(lane) = self.unattended {
            self.runtime.leave_unattended(lane);
        }
    }
}

pub struct Turn<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) group: u8,
    guard: Guard<'a>,
    pub(super) afterwards: Afterwards<'a>,
}

impl Runtime {
    /// Waits until no other thread uses the lane.
    #[inline(always)]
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

    #[inline(always)]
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
        let lanes = &self.groups.lanes[usize::from(group)];
        lanes.waiting.fetch_add(1, Relaxed);
        let guard = self.wait_driving(None, self.bell(Topic::Turn), deadline, |look| {
            look.describe(|| format!("another thread's collective on group {group}"));
            // The service thread must not make a call time out before it has taken its input.
            let _not_tending = lock(&self.ledger.unattended);
            Ok(lanes.lanes[id as usize].try_lock())
        });
        lanes.waiting.fetch_sub(1, Relaxed);
        guard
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
    #[inline(always)]
    pub fn new(runtime: &'a Runtime, group: u8, guard: Guard<'a>) -> Self {
        let lanes = &runtime.groups.lanes[usize::from(group)];
        Self { runtime, group, guard, afterwards: Afterwards { runtime, lanes, unattended: None } }
    }

    pub fn into_guard(self) -> Guard<'a> {
        self.guard
    }

    #[inline]
    pub(super) fn lane(&mut self) -> &mut Lane {
        self.guard.as_deref_mut().expect("a committed group")
    }

    pub fn team(&mut self) -> Arc<Team> {
        Arc::clone(&self.lane().team)
    }

    /// The round that an earlier call left unfinished.
    #[inline]
    pub fn pending(&mut self) -> Option<Call> {
        self.lane().call
    }

    /// Starts the next round, when none is pending.
    #[inline(always)]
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
}
