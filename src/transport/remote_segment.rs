//! What this rank knows of one segment of one rank, and the way to its bytes.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Arc, LazyLock};

use super::descriptor::{DataLocation, Descriptor};
use super::local_segment::LocalSegment;
use super::request::{Direction, Update};
use super::shm::node::{LivenessWord, Node};
use crate::error::error;
use crate::memory::copy::{copy, copy_piece};
use crate::memory::notifications::NotificationArray;
use crate::memory::shared_segment::{SharedSegment, State};
use crate::sync::epoch::Guard;
use crate::sync::event_count::EventCount;
use crate::{Rank, Result};

/// The way to a segment.
pub enum Route {
    Own(Arc<LocalSegment>),
    /// On this node, with its shared memory, and that of the segment that it lies in, if any.
    Mapped(Box<SharedSegment>, Option<SharedSegment>),
    /// On this node and not used yet, or on another node.
    Unmapped,
}

/// The parts of a segment that are mapped here.
#[derive(Clone, Copy)]
pub struct MappedSegment<'a> {
    /// The size plus 1, or 0 if the bytes are in another process.
    bound: u64,
    data: *mut u8,
    pub state: State<'a>,
    pub owner: &'a LivenessWord,
    pub notifications: NotificationArray<'a>,
}

// SAFETY: the pointer is to memory that is meant to be shared, and no reference to it is made.
unsafe impl Send for MappedSegment<'_> {}
// SAFETY: as above.
unsafe impl Sync for MappedSegment<'_> {}

/// A checked range of mapped bytes.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    start: *mut u8,
    length: usize,
    _mapping: PhantomData<&'a MappedSegment<'a>>,
}

impl MappedSegment<'_> {
    /// Whether the segment exists and its owner is there.
    #[inline(always)]
    pub fn is_served(&self) -> bool {
        self.state.is_live() && !self.owner.is_dead()
    }

    #[inline(always)]
    pub fn bytes(&self, offset: u64, length: u64) -> Option<Bytes<'_>> {
        (offset.checked_add(length)? < self.bound).then(|| self.checked_bytes(offset, length))
    }

    /// As `bytes` for any offset and one length, with one comparison each.
    #[inline(always)]
    pub fn pieces<'a>(&'a self, length: u64) -> impl Fn(u64) -> Option<Bytes<'a>> {
        let offsets = self.bound.saturating_sub(length);
        move |offset| (offset < offsets).then(|| self.checked_bytes(offset, length))
    }

    #[inline(always)]
    fn checked_bytes(&self, offset: u64, length: u64) -> Bytes<'_> {
        let start = self.data.wrapping_add(offset as usize);
        Bytes { start, length: length as usize, _mapping: PhantomData }
    }

    /// The bytes that are mapped, or all ones if none are.
    #[inline(always)]
    pub fn size(&self) -> u64 {
        self.bound.wrapping_sub(1)
    }

    /// The word at `offset`, if it is mapped and aligned.
    #[inline(always)]
    pub fn word(&self, offset: u64) -> Option<&AtomicU64> {
        let word = self.bytes(offset, 8)?.start.cast::<u64>();
        // SAFETY: the word is mapped while `self` is borrowed, and aligned.
        word.is_aligned().then(|| unsafe { AtomicU64::from_ptr(word) })
    }

    /// After a read: whether the owner can have freed the memory only after it.
    #[inline(always)]
    pub fn outlived_read(&self) -> bool {
        // Keeps the copy's loads before the load of the state, which pairs with `mark_deleted`.
        fence(Acquire);
        self.state.is_live()
    }
}

impl Bytes<'_> {
    #[inline(always)]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        self.length
    }

    /// As `transfer`, for loops over many small pieces.
    #[inline(always)]
    pub fn transfer_piece(self, direction: Direction, remote: Bytes<'_>) {
        let (from, to) = direction.source_and_target(self.start, remote.start);
        // SAFETY: both ranges were checked against mappings that are still borrowed.
        unsafe { copy_piece(from, to, self.length.min(remote.length)) }
    }

    /// Copies as much as both hold, between this local range and `remote`.
    #[inline(always)]
    pub fn transfer(self, direction: Direction, remote: Bytes<'_>) {
        let (from, to) = direction.source_and_target(self.start, remote.start);
        // SAFETY: both ranges were checked against mappings that are still borrowed.
        unsafe { copy(from, to, self.length.min(remote.length)) }
    }
}

/// Names a segment among all that its owner ever has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SegmentName {
    pub id: u8,
    pub generation: u64,
}

/// The segment table, for the transport's work on requests whose call has returned.
pub trait SegmentLookup: Send + Sync {
    /// A segment of a rank of this node, mapped. `None` if it is unknown here or has been replaced.
    fn find<'a>(
        &'a self,
        guard: &'a Guard,
        owner: Rank,
        name: SegmentName,
    ) -> Option<&'a RemoteSegment>;
}

/// A segment of any rank, this one included.
#[repr(C)]
pub struct RemoteSegment {
    /// Points into `route` and `_node`.
    mapped: MappedSegment<'static>,
    pub descriptor: Descriptor,
    pub route: Route,
    _node: Option<Arc<Node>>,
}

impl RemoteSegment {
    #[inline]
    pub fn name(&self) -> SegmentName {
        SegmentName { id: self.descriptor.id, generation: self.descriptor.key.generation }
    }

    /// Whether the bytes are in memory that only their owner's process maps.
    #[inline]
    pub fn is_user_memory(&self) -> bool {
        matches!(self.descriptor.location, DataLocation::User)
    }

    pub fn unmapped(descriptor: Descriptor) -> Self {
        static NOBODY: LazyLock<(EventCount, LivenessWord)> = LazyLock::new(Default::default);
        let notifications = NotificationArray { cells: &[], summary: &[], event: &NOBODY.0 };
        let mapped = MappedSegment {
            bound: 0,
            data: std::ptr::null_mut(),
            state: State::gone(),
            owner: &NOBODY.1,
            notifications,
        };
        Self { mapped, descriptor, route: Route::Unmapped, _node: None }
    }

    pub fn own(node: &Arc<Node>, descriptor: Descriptor, local: Arc<LocalSegment>) -> Self {
        let data = Some(local.address());
        Self::with_route(node, node.me, descriptor, data, Route::Own(local))
    }

    /// Maps the segment of `local_rank`.
    pub fn attach(node: &Arc<Node>, local_rank: usize, descriptor: Descriptor) -> Result<Self> {
        let shared =
            SharedSegment::attach(&node.pool, descriptor.shared, descriptor.notifications)?;
        let inside = |shared: &SharedSegment, offset| {
            let data = shared.data(offset, descriptor.size);
            data.ok_or_else(|| error!(General, "{descriptor:?} lies outside its memory"))
        };
        let (data, parent) = match descriptor.location {
            DataLocation::Shared => (Some(inside(&shared, 0)?), None),
            DataLocation::Inside { parent, notifications, offset } => {
                let parent = SharedSegment::attach(&node.pool, parent, notifications)?;
                (Some(inside(&parent, offset)?), Some(parent))
            }
            DataLocation::User => (None, None),
        };
        Ok(Self::with_route(
            node,
            local_rank,
            descriptor,
            data,
            Route::Mapped(Box::new(shared), parent),
        ))
    }

    fn with_route(
        node: &Arc<Node>,
        local_rank: usize,
        descriptor: Descriptor,
        data: Option<*mut u8>,
        route: Route,
    ) -> Self {
        let shared: &SharedSegment = match &route {
            Route::Own(local) => local.shared(),
            Route::Mapped(shared, _) => shared,
            Route::Unmapped => unreachable!("both callers have mapped it"),
        };
        let mapped = MappedSegment {
            bound: data.map_or(0, |_| descriptor.size + 1),
            data: data.unwrap_or_default(),
            state: shared.state(),
            owner: &node.ranks()[local_rank].liveness,
            notifications: shared.notifications(),
        };
        // SAFETY: it points into mappings that `route` and `_node` keep, and `mapped` lends it only for as
        // long as the segment is borrowed.
        let mapped =
            unsafe { std::mem::transmute::<MappedSegment<'_>, MappedSegment<'static>>(mapped) };
        Self { mapped, descriptor, route, _node: Some(Arc::clone(node)) }
    }

    #[inline(always)]
    pub fn mapped(&self) -> Option<&MappedSegment<'_>> {
        (!matches!(self.route, Route::Unmapped)).then_some(&self.mapped)
    }

    /// Saves a branch: a segment that is not mapped looks like an empty, deleted one.
    #[inline(always)]
    pub fn mapped_or_empty(&self) -> &MappedSegment<'_> {
        &self.mapped
    }

    /// After an atomic that found `old`: whether it came before the owner freed the memory. The
    /// owner may have deleted the segment because it saw that very update.
    #[inline(always)]
    pub fn outlived_update(&self, word: &AtomicU64, update: Update, old: u64) -> bool {
        self.mapped.outlived_read() || old != 0 || self.update_of_zero_was_timely(word, update)
    }

    /// Freed pages read as zeros, so a change that has vanished from them was made before.
    #[cold]
    fn update_of_zero_was_timely(&self, word: &AtomicU64, update: Update) -> bool {
        let state = match &self.route {
            Route::Mapped(_, Some(parent)) => parent.state(),
            _ => self.mapped.state,
        };
        let changed = AtomicU64::new(0);
        update.apply(&changed);
        !state.is_freed() || changed.into_inner() != 0 && word.load(Acquire) == 0
    }

    /// The segment itself, if it is this rank's.
    #[inline]
    pub fn local(&self) -> Option<&Arc<LocalSegment>> {
        match &self.route {
            Route::Own(local) => Some(local),
            _ => None,
        }
    }
}
