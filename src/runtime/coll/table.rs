//! The collective state of every group id, and which thread may use it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use spin::mutex::SpinMutexGuard;

use super::context::CollContext;
use super::partials::PartialResults;
use super::round::Round;
use super::topology::{CollKind, GroupTopology};
use crate::Result;
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::{BriefLock, Padded, lock};
use crate::timeout::Deadline;
use crate::transport::shm::coll_buffers::ShmColl;
use crate::transport::shm::coll_slot::KINDS;
use crate::transport::shm::node::WaitChannel;

pub const GROUP_IDS: usize = 256;

/// It holds nothing unless the group is committed, or is being committed.
pub type Locked<'a> = SpinMutexGuard<'a, Option<Box<CollContext>>>;

#[derive(Default)]
pub struct GroupContexts {
    contexts: [BriefLock<Option<Box<CollContext>>>; KINDS],
    /// How many threads are waiting to delete the group. Waiters see it within a tick, so it orders
    /// nothing.
    pub deleting: AtomicU32,
    /// How many threads are waiting for one of the locks.
    pub waiting: AtomicU32,
}

impl GroupContexts {
    /// For a context that no thread holds for long.
    pub fn lock(&self, kind: CollKind) -> Locked<'_> {
        self.contexts[kind as usize].lock()
    }
}

pub struct ContextTable {
    pub context: Arc<Context>,
    pub partials: Arc<PartialResults>,
    groups: Box<[Padded<GroupContexts>; GROUP_IDS]>,
    /// Rounds between nodes whose calls have timed out. The service thread holds this lock while it
    /// advances them.
    background: Mutex<Vec<(u8, CollKind)>>,
    /// This rank's contributions to deleted groups, which other members of the node still read.
    retired: Mutex<Vec<ShmColl>>,
}

impl ContextTable {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: Arc::clone(context),
            partials: Arc::new(PartialResults::new(context)),
            groups: Box::new(std::array::from_fn(|_| Padded::default())),
            background: Mutex::default(),
            retired: Mutex::default(),
        }
    }

    #[inline(always)]
    pub fn group(&self, id: u8) -> &GroupContexts {
        &self.groups[usize::from(id)]
    }

    pub fn open(&self, topology: &Arc<GroupTopology>, kind: CollKind) -> Box<CollContext> {
        if kind == CollKind::Setup && topology.spans_nodes() {
            self.partials.open_group(topology.key);
        }
        CollContext::new(Round::new(&self.context, &self.partials, topology, kind))
    }

    /// With `may_be_read`, this rank's contributions stay until the node's members have read them.
    pub fn close(&self, context: Box<CollContext>, may_be_read: bool) {
        let round = context.round;
        round.topology.shm.close();
        if round.topology.spans_nodes() {
            self.partials.close_group(round.id());
        }
        lock(&self.retired).extend(may_be_read.then_some(round.shm));
    }

    pub fn free_retired(&self) {
        lock(&self.retired).retain(|shm| !shm.is_read());
    }

    /// Waits until no other thread is in that kind of collective on the group.
    #[inline(always)]
    pub fn lock(&self, group: u8, kind: CollKind, deadline: &Deadline) -> Result<Locked<'_>> {
        match self.group(group).contexts[kind as usize].try_lock() {
            Some(locked) => Ok(locked),
            None => self.wait_for_lock(group, kind, deadline),
        }
    }

    #[cold]
    fn wait_for_lock(&self, group: u8, kind: CollKind, deadline: &Deadline) -> Result<Locked<'_>> {
        let (contexts, event) =
            (self.group(group), self.context.transport.event(WaitChannel::GroupLock));
        contexts.waiting.fetch_add(1, Relaxed);
        let locked = wait::until_polling(&self.context, None, event, deadline, |poll| {
            poll.describe(|| format!("another thread's collective on group {group}"));
            // The service thread must not make a call time out before it has taken its input.
            let _not_advancing = lock(&self.background);
            Ok(contexts.contexts[kind as usize].try_lock())
        });
        contexts.waiting.fetch_sub(1, Relaxed);
        locked
    }

    /// Has the service thread carry a round on, since other members depend on this rank's steps.
    #[cold]
    pub fn continue_in_background(&self, group: u8, kind: CollKind) {
        let mut background = lock(&self.background);
        if !background.contains(&(group, kind)) {
            background.push((group, kind));
            self.partials.in_background.store(true, Relaxed);
            drop(background);
            self.context.transport.event(WaitChannel::Service).wake();
        }
    }

    /// Advances the rounds in which no thread waits. True while there may be more to do.
    pub fn progress(&self) -> bool {
        let mut background = lock(&self.background);
        background.retain(|&(group, kind)| {
            // Staying listed while a thread holds the lock saves a polling one from waking us.
            let Some(mut locked) = self.group(group).contexts[kind as usize].try_lock() else {
                return true;
            };
            let Some(CollContext { round, stage, call, .. }) = locked.as_deref_mut() else {
                return false;
            };
            round.shm.set_background(true);
            // An error comes again in the program's next call.
            let is_pending =
                call.is_some_and(|call| stage.advance(round, call.op, None) == Ok(false));
            round.shm.set_background(is_pending);
            is_pending
        });
        self.partials.in_background.store(!background.is_empty(), Relaxed);
        !background.is_empty()
    }
}
