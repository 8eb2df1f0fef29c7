//! Typed segments: their elements, notifications and atomics.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::create::ObjectKind;
use super::group::Group;
use super::local::Local;
use super::memory::Memory;
use super::observed::observed_hot;
use super::state::JobState;
use super::time_left::time_left;
use crate::error::{ensure, error};
use crate::observe::{Event, Kind, function, is_checking};
use crate::runtime::{self, Transfer, fast_path};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::remote_segment::RemoteSegment;
use crate::{Rank, Result, Timeout};

/// A flag of a segment, which tells its owner that something has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Notification {
    /// Which one: below 65,536.
    pub id: u32,
    /// Anything but 0. It replaces a value that has not been taken yet.
    pub value: u32,
}

/// An array on each member of a group that the others write and read through a
/// [`Queue`](super::Queue). By default each part has 65,536 notifications.
///
/// Dropping it frees this rank's part at once: later writes to it are discarded and reads fail.
///
/// ```
/// use gaspi_rs::{Job, Notification, Queue, Segment, Timeout};
///
/// let job = Job::init(Timeout::BLOCK)?;
/// let segment = Segment::<f64>::new(&job.world(), 4, Timeout::BLOCK)?;
/// let queue = Queue::new(&job)?;
/// let next = (job.rank() + 1) % job.size();
///
/// segment.local().write(0, &[1.5, 2.5])?;
/// let arrived = Notification { id: 0, value: 1 };
/// queue.write_notify(segment.span(..2), segment.at(next, 2), arrived)?;
///
/// assert_eq!(segment.wait_notification(0..1, Timeout::BLOCK)?, arrived);
/// assert_eq!(segment.local().get(3)?, 2.5);
/// queue.wait(Timeout::BLOCK)?;
/// # Ok::<(), gaspi_rs::Error>(())
/// ```
pub struct Segment<'job, T> {
    pub(super) memory: Memory,
    /// The parts that `peer` has lent out. They stay mapped even if C code ends the job.
    peers: Mutex<HashMap<Rank, Arc<RemoteSegment>>>,
    job: PhantomData<&'job JobState>,
    elements: PhantomData<fn(T) -> T>,
}

/// Elements of this rank's part of a segment, from [`Segment::span`].
#[derive(Clone, Copy, Debug)]
pub struct Span<'a, T> {
    segment: &'a Segment<'a, T>,
    start: usize,
    end: usize,
}

/// A place in any member's part of a segment, from [`Segment::at`].
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a, T> {
    segment: &'a Segment<'a, T>,
    pub(super) rank: Rank,
    index: usize,
}

impl<'job, T: Pod> Segment<'job, T> {
    /// Collective: allocates `len` zeroed elements here. Members may differ in `len`.
    pub fn new(group: &Group<'job>, len: usize, timeout: impl Into<Timeout>) -> Result<Self> {
        let kind = ObjectKind::Segment(size_of::<T>());
        let create = || Memory::new::<T>(group, kind, 0, len, &[], timeout.into());
        let (memory, _) =
            function!("Segment::new").observe(|_| Event::new(Kind::SegmentCreate), create)?;
        Ok(Self { memory, peers: Mutex::default(), job: PhantomData, elements: PhantomData })
    }

    /// This rank's elements.
    #[inline]
    pub fn local(&self) -> Local<'_, T> {
        self.memory.segment.elements(0)
    }

    /// The elements of a member that shares memory with this rank, for access with no queue. `None`
    /// for any other member, and for one that has dropped its part.
    pub fn peer(&self, rank: Rank) -> Result<Option<Local<'_, T>>> {
        let (len, id) = (self.len_of(rank)?, self.memory.segment.id);
        let Some(part) = runtime::with(|runtime| runtime.segments.peer_mapping(id, rank))? else {
            return Ok(None);
        };
        let mut peers = lock(&self.peers);
        let mapped = peers.entry(rank).or_insert(part).mapped_or_empty();
        let bytes = mapped.bytes(0, (len * size_of::<T>()) as u64);
        // SAFETY: the elements start on a page, and `peers` keeps them mapped until `self` goes.
        Ok(bytes.map(|bytes| unsafe { Local::new(bytes.start().cast(), len) }))
    }

    /// The number of elements of a member.
    pub fn len_of(&self, rank: Rank) -> Result<usize> {
        self.memory.len_of(rank)
    }

    /// Names a range of this rank's elements. The call that uses it checks it.
    #[inline]
    pub fn span(&self, range: impl RangeBounds<usize>) -> Span<'_, T> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => self.local().len(),
        };
        Span { segment: self, start, end }
    }

    /// Names the elements of `rank` from `index` on. The call that uses it checks it.
    #[inline]
    pub fn at(&self, rank: Rank, index: usize) -> Remote<'_, T> {
        Remote { segment: self, rank, index }
    }

    /// Waits until one of this rank's notifications `ids` is set, clears it and gives it. Of
    /// several it takes the lowest. Each goes to only one of the threads that wait.
    ///
    /// It cannot know who should notify, so a death does not end the wait: use a timeout and
    /// [`Job::dead_ranks`](crate::Job::dead_ranks).
    #[inline]
    pub fn wait_notification(
        &self,
        ids: Range<u32>,
        timeout: impl Into<Timeout>,
    ) -> Result<Notification> {
        let (segment, begin) = (self.memory.segment.id, ids.start);
        function!("Segment::wait_notification").observe(
            |found: Option<&Notification>| {
                Event::wait_and_reset(segment, begin, found.map(|it| it.id))
            },
            || self.wait_and_reset(ids, timeout.into()),
        )
    }

    #[inline]
    fn wait_and_reset(&self, ids: Range<u32>, timeout: Timeout) -> Result<Notification> {
        let deadline = Deadline::new(timeout);
        let (segment, count) = (self.memory.segment.id, ids.end.saturating_sub(ids.start));
        let mut timeout = deadline.timeout();
        loop {
            let found = runtime::with(|runtime| {
                runtime.notifications.waitsome(segment, ids.start, count, timeout)
            })?;
            let id = found.ok_or_else(|| error!(NotificationId, "the range {ids:?} is empty"))?;
            let early = if is_checking() { None } else { fast_path::notify_reset(segment, id) };
            let reset = || runtime::with(|runtime| runtime.notifications.reset(segment, id));
            if let value @ 1.. = early.map_or_else(reset, Ok)? {
                return Ok(Notification { id, value });
            }
            timeout = time_left(&deadline);
        }
    }

    /// Clears one of this rank's notifications, and gives its value if it was set.
    #[inline]
    pub fn take_notification(&self, id: u32) -> Result<Option<u32>> {
        let segment = self.memory.segment.id;
        let value = observed_hot(
            function!("Segment::take_notification"),
            |old| Event::reset(segment, id, old.copied()),
            || fast_path::notify_reset(segment, id),
            |runtime| runtime.notifications.reset(segment, id),
        )?;
        Ok((value != 0).then_some(value))
    }
}

/// These are atomic against each other, from any rank, but not against writes or accumulates.
/// They wait for as long as the target lives.
impl Segment<'_, u64> {
    /// Adds to an element of `rank`, wrapping, and gives its old value.
    #[inline]
    pub fn fetch_add(&self, rank: Rank, index: usize, amount: u64) -> Result<u64> {
        self.memory.check(rank, index, 1)?;
        function!("Segment::fetch_add").observe(
            |_| Event::new(Kind::Atomic).peer(rank),
            || self.memory.fetch_add(rank, index, amount),
        )
    }

    /// Stores `new` in an element of `rank` if it holds `expected`, and gives its old value.
    #[inline]
    pub fn compare_swap(&self, rank: Rank, index: usize, expected: u64, new: u64) -> Result<u64> {
        self.memory.check(rank, index, 1)?;
        function!("Segment::compare_swap").observe(
            |_| Event::new(Kind::Atomic).peer(rank),
            || self.memory.compare_swap(rank, index, expected, new),
        )
    }
}

impl<T: Pod> Span<'_, T> {
    /// The segment's id, and the offset and size in bytes.
    #[inline]
    pub(super) fn bytes(self) -> Result<(u8, u64, u64)> {
        let Self { segment, start, end } = self;
        ensure!(start <= end, LocalOffset, "the range {start}..{end} ends before it starts");
        segment.local().locate(start, end - start)?;
        let bytes = |count| (count * size_of::<T>()) as u64;
        Ok((segment.memory.segment.id, bytes(start), bytes(end - start)))
    }

    /// The transfer between these elements and as many at `remote`.
    #[inline]
    pub(super) fn paired_with(self, remote: Remote<'_, T>) -> Result<Transfer> {
        let (local_segment, local_offset, size) = self.bytes()?;
        let runtime::Remote { segment: remote_segment, offset: remote_offset, .. } =
            remote.holding(self.end - self.start)?;
        Ok(Transfer { local_segment, local_offset, remote_segment, remote_offset, size })
    }
}

impl<T: Pod> Remote<'_, T> {
    /// The place in bytes, if `count` elements fit there.
    #[inline]
    pub(super) fn holding(self, count: usize) -> Result<runtime::Remote> {
        let Self { segment, rank, index } = self;
        segment.memory.check(rank, index, count)?;
        let offset = (index * size_of::<T>()) as u64;
        Ok(runtime::Remote { rank, segment: segment.memory.segment.id, offset })
    }
}

impl<T> fmt::Debug for Segment<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment").field("id", &self.memory.segment.id).finish_non_exhaustive()
    }
}
