//! The shared part of a segment: its state, its notifications, and its data unless they are bound.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use super::notifications::{NotificationArray, summary_words};
use super::pool::{HUGE_PAGE, Pool, ShmMapping, ShmRange, whole_pages};
use crate::Result;
use crate::error::ensure;
use crate::os::mapping::Shared;
use crate::os::numa;
use crate::sync::Padded;
use crate::sync::event_count::EventCount;

/// What pages read as once they have been given back.
const FREED: u32 = 0;
const LIVE: u32 = 1;
const DELETED: u32 = 2;

#[repr(C)]
struct Header {
    state: Padded<AtomicU32>,
    event: Padded<EventCount>,
}

// SAFETY: `repr(C)`, and atomics only.
unsafe impl Shared for Header {}

/// Where the notifications and the data start, for `count` notifications.
fn offsets(count: u32) -> (usize, usize) {
    let cells = (size_of::<Header>() + 8 * summary_words(count as usize)).next_multiple_of(128);
    (cells, whole_pages(cells as u64 + 4 * u64::from(count)) as usize)
}

/// A mapping of a segment's shared part, by its owner or a peer.
pub struct SharedSegment {
    memory: ShmMapping,
    notifications: u32,
}

impl SharedSegment {
    pub fn allocate(pool: &Arc<Pool>, notifications: u32, size: u64) -> Result<Self> {
        let start = offsets(notifications).1 as u64;
        let alignment = if size >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let memory = pool.allocate_aligned(size.saturating_add(start), start, alignment)?;
        if size > 0 {
            numa::place_near_caller(memory.mapping());
        }
        let segment = Self::new(memory, notifications);
        // Peers learn of the segment through a Release store that comes later.
        segment.header().state.store(LIVE, SeqCst);
        Ok(segment)
    }

    pub fn attach(pool: &Arc<Pool>, range: ShmRange, notifications: u32) -> Result<Self> {
        let fits = offsets(notifications).1 as u64 <= range.length;
        ensure!(fits, General, "{range:?} cannot hold {notifications} notifications");
        let memory = pool.attach(range)?;
        memory.mapping().omit_from_dumps();
        Ok(Self::new(memory, notifications))
    }

    fn new(memory: ShmMapping, notifications: u32) -> Self {
        let start = offsets(notifications).1;
        // The advice of whichever rank touches a page first decides, so every mapping gives it.
        if memory.range().length - start as u64 >= HUGE_PAGE {
            memory.mapping().prefer_huge_pages(start);
        }
        Self { memory, notifications }
    }

    fn header(&self) -> &Header {
        self.memory.mapping().get(0)
    }

    pub fn range(&self) -> ShmRange {
        self.memory.range()
    }

    pub fn state(&self) -> State<'_> {
        State(&self.header().state)
    }

    pub fn mark_deleted(&self) {
        // SeqCst pairs with the fences of those who announce a copy and then check the state.
        self.header().state.store(DELETED, SeqCst);
        self.header().event.wake();
    }

    pub fn notifications(&self) -> NotificationArray<'_> {
        let (mapping, count) = (self.memory.mapping(), self.notifications as usize);
        NotificationArray {
            cells: mapping.slice(offsets(self.notifications).0, count),
            summary: mapping.slice(size_of::<Header>(), summary_words(count)),
            event: &self.header().event,
        }
    }

    /// The address of `size` bytes at `offset` of the data, if they lie inside.
    pub fn data(&self, offset: u64, size: u64) -> Option<*mut u8> {
        let start = offset.checked_add(offsets(self.notifications).1 as u64)?;
        (start.checked_add(size)? <= self.range().length)
            .then(|| self.memory.mapping().bytes(start as usize, size as usize))
    }

    /// Where in the data the `size` bytes at `address` lie, if they do.
    pub fn offset_of(&self, address: *mut u8, size: u64) -> Option<u64> {
        let offset = address.addr().checked_sub(self.data(0, 0)?.addr())? as u64;
        self.data(offset, size).map(|_| offset)
    }
}

impl Drop for SharedSegment {
    fn drop(&mut self) {
        // A peer's late requests may have brought pages back after the owner freed them.
        self.memory.frees = self.memory.frees || self.header().state.load(Acquire) == FREED;
    }
}

/// Whether a segment still exists.
#[derive(Clone, Copy)]
pub struct State<'a>(&'a AtomicU32);

impl State<'_> {
    pub fn gone() -> Self {
        static GONE: AtomicU32 = AtomicU32::new(FREED);
        State(&GONE)
    }

    #[inline(always)]
    pub fn is_live(self) -> bool {
        // Pairs with the store in `mark_deleted`.
        self.0.load(Acquire) == LIVE
    }

    /// Whether its pages have been given back.
    pub fn is_freed(self) -> bool {
        // Keeps later loads from the pages after this one.
        self.0.load(Acquire) == FREED
    }
}
