//! The memory that all ranks of a node share from init on: who is there, and how to wake them.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use rustix::process::Pid;

use super::accumulate_locks::AccumulateLocks;
use super::cma::CmaSlot;
use super::coll_buffers::{SEATS, Seat};
use crate::Result;
use crate::memory::pool::Pool;
use crate::os::mapping::{Mapping, Shared};
use crate::os::robust::{self, OWNER_DIED};
use crate::peer_state::PeerState;
use crate::sync::Padded;
use crate::sync::event_count::EventCount;

/// Set in `kill_requested`, above the exit status, when the job is aborted.
pub const ABORT: u32 = 0x100;
/// No thread has this id, so the kernel leaves it alone.
const LEFT: u32 = OWNER_DIED - 1;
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
    Turn,
}

/// The id of a rank's service thread, until the rank leaves or dies.
#[derive(Default)]
#[repr(transparent)]
pub struct LivenessWord(AtomicU32);

impl LivenessWord {
    #[inline(always)]
    pub fn is_dead(&self) -> bool {
        // Only decides the fate of a request, so it orders nothing.
        self.0.load(Relaxed) & OWNER_DIED != 0
    }

    #[inline]
    pub fn peer_state(&self) -> PeerState {
        // Pairs with `end` and the kernel's update: what the rank did before is visible.
        match self.0.load(Acquire) {
            LEFT => PeerState::Left,
            word if word & OWNER_DIED != 0 => PeerState::Dead,
            _ => PeerState::Present,
        }
    }

    /// Runs `body`, during which this thread's end is the rank's death.
    pub fn hold(&self, body: impl FnOnce(std::io::Result<()>)) {
        robust::watch(&self.0, body);
    }

    pub fn end(&self, peer_state: PeerState) {
        // Pairs with `peer_state`.
        self.0.store(if peer_state == PeerState::Left { LEFT } else { OWNER_DIED }, Release);
    }
}

/// One rank's part.
#[repr(C)]
pub struct LocalRank {
    pub liveness: LivenessWord,
    /// Set by the rank that kills this one.
    pub kill_requested: AtomicU32,
    /// One more than the highest seat that it has used.
    pub seats_used: AtomicU32,
    /// How many ranks have opened a message_queue ring to it.
    pub senders: AtomicU32,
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
}

// SAFETY: `repr(C)`, and atomics only.
unsafe impl Shared for LocalRank {}
// SAFETY: `repr(C)` around an atomic.
unsafe impl Shared for Padded<EventCount> {}

/// Where the arrays of the common memory start.
struct Layout {
    members: usize,
    message_queue: usize,
    seats: usize,
    end: usize,
}

impl Layout {
    fn new(size: usize) -> Self {
        let members = GROUP_EVENTS * size_of::<Padded<EventCount>>();
        let message_queue = members + size * size_of::<LocalRank>();
        let seats = (message_queue + size * size * size_of::<AtomicU64>()).next_multiple_of(128);
        Self { members, message_queue, seats, end: seats + SEATS * size * size_of::<Seat>() }
    }
}

/// The ranks that share memory with this one. They are numbered from 0 in the order of their ranks.
pub struct Node {
    pub pool: Arc<Pool>,
    /// This rank's number.
    pub me: usize,
    pub size: usize,
    /// Seats that this rank has used and may use again.
    pub(super) spare_seats: Mutex<Vec<usize>>,
    common: Mapping,
    layout: Layout,
}

impl Node {
    pub fn open(files: Vec<OwnedFd>, me: usize, size: usize) -> Result<Arc<Self>> {
        let layout = Layout::new(size);
        let (pool, common) = Pool::open(files, me, layout.end + 8 * SHARED_ARRAY_SLOTS)?;
        let node = Self { pool, me, size, spare_seats: Mutex::default(), common, layout };
        let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino());
        // RcuPtr by the Release store of the liveness word.
        node.own().pid_namespace.store(namespace, Relaxed);
        Ok(Arc::new(node))
    }

    #[inline]
    pub fn ranks(&self) -> &[LocalRank] {
        self.common.slice(self.layout.members, self.size)
    }

    #[inline]
    pub fn own(&self) -> &LocalRank {
        &self.ranks()[self.me]
    }

    /// Whether a member's process and thread ids mean the same to this process.
    pub fn shares_ids_with(&self, member: usize) -> bool {
        let namespace = self.ranks()[member].pid_namespace.load(Relaxed);
        namespace != 0 && namespace == self.own().pid_namespace.load(Relaxed)
    }

    /// A thread of a member that is present, if this process can name it.
    pub fn thread_of(&self, member: usize) -> Option<Pid> {
        // Pairs with the store in `LivenessWord::hold`.
        let id = self.ranks()[member].liveness.0.load(Acquire);
        Pid::from_raw(id as i32).filter(|_| id < LEFT && self.shares_ids_with(member))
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
        self.common.slice(self.layout.message_queue + receiver * self.size * 8, self.size)
    }

    /// Equal seats of different members lie together, so that a group touches few pages.
    pub(super) fn seat(&self, member: usize, seat: usize) -> &Seat {
        self.common.get(self.layout.seats + (seat * self.size + member) * size_of::<Seat>())
    }
}
