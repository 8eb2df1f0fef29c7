//! Queues: counting slots, and reporting how the requests in them ended.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Runtime;
use crate::config::QUEUE_MAX;
use crate::error::error;
use crate::sync::{Padded, lock};
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::Topic;
use crate::{Config, ErrorKind, Result, Timeout};

// Reasons why a wait has more to do than to reset the count.
const MISSING: u32 = 1;
const FAILED: u32 = 2;
const NETWORK: u32 = 4;

/// Requests on this node are complete when their call returns, so the counts order nothing.
#[derive(Default)]
pub(super) struct Queue {
    taken: AtomicU32,
    /// The slots, or 0 while the queue does not exist.
    capacity: AtomicU32,
    attention: AtomicU32,
    failure: Mutex<Option<Failure>>,
}

impl Queue {
    /// Takes slots, unless there are too few.
    #[inline(always)]
    pub fn reserve(&self, slots: u32) -> bool {
        let capacity = self.capacity.load(Relaxed);
        let take = |taken: u32| Some(taken + slots).filter(|taken| *taken <= capacity);
        self.taken.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    /// The whole of a wait, unless it gives false.
    #[inline(always)]
    pub fn try_wait(&self) -> bool {
        let plain = self.attention.load(Relaxed) == 0;
        if plain {
            // This may forget the slot of a post that has not returned yet, which then counts as
            // having come before the wait.
            self.taken.store(0, Relaxed);
        }
        plain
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

    #[inline]
    fn exists(&self) -> bool {
        // Pairs with the store in `open`.
        self.capacity.load(Acquire) != 0
    }

    fn open(&self, capacity: u32) {
        self.taken.store(0, Relaxed);
        self.attention.store(0, Relaxed);
        self.capacity.store(capacity, Release);
    }

    fn close(&self) {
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

    /// A queue that may not exist; then it has no slots and `try_wait` gives false.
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

    /// Takes slots for a post, or gives `QueueFull`.
    #[inline]
    pub(super) fn reserve(&self, queue: &Queue, slots: u32) -> Result<()> {
        if slots == 0 || queue.reserve(slots) { Ok(()) } else { Err(ErrorKind::QueueFull.into()) }
    }

    /// Completes what any thread has posted to a queue. It fails once if a request has failed.
    pub fn wait(&self, id: u8, timeout: Timeout) -> Result<()> {
        self.complete_queue(id, &Deadline::new(timeout))
    }

    pub(super) fn complete_queue(&self, id: u8, deadline: &Deadline) -> Result<()> {
        let queue = self.queue(id)?;
        let waited_for = queue.taken.load(Relaxed);
        let mut failure = None;
        if queue.attention.load(Relaxed) & NETWORK != 0 {
            let fabric = self.fabric();
            let mut mark = fabric.mark_queue(id.into());
            self.wait_for(self.bell(Topic::Progress), deadline, |look| {
                look.describe(|| {
                    format!("wait on queue {id}: requests to other nodes are under way")
                });
                Ok(fabric.reached(&mut mark).then_some(()))
            })?;
            failure = fabric.take_failure(id.into());
        }
        // Posts that came during the wait keep their slots.
        let _ =
            queue.taken.fetch_update(Relaxed, Relaxed, |now| Some(now.saturating_sub(waited_for)));
        queue.take_failure().or(failure).map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Empties a queue, and forgets its failed requests.
    pub fn queue_purge(&self, id: u8) -> Result<()> {
        let queue = self.queue(id)?;
        if let Some(fabric) = self.fabric.get() {
            fabric.purge(id.into());
            fabric.take_failure(id.into());
        }
        queue.take_failure();
        queue.taken.store(0, Relaxed);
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
        Ok(self.queue(id)?.taken.load(Relaxed))
    }

    /// How many queues exist.
    pub fn queue_count(&self) -> u32 {
        self.queues.all.iter().filter(|queue| queue.exists()).count() as u32
    }
}
