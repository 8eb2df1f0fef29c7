//! The memory that all ranks of a node share from init on: who is there, and how to wake them.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use rustix::process::Pid;

use super::accumulate_locks::{AccumulateLocks, Locker};
use super::cma_slot::CmaSlot;
use super::coll_slot::{RankSlots, SLOT_SETS};
pub use super::liveness::LivenessWord;
use crate::Result;
use crate::failure_detector::Order;
use crate::memory::pool::Pool;
use crate::os::mapping::{Mapping, Shared};
use crate::peer_state::PeerState;
use crate::sync::Padded;
use crate::sync::event_count::EventCount;

/// Set in `kill_requested`, above the exit status, when the job is aborted.
const ABORT: u32 = 0x100;
const GROUP_EVENTS: usize = 64;
const SHARED_ARRAY_SLOTS: usize = 2048;

/// What a rank's threads sleep on, so that one kind of traffic does not wake them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitChannel {
    /// The service thread has work.
    Service,
    /// A request has completed or has been answered.
    Progress,
    Passive,
    Tagged,
    /// A partial result has come from another node.
    Collective,
    /// Another thread has finished with a group.
    GroupLock,
}

/// One rank's part.
#[repr(C)]
pub struct LocalRank {
    pub liveness: LivenessWord,
    /// Set by the rank that kills this one.
    kill_requested: AtomicU32,
    /// One more than the highest set of collective slots that it has used.
    pub slot_sets_used: AtomicU32,
    /// How many ranks have opened a message ring to it.
    pub senders: AtomicU32,
    /// How many request rings to this rank are in use. While none is, it does not poll them.
    pub(super) active_request_rings: AtomicU32,
    /// The address of the newest request ring to this rank, or 0. Each names the one before it.
    pub(super) newest_request_ring: AtomicU64,
    pid_namespace: AtomicU64,
    events: [Padded<EventCount>; 6],
    pub cma_slots: [Padded<CmaSlot>; 4],
    pub accumulate_locks: AccumulateLocks,
}

impl LocalRank {
    #[inline]
    pub fn event(&self, channel: WaitChannel) -> &EventCount {
        &self.events[channel as usize]
    }

    /// Tells this rank to end. The fence in a later `wake` publishes the order.
    pub fn order_end(&self, order: Order) {
        let request = match order {
            Order::Die => 1,
            Order::Abort { status } => ABORT | u32::from(status),
        };
        self.kill_requested.store(request, Relaxed);
    }

    /// What [`LocalRank::order_end`] has stored. The caller's fence orders this load.
    pub fn end_order(&self) -> Option<Order> {
        match self.kill_requested.load(Relaxed) {
            0 => None,
            request if request & ABORT != 0 => Some(Order::Abort { status: request as u8 }),
            _ => Some(Order::Die),
        }
    }
}

// SAFETY: `repr(C)`, and atomics only.
unsafe impl Shared for LocalRank {}
// SAFETY: `repr(C)` around an atomic.
unsafe impl Shared for Padded<EventCount> {}

/// Where the arrays of the common memory start.
struct Layout {
    ranks: usize,
    first_rings: usize,
    slots: usize,
    end: usize,
}

impl Layout {
    fn new(size: usize) -> Self {
        let ranks = GROUP_EVENTS * size_of::<Padded<EventCount>>();
        let first_rings = ranks + size * size_of::<LocalRank>();
        let slots = (first_rings + size * size * size_of::<AtomicU64>()).next_multiple_of(128);
        Self { ranks, first_rings, slots, end: slots + SLOT_SETS * size * size_of::<RankSlots>() }
    }
}

/// The ranks that share memory with this one. They are numbered from 0 in the order of their ranks.
pub struct Node {
    pub pool: Arc<Pool>,
    /// This rank's number.
    pub me: usize,
    pub size: usize,
    /// Sets of slots that this rank has used and may use again.
    pub(super) spare_slot_sets: Mutex<Vec<usize>>,
    common: Mapping,
    layout: Layout,
}

impl Node {
    pub fn open(files: Vec<OwnedFd>, me: usize, size: usize) -> Result<Arc<Self>> {
        let layout = Layout::new(size);
        let (pool, common) = Pool::open(files, me, layout.end + 8 * SHARED_ARRAY_SLOTS)?;
        let node = Self { pool, me, size, spare_slot_sets: Mutex::default(), common, layout };
        let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino());
        // Published by the Release store of the liveness word.
        node.own().pid_namespace.store(namespace, Relaxed);
        Ok(Arc::new(node))
    }

    #[inline]
    pub fn ranks(&self) -> &[LocalRank] {
        self.common.slice(self.layout.ranks, self.size)
    }

    #[inline]
    pub fn own(&self) -> &LocalRank {
        &self.ranks()[self.me]
    }

    /// Whether a local rank's process and thread ids mean the same to this process.
    pub fn shares_ids_with(&self, local_rank: usize) -> bool {
        let namespace = self.ranks()[local_rank].pid_namespace.load(Relaxed);
        namespace != 0 && namespace == self.own().pid_namespace.load(Relaxed)
    }

    /// A thread of a local rank that is present, if this process can name it.
    pub fn thread_of(&self, local_rank: usize) -> Option<Pid> {
        self.ranks()[local_rank].liveness.thread().filter(|_| self.shares_ids_with(local_rank))
    }

    /// Groups share these events, which at worst wakes a sleeper for nothing.
    pub(super) fn group_event(&self, key: u64) -> &EventCount {
        &self.common.slice::<Padded<EventCount>>(0, GROUP_EVENTS)[key as usize % GROUP_EVENTS]
    }

    /// The hash table of [`super::shared_array`].
    pub(super) fn shared_array_slots(&self) -> &[AtomicU64] {
        self.common.slice(self.layout.end, SHARED_ARRAY_SLOTS)
    }

    pub fn wake_groups(&self) {
        (0..GROUP_EVENTS).for_each(|key| self.group_event(key as u64).wake());
    }

    /// By sender, the address of the first ring to `receiver`, or 0.
    pub(super) fn first_rings(&self, receiver: usize) -> &[AtomicU64] {
        self.common.slice(self.layout.first_rings + receiver * self.size * 8, self.size)
    }

    /// Equal sets of different ranks lie together, so that a group touches few pages.
    pub(super) fn slots(&self, local_rank: usize, set: usize) -> &RankSlots {
        self.common.get(self.layout.slots + (set * self.size + local_rank) * size_of::<RankSlots>())
    }
}

impl Locker for Node {
    #[inline(always)]
    fn local_rank(&self) -> usize {
        self.me
    }

    #[inline]
    fn is_present(&self, local_rank: usize) -> bool {
        self.ranks()
            .get(local_rank)
            .is_some_and(|it| it.liveness.peer_state() == PeerState::Present)
    }
}
