//! Queues: counting slots, and reporting how the requests in them ended.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Runtime;
use super::completions::Tracked;
use crate::config::QUEUE_MAX;
use crate::error::error;
use crate::sync::biased::Biased;
use crate::sync::epoch::QuickPin;
use crate::sync::{Padded, lock};
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::Topic;
use crate::{Config, Result, Timeout};

// Reasons why a wait has more to do than to reset the count.
const MISSING: u32 = 1;
const FAILED: u32 = 2;
const NETWORK: u32 = 4;
const TRACKED: u32 = 8;

/// Requests on this node are complete when their call returns, so the counts order nothing.
#[derive(Default)]
pub(super) struct Queue {
    /// The slots of untagged requests.
    taken: Biased,
    /// The slots that tagged requests leave for them, or 0 while the queue does not exist.
    capacity: AtomicU32,
    attention: AtomicU32,
    failure: Mutex<Option<Failure>>,
    pub tracked: Mutex<Tracked>,
}

impl Queue {
    #[inline(always)]
    fn take(&self, slots: u32) -> impl Fn(u32) -> Option<u32> {
        let capacity = self.capacity.load(Relaxed);
        move |taken| Some(taken + slots).filter(|taken| *taken <= capacity)
    }

    /// Takes slots, unless there are too few.
    #[inline]
    pub fn reserve(&self, slots: u32) -> bool {
        self.taken.update(self.take(slots)).is_some()
    }

    /// After false, `reserve` may still succeed.
    #[inline(always)]
    pub fn reserve_quickly(&self, pin: &QuickPin, slots: u32) -> bool {
        self.taken.update_quickly(pin, self.take(slots))
    }

    /// The whole of a wait, unless it gives false. It may free the slot of a post that has not
    /// returned yet, which then counts as having come before the wait.
    #[inline(always)]
    pub fn wait_quickly(&self, pin: &QuickPin) -> bool {
        self.attention.load(Relaxed) == 0
            && (self.untagged() == 0 || self.taken.update_quickly(pin, |_| Some(0)))
    }

    /// Makes the next wait fail.
    #[cold]
    pub fn fail(&self, failure: Failure) {
        let mut first = lock(&self.failure);
        first.get_or_insert(failure);
        self.attention.fetch_or(FAILED, Relaxed);
    }

    fn take_failure(&self) -> Option<Failure> {
        if self.attention.load(Relaxed) & FAILED == 0 {
            return None;
        }
        let mut first = lock(&self.failure);
        self.attention.fetch_and(!FAILED, Relaxed);
        first.take()
    }

    /// Called before a post to another node.
    #[inline]
    pub fn use_network(&self) {
        if self.attention.load(Relaxed) & NETWORK == 0 {
            self.attention.fetch_or(NETWORK, Relaxed);
        }
    }

    /// Called before a submit, which may wait for the slots that a wait frees.
    pub fn track(&self) {
        if self.attention.load(Relaxed) & TRACKED == 0 {
            self.attention.fetch_or(TRACKED, Relaxed);
        }
    }

    #[inline(always)]
    pub fn untagged(&self) -> u32 {
        self.taken.get()
    }

    pub fn has_room(&self) -> bool {
        self.untagged() < self.capacity.load(Relaxed)
    }

    /// Frees up to `slots` slots of untagged requests, and says how many.
    pub fn release(&self, slots: u32) -> u32 {
        // A thread that only finds the queue empty does not take it from the one that posts.
        if slots == 0 || self.untagged() == 0 {
            return 0;
        }
        let free = |taken: u32| Some(taken.saturating_sub(slots));
        self.taken.update(free).map_or(0, |taken| taken.min(slots))
    }

    /// Takes a slot for a tagged request, unless there is none.
    pub fn reserve_tagged(&self) -> bool {
        let mut tracked = lock(&self.tracked);
        let has_room = self.has_room();
        if has_room {
            self.capacity.fetch_sub(1, Relaxed);
            tracked.slots += 1;
        }
        has_room
    }

    pub fn release_tagged(&self, tracked: &mut Tracked, slots: u32) {
        // A request that was on its way into the list when the queue was deleted has no slot.
        let slots = slots.min(tracked.slots);
        tracked.slots -= slots;
        self.capacity.fetch_add(slots, Relaxed);
    }

    #[inline]
    pub fn exists(&self) -> bool {
        // Pairs with the store in `open`.
        self.attention.load(Acquire) & MISSING == 0
    }

    fn open(&self, capacity: u32) {
        self.capacity.store(capacity, Relaxed);
        self.attention.store(0, Release);
    }

    fn close(&self) {
        let mut tracked = lock(&self.tracked);
        *tracked = Tracked::default();
        self.capacity.store(0, Relaxed);
        self.attention.store(MISSING, Relaxed);
    }
}

pub(super) struct Queues {
    all: [Padded<Queue>; QUEUE_MAX],
    /// Held to create or delete one.
    changing: Mutex<()>,
}

impl Queues {
    pub fn new(config: &Config) -> Self {
        let queues = Self { all: Default::default(), changing: Mutex::default() };
        let (open, closed) = queues.all.split_at(config.queue_num as usize);
        open.iter().for_each(|queue| queue.open(config.queue_size_max));
        closed.iter().for_each(|queue| queue.close());
        queues
    }

    /// A queue that may not exist; then it has no slots and `wait_quickly` gives false.
    #[inline(always)]
    pub fn get(&self, id: u8) -> Option<&Queue> {
        self.all.get(usize::from(id)).map(|queue| &queue.0)
    }
}

impl Runtime {
    #[inline]
    pub(super) fn queue(&self, id: u8) -> Result<&Queue> {
        let queue = self.queues.get(id).filter(|queue| queue.exists());
        queue.ok_or_else(|| error!(Queue, "there is no queue {id}"))
    }

    /// Completes what any thread has posted to a queue. It fails once if a request has failed.
    pub fn wait(&self, id: u8, timeout: Timeout) -> Result<()> {
        self.complete_queue(id, &Deadline::new(timeout))
    }

    pub(super) fn complete_queue(&self, id: u8, deadline: &Deadline) -> Result<()> {
        let queue = self.queue(id)?;
        let waited_for = queue.untagged();
        if queue.attention.load(Relaxed) & NETWORK != 0 {
            let fabric = self.fabric();
            let mut mark = fabric.mark_queue(id.into());
            self.wait_for(self.bell(Topic::Progress), deadline, |look| {
                look.describe(|| {
                    format!("wait on queue {id}: requests to other nodes are under way")
                });
                Ok(fabric.reached(&mut mark).then_some(()))
            })?;
        }
        // Posts that came during the wait keep their slots.
        queue.release(waited_for);
        if queue.attention.load(Relaxed) & TRACKED != 0 {
            lock(&queue.tracked).forget_untagged();
            self.bell(Topic::Progress).ring();
        }
        self.take_queue_failure(id, queue).map_or(Ok(()), |failure| Err(failure.into()))
    }

    pub(super) fn take_queue_failure(&self, id: u8, queue: &Queue) -> Option<Failure> {
        let far = self.fabric.get().and_then(|fabric| fabric.take_failure(id.into()));
        queue.take_failure().or(far)
    }

    /// Empties a queue, and forgets its failed requests.
    pub fn queue_purge(&self, id: u8) -> Result<()> {
        let queue = self.queue(id)?;
        if let Some(fabric) = self.fabric.get() {
            fabric.purge(id.into());
        }
        self.take_queue_failure(id, queue);
        let mut tracked = lock(&queue.tracked);
        let tagged = tracked.tagged.drain(..).count() as u32;
        queue.release_tagged(&mut tracked, tagged);
        tracked.forget_untagged();
        queue.release(u32::MAX);
        self.bell(Topic::Progress).ring();
        Ok(())
    }

    /// Makes a queue with the lowest free id.
    pub fn queue_create(&self) -> Result<u8> {
        let _turn = lock(&self.queues.changing);
        let id = self.queues.all.iter().position(|queue| !queue.exists());
        let id = id.ok_or_else(|| error!(General, "all {QUEUE_MAX} queues exist"))?;
        self.queues.all[id].open(self.config.queue_size_max);
        Ok(id as u8)
    }

    /// Frees a queue's id. Its requests still arrive.
    pub fn queue_delete(&self, id: u8) -> Result<()> {
        let _turn = lock(&self.queues.changing);
        self.queue_purge(id)?;
        self.queue(id).map(Queue::close)
    }

    /// The slots taken since the last wait.
    #[inline]
    pub fn queue_size(&self, id: u8) -> Result<u32> {
        let queue = self.queue(id)?;
        Ok(queue.untagged()
            + self.config.queue_size_max.saturating_sub(queue.capacity.load(Relaxed)))
    }

    /// How many queues exist.
    pub fn queue_count(&self) -> u32 {
        self.queues.all.iter().filter(|queue| queue.exists()).count() as u32
    }
}
