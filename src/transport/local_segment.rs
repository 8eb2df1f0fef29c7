//! One of this rank's segments, as the transports see it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use super::descriptor::DataLocation;
use super::shm::accumulate_locks::{AccumulateLocks, IfLocked};
use super::shm::node::Node;
use super::update::{Accumulation, Update};
use crate::Result;
use crate::error::ensure;
use crate::memory::copy::copy;
use crate::memory::notifications::{NotificationArray, SummarySeqlock};
use crate::memory::reduce_op::Combine;
use crate::memory::shared_segment::{SharedSegment, State};
use crate::memory::snapshot::{settle, with_snapshot};
use crate::memory::strided::Row;
use crate::os::mapped_ranges;
use crate::os::memory;
use crate::sync::{epoch, lock};

/// Where the bytes are.
enum Backing {
    /// In the segment's own shared memory.
    Shared,
    /// In another segment of this rank, whose memory this keeps.
    Inside { parent: Arc<SharedSegment>, notifications: u32, offset: u64 },
    /// In the program's own memory. The number counts the copies that serve peers right now.
    User(AtomicU32),
}

/// A byte range and its notifications. The memory stays valid until the segment is dropped, or, if
/// it is the user's, until it has been withdrawn.
pub struct LocalSegment {
    generation: u64,
    address: *mut u8,
    size: u64,
    /// These two point into `shared`.
    notifications: NotificationArray<'static>,
    state: State<'static>,
    summary_lock: SummarySeqlock,
    shared: Arc<SharedSegment>,
    backing: Backing,
    node: Arc<Node>,
}

// SAFETY: the pointer is to memory that is meant to be shared, and no reference to it is made.
unsafe impl Send for LocalSegment {}
// SAFETY: as above.
unsafe impl Sync for LocalSegment {}

impl LocalSegment {
    pub fn allocate(
        node: &Arc<Node>,
        generation: u64,
        notifications: u32,
        size: u64,
    ) -> Result<Self> {
        memory::check_capacity(size)?;
        let shared = SharedSegment::allocate(&node.pool, notifications, size)?;
        let address = shared.data(0, size).expect("allocated with that size");
        Ok(Self::new(node, generation, shared, Backing::Shared, address, size))
    }

    /// A segment on existing memory. If that lies in one of `others`, peers can map it too. Memory
    /// that the CPU cannot write is refused.
    ///
    /// # Safety
    /// The memory must be writable until the segment is withdrawn.
    pub unsafe fn bind<'a>(
        node: &Arc<Node>,
        generation: u64,
        notifications: u32,
        (address, size): (*mut u8, u64),
        mut others: impl Iterator<Item = &'a Self>,
    ) -> Result<Self> {
        mapped_ranges::check_writable(address.addr(), size as usize)?;
        crate::os::checkers::mark_initialised(address.addr(), size as usize);
        let inside = others.find_map(|other| {
            let (parent, notifications) = match &other.backing {
                Backing::Inside { parent, notifications, .. } => (parent, *notifications),
                _ => (&other.shared, other.notifications.len() as u32),
            };
            let offset = parent.offset_of(address, size)?;
            Some(Backing::Inside { parent: Arc::clone(parent), notifications, offset })
        });
        let backing = inside.unwrap_or(Backing::User(AtomicU32::new(0)));
        let shared = SharedSegment::allocate(&node.pool, notifications, 0)?;
        Ok(Self::new(node, generation, shared, backing, address, size))
    }

    /// All memory of this process, as the local side of puts and gets. Its offsets are addresses.
    /// No peer learns of it, and the network has no registration for it.
    pub fn whole_process(node: &Arc<Node>) -> Result<Self> {
        // They count down, so that they never meet the generations of the program's segments.
        static GENERATION: AtomicU64 = AtomicU64::new(u64::MAX);
        let (shared, backing) =
            (SharedSegment::allocate(&node.pool, 0, 0)?, Backing::User(AtomicU32::new(0)));
        let generation = GENERATION.fetch_sub(1, Relaxed);
        Ok(Self::new(node, generation, shared, backing, std::ptr::null_mut(), u64::MAX))
    }

    pub fn is_whole_process(&self) -> bool {
        self.address.is_null()
    }

    fn new(
        node: &Arc<Node>,
        generation: u64,
        shared: SharedSegment,
        backing: Backing,
        address: *mut u8,
        size: u64,
    ) -> Self {
        let shared = Arc::new(shared);
        // SAFETY: the segment keeps the mapping, and lends its parts only for as long as it is borrowed.
        let lasting = unsafe { &*Arc::as_ptr(&shared) };
        let (notifications, state, node) =
            (lasting.notifications(), lasting.state(), Arc::clone(node));
        let summary_lock = SummarySeqlock::default();
        Self {
            generation,
            address,
            size,
            notifications,
            state,
            summary_lock,
            shared,
            backing,
            node,
        }
    }

    /// Unique among all segments that this rank ever has in this job. Never 0.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        self.address
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    pub fn shared(&self) -> &SharedSegment {
        &self.shared
    }

    #[inline]
    pub fn notifications(&self) -> NotificationArray<'_> {
        self.notifications
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        self.state.is_live()
    }

    /// Whether the memory is the program's, so that the segment does not keep it alive.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.backing, Backing::User(_))
    }

    /// How ranks of this node reach the bytes.
    pub fn location(&self) -> DataLocation {
        match self.backing {
            Backing::Shared => DataLocation::Shared,
            Backing::Inside { ref parent, notifications, offset } => {
                DataLocation::Inside { parent: parent.range(), notifications, offset }
            }
            Backing::User(_) => DataLocation::User,
        }
    }

    /// The lowest notification of `range` that is set. The range must exist.
    #[inline]
    pub fn find(&self, range: std::ops::Range<usize>) -> Option<u32> {
        self.notifications.find(range, &self.summary_lock)
    }

    /// Runs `access` on the address of a range, unless it does not fit or the segment is deleted.
    /// Deleting waits for it where the memory could go away.
    #[inline]
    pub fn access<T>(
        &self,
        offset: u64,
        length: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Option<T> {
        if offset > self.size || length as u64 > self.size - offset {
            return None;
        }
        let run = |start| self.is_live().then(|| access(start));
        let start = self.address.wrapping_add(offset as usize);
        let Backing::User(users) = &self.backing else { return run(start) };
        let start = match self.is_whole_process() {
            true => std::ptr::with_exposed_provenance_mut(offset as usize),
            false => start,
        };
        users.fetch_add(1, Relaxed);
        // Pairs with the fence in `withdraw`: that sees the count, or this the deletion.
        fence(SeqCst);
        let result = run(start);
        // Pairs with the Acquire load in `withdraw`.
        users.fetch_sub(1, Release);
        result
    }

    /// Copies in. False, with nothing done, if the range does not fit or the segment is deleted.
    #[inline]
    pub fn store(&self, offset: u64, bytes: &[u8]) -> bool {
        // SAFETY: `access` gives the address of that many bytes of live memory.
        let store = |target: *mut u8| unsafe { copy(bytes.as_ptr(), target, bytes.len()) };
        self.access(offset, bytes.len(), store).is_some()
    }

    /// Copies out. False, with nothing done, if the range does not fit or the segment is deleted.
    #[inline]
    pub fn load(&self, offset: u64, bytes: &mut [u8]) -> bool {
        let length = bytes.len();
        // SAFETY: `access` gives the address of that many bytes of live memory.
        let load = |source: *mut u8| unsafe { copy(source, bytes.as_mut_ptr(), length) };
        self.access(offset, length, load).inspect(|()| settle(bytes)).is_some()
    }

    /// As `store`, into the blocks of a row.
    pub fn scatter(&self, row: Row, bytes: &[u8]) -> bool {
        // SAFETY: `access` gives the address of the row's extent in live memory.
        let scatter = |start| unsafe { row.scatter(bytes, start) };
        self.access(row.offset, row.extent() as usize, scatter).is_some()
    }

    /// As `load`, from the blocks of a row.
    pub fn gather(&self, row: Row, bytes: &mut [u8]) -> bool {
        // SAFETY: `access` gives the address of the row's extent in live memory.
        let gather = |start: *mut u8| unsafe { row.gather(start, bytes) };
        self.access(row.offset, row.extent() as usize, gather).inspect(|()| settle(bytes)).is_some()
    }

    pub fn accumulate_locks(&self) -> &AccumulateLocks {
        // No peer maps the program's memory, so a stopped one must not be able to hold its locks.
        static PRIVATE: LazyLock<AccumulateLocks> = LazyLock::new(AccumulateLocks::default);
        if self.is_borrowed() { &PRIVATE } else { &self.node.own().accumulate_locks }
    }

    /// Combines whole elements into the segment, and gives the number of bytes at the end that it
    /// left out. `None` as for `store`.
    pub fn accumulate(
        &self,
        offset: u64,
        bytes: &[u8],
        how: &Accumulation,
        if_locked: IfLocked,
    ) -> Option<usize> {
        let combine = Combine::decode(*how)?;
        // SAFETY: `access` gives the address of that many bytes of live memory.
        let run = |target: *mut u8| unsafe {
            let (target, source) = ((target, target.addr() as u64), (bytes.as_ptr(), bytes.len()));
            self.accumulate_locks().accumulate(&*self.node, combine, target, source, if_locked)
        };
        self.access(offset, bytes.len(), run)
    }

    /// Lends a copy of a range, since a peer may be writing the range itself. `None` as for `store`.
    #[inline]
    pub fn with_copy<T>(
        &self,
        offset: u64,
        length: usize,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        // SAFETY: `access` gives the address of that many bytes of live memory.
        self.access(offset, length, |start| unsafe { with_snapshot(start, length, read) })
    }

    /// Runs an atomic on a word, and gives the old value. `None` as for `store`.
    pub fn update(&self, offset: u64, update: Update) -> Option<u64> {
        // Bound memory may put the word at any address. Only this process updates such a word.
        static UNALIGNED: Mutex<()> = Mutex::new(());
        self.access(offset, 8, |address| {
            let word = address.cast::<u64>();
            if word.is_aligned() {
                // SAFETY: the word is live and aligned.
                return update.apply(unsafe { AtomicU64::from_ptr(word) });
            }
            let _turn = lock(&UNALIGNED);
            // SAFETY: `access` gives the address of eight bytes of live memory.
            let value = AtomicU64::new(unsafe { word.read_unaligned() });
            let (old, new) = (update.apply(&value), value.into_inner());
            if new != old {
                // SAFETY: as above.
                unsafe { word.write_unaligned(new) };
            }
            old
        })
    }

    /// Publishes earlier stores and wakes the waiters. False if there is no such notification.
    #[inline]
    pub fn notify(&self, id: u32, value: u32) -> bool {
        self.notifications.set(id, value)
    }

    /// Deletes the segment. After success, nothing touches the program's memory any more. It fails
    /// if a rank of this node is still inside a copy at the time `limit`.
    pub fn withdraw(&self, limit: Instant) -> Result<()> {
        self.shared.mark_deleted();
        let Backing::User(users) = &self.backing else { return Ok(()) };
        // This rank's own threads copy on the fast path without counting themselves.
        epoch::await_fast_guards();
        // Pairs with the fence in `access`, and with the one in `CmaSlot::publish`.
        fence(SeqCst);
        // Pairs with the Release decrement in `access`.
        while users.load(Acquire) != 0 {
            std::thread::yield_now();
        }
        let (segment, mut revoked) = (self.shared.range().address, true);
        for rank in self.node.ranks() {
            for slot in &rank.cma_slots {
                revoked &= slot.revoke(segment, limit, || rank.liveness.is_dead());
            }
        }
        ensure!(
            revoked,
            General,
            "a rank of this node is stuck in a copy, which may still change the memory at {:?}",
            self.address
        );
        Ok(())
    }
}
