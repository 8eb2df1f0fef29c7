//! A stream as this rank's threads share it: its lock, and what they may ask without the lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::stream::{Options, ShortWrite, Stream};
use crate::memory::strided::Shape;
use crate::sync::BriefLock;
use crate::transport::local_segment::LocalSegment;
use crate::transport::operation::Operation;
use crate::transport::remote_segment::{SegmentLookup, SegmentName};
use crate::transport::request::{Failure, Update};
use crate::transport::shm::direct::Target;
use crate::transport::shm::node::WaitChannel;

/// A channel stops being active once it has had nothing to do for this long.
const IDLE_TIME: Duration = Duration::from_millis(2);

struct Locked {
    stream: Stream,
    /// Posts up to this number have been purged, so nobody asks for their results.
    purged: u64,
    /// What the service thread last saw of `completed`, and since when.
    seen: (u64, Instant),
}

/// Posts are numbered from 1. While a channel is active, the target's waiting threads poll its ring,
/// and this rank's service thread sees to it that requests leave with no further call.
#[repr(align(128))]
pub struct Channel {
    target: Target,
    locked: BriefLock<Locked>,
    // These change only under the lock.
    posted: AtomicU64,
    completed: AtomicU64,
    has_results: AtomicBool,
    needs_poster: AtomicBool,
    is_active: AtomicBool,
}

impl Channel {
    pub fn new(target: Target, options: Options) -> Self {
        let stream = Stream::new(target.clone(), options);
        let locked = BriefLock::new(Locked { stream, purged: 0, seen: (0, Instant::now()) });
        let (posted, completed, has_results, needs_poster, is_active) = Default::default();
        Self { target, locked, posted, completed, has_results, needs_poster, is_active }
    }

    /// Whether all posts are complete, so that a new one may go directly.
    #[inline]
    pub fn is_idle(&self) -> bool {
        // Pairs with the Release store in `publish`.
        self.completed.load(Acquire) >= self.posted.load(Relaxed)
    }

    /// A hint that there are replies to collect or operations to start.
    #[inline]
    pub fn needs_poster(&self) -> bool {
        self.needs_poster.load(Relaxed)
    }

    /// Gives the number of the post. `activate` runs if the channel becomes active.
    #[inline]
    pub fn post<'a>(
        &self,
        table: &dyn SegmentLookup,
        mut operations: impl Iterator<Item = Operation<'a>>,
        activate: impl FnOnce(),
    ) -> u64 {
        let mut locked = self.locked.lock();
        let number = self.posted.load(Relaxed) + 1;
        // A shared copy needs the target's attention before the post is over.
        let mut activate = Some(activate);
        operations.all(|operation| {
            if !self.is_active.load(Relaxed) && locked.stream.will_queue(&operation) {
                self.activate(&mut locked, &mut activate);
            }
            locked.stream.post(table, number, operation)
        });
        if !self.is_active.load(Relaxed) && locked.stream.oldest_post().is_some() {
            self.activate(&mut locked, &mut activate);
        }
        self.posted.store(number, Relaxed);
        self.publish(&mut locked);
        number
    }

    /// As [`Self::post`], for the blocks of a shape. So many operations are always worth queueing.
    pub fn post_blocks(
        &self,
        table: &dyn SegmentLookup,
        first: Operation<'_>,
        shape: &Shape,
        activate: impl FnOnce(),
    ) -> u64 {
        let mut locked = self.locked.lock();
        let number = self.posted.load(Relaxed) + 1;
        if !self.is_active.load(Relaxed) {
            self.activate(&mut locked, &mut Some(activate));
        }
        locked.stream.post_blocks(table, number, first, shape);
        self.posted.store(number, Relaxed);
        self.publish(&mut locked);
        number
    }

    /// As [`Self::post`], but it waits for nothing. `None` if nothing has been done.
    #[inline(always)]
    pub fn try_append(&self, write: &ShortWrite<'_>) -> Option<u64> {
        let mut locked = self.locked.try_lock()?;
        let number = self.posted.load(Relaxed) + 1;
        (self.is_active.load(Relaxed) && locked.stream.try_append(number, write)).then(|| {
            // No post has ended, so the rest of what `publish` shows is still true.
            self.posted.store(number, Relaxed);
            self.needs_poster.store(locked.stream.needs_poster(), Relaxed);
            number
        })
    }

    /// Gives the number of the post, or `None` if the ring is full.
    pub fn post_atomic(
        &self,
        (segment, offset): (SegmentName, u64),
        update: Update,
        activate: impl FnOnce(),
    ) -> Result<Option<u64>, Failure> {
        let mut locked = self.locked.lock();
        let number = self.posted.load(Relaxed) + 1;
        if !locked.stream.post_atomic(number, segment, offset, update)? {
            return Ok(None);
        }
        if !self.is_active.load(Relaxed) {
            self.activate(&mut locked, &mut Some(activate));
        }
        self.posted.store(number, Relaxed);
        self.publish(&mut locked);
        Ok(Some(number))
    }

    #[cold]
    fn activate(&self, locked: &mut Locked, announce: &mut Option<impl FnOnce()>) {
        (locked.stream.is_busy, locked.seen.1) = (true, Instant::now());
        self.is_active.store(true, Relaxed);
        // The target's service thread is woken with a fence, after which it sees this.
        self.target.node.ranks()[self.target.local_rank].active_request_rings.fetch_add(1, Relaxed);
        announce.take().into_iter().for_each(|announce| announce());
        self.target.node.own().event(WaitChannel::Service).wake();
    }

    #[inline]
    fn publish(&self, Locked { stream, purged, .. }: &mut Locked) {
        if !stream.results.is_empty() {
            stream.results.retain(|(post, _)| post > purged);
        }
        self.has_results.store(!stream.results.is_empty(), Relaxed);
        self.needs_poster.store(stream.needs_poster(), Relaxed);
        let completed = stream.oldest_post().map_or(self.posted.load(Relaxed), |post| post - 1);
        // Pairs with `is_idle` and `take_outcome`, which then see the effects and the results.
        self.completed.store(completed, Release);
    }

    /// Runs `work` on the stream, unless another thread is at it.
    #[inline]
    fn try_with<T>(&self, work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
        let mut locked = self.locked.try_lock()?;
        let value = work(&mut locked.stream);
        self.publish(&mut locked);
        Some(value)
    }

    /// Does what can be done without waiting, and says whether anything has moved.
    #[inline]
    pub fn advance(&self, table: &dyn SegmentLookup) -> bool {
        self.try_with(|stream| stream.advance(table)) == Some(true)
    }

    /// Completes everything, unless that takes waiting for more than a few microseconds.
    pub fn flush(&self, table: &dyn SegmentLookup) {
        self.try_with(|stream| stream.flush(table));
    }

    /// Whether an unfinished operation may have yet to read or write `segment`.
    pub fn uses(&self, segment: &LocalSegment) -> bool {
        self.needs_poster() && self.try_with(|stream| stream.uses(segment)) != Some(false)
    }

    /// `None` until the post is complete. A failure, or the old value of an atomic, is given once.
    #[inline]
    pub fn take_outcome(&self, number: u64) -> Option<Result<u64, Failure>> {
        // Pairs with the Release store in `publish`.
        if self.completed.load(Acquire) < number {
            return None;
        }
        if !self.has_results.load(Relaxed) {
            return Some(Ok(0));
        }
        let mut locked = self.locked.lock();
        let results = &mut locked.stream.results;
        let index = results.iter().position(|(post, _)| *post == number);
        let outcome = index.and_then(|index| results.remove(index)).map_or(Ok(0), |(_, it)| it);
        self.has_results.store(!results.is_empty(), Relaxed);
        Some(outcome)
    }

    /// Forgets the results of all posts so far. With `discard`, what has not started never will.
    pub fn purge(&self, discard: bool) {
        let mut locked = self.locked.lock();
        locked.purged = self.posted.load(Relaxed);
        if discard {
            locked.stream.drop_backlog();
        }
        self.publish(&mut locked);
    }

    /// The service thread's visit.
    pub fn tend(&self, table: &dyn SegmentLookup) -> Tended {
        let Some(mut locked) =
            self.is_active.load(Relaxed).then(|| self.locked.try_lock()).flatten()
        else {
            return Tended::Nothing;
        };
        let before = self.completed.load(Relaxed);
        // This thread may have taken the core of a target that was serving until now. Coming back
        // sooner because of that would only interrupt it more often.
        let was_served = locked.stream.advance(table) && locked.stream.target_serves();
        locked.stream.flush(table);
        self.publish(&mut locked);
        let completed = self.completed.load(Relaxed);
        if completed != locked.seen.0 {
            locked.seen = (completed, Instant::now());
            // Whichever thread completed those posts, another may have fallen asleep over them.
            self.target.node.own().event(WaitChannel::Progress).wake();
        } else if self.is_idle() && locked.seen.1.elapsed() >= IDLE_TIME {
            locked.stream.is_busy = false;
            self.is_active.store(false, Relaxed);
            let target = &self.target.node.ranks()[self.target.local_rank];
            target.active_request_rings.fetch_sub(1, Relaxed);
            return Tended::Deactivated;
        }
        let has_taken_over = completed != before && !was_served && !locked.stream.target_serves();
        if has_taken_over { Tended::TookOver } else { Tended::Nothing }
    }
}

/// What a visit of the service thread came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tended {
    Nothing,
    /// It found requests that neither rank's other threads had seen to.
    TookOver,
    Deactivated,
}
