//! One thread's use of a lane: taking turns, and starting rounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use spin::mutex::SpinMutexGuard;

use super::Collectives;
use super::lane::{Call, Lane};
use super::team::Team;
use crate::Result;
use crate::error::ensure;
use crate::runtime::wait;
use crate::sync::{BriefLock, lock};
use crate::timeout::Deadline;
use crate::transport::shm::coll_buffers::LANES;
use crate::transport::shm::node::WaitChannel;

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

type LaneGuard<'a> = SpinMutexGuard<'a, Option<Box<Lane>>>;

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
    pub fn lock(&self, id: LaneId) -> LaneGuard<'_> {
        self.lanes[id as usize].lock()
    }
}

/// What has to happen once the lane is free again. It drops after the lane's guard.
pub(super) struct Afterwards<'a> {
    coll: &'a Collectives,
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
            self.coll.context.transport.event(WaitChannel::Turn).wake();
        }
        if let Some(lane) = self.unattended {
            self.coll.leave_unattended(lane);
        }
    }
}

pub struct Turn<'a> {
    pub(super) coll: &'a Collectives,
    pub(super) group: u8,
    guard: LaneGuard<'a>,
    pub(super) afterwards: Afterwards<'a>,
}

impl Collectives {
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
    ) -> Result<LaneGuard<'_>> {
        match self.groups.lanes[usize::from(group)].lanes[id as usize].try_lock() {
            Some(guard) => Ok(guard),
            None => self.await_lane(group, id, deadline),
        }
    }

    #[cold]
    fn await_lane(&self, group: u8, id: LaneId, deadline: &Deadline) -> Result<LaneGuard<'_>> {
        let lanes = &self.groups.lanes[usize::from(group)];
        lanes.waiting.fetch_add(1, Relaxed);
        let guard = wait::until_polling(
            &self.context,
            None,
            self.context.transport.event(WaitChannel::Turn),
            deadline,
            |poll| {
                poll.describe(|| format!("another thread's collective on group {group}"));
                // The service thread must not make a call time out before it has taken its input.
                let _not_tending = lock(&self.ledger.unattended);
                Ok(lanes.lanes[id as usize].try_lock())
            },
        );
        lanes.waiting.fetch_sub(1, Relaxed);
        guard
    }

    #[cold]
    fn leave_unattended(&self, lane: (u8, LaneId)) {
        let mut unattended = lock(&self.ledger.unattended);
        if !unattended.contains(&lane) {
            unattended.push(lane);
            drop(unattended);
            self.context.transport.event(WaitChannel::Service).wake();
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
    pub fn new(coll: &'a Collectives, group: u8, guard: LaneGuard<'a>) -> Self {
        let lanes = &coll.groups.lanes[usize::from(group)];
        Self { coll, group, guard, afterwards: Afterwards { coll, lanes, unattended: None } }
    }

    pub fn into_guard(self) -> LaneGuard<'a> {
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
        let (coll, lane) = (self.coll, self.lane());
        lane.desk.stage(lane.number + 1, bytes).map(|()| lane.begin(coll, call))
    }

    /// As `begin`, where `fill` writes the `length` bytes.
    #[inline]
    pub(super) fn begin_with(
        &mut self,
        call: Call,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let (coll, lane) = (self.coll, self.lane());
        lane.desk.stage_with(lane.number + 1, length, fill).map(|()| lane.begin(coll, call))
    }

    pub(super) fn coll(&self) -> &'a Collectives {
        self.coll
    }
}
