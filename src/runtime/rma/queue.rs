//! Queues: counting slots, and reporting how the requests in them ended.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use crate::config::QUEUE_MAX;
use crate::error::error;
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::biased::Biased;
use crate::sync::epoch::FastGuard;
use crate::sync::{Padded, lock};
use crate::timeout::Deadline;
use crate::transport::ofi::{Mark, Ticket};
use crate::transport::request::Failure;
use crate::transport::shm::node::WaitChannel;
use crate::{Result, Timeout};

// Reasons why a wait has more to do than to reset the count.
const MISSING: u32 = 1;
const FAILED: u32 = 2;
const NETWORK: u32 = 4;
const TRACKED: u32 = 8;

/// Requests on this node are complete when their call returns, so the counts order nothing.
#[derive(Default)]
pub struct Queue {
    /// The slots of untagged requests.
    taken: Biased,
    /// The slots that tagged requests leave for them, or 0 while the queue does not exist.
    capacity: AtomicU32,
    attention: AtomicU32,
    failure: Mutex<Option<Failure>>,
    pub tracked: Mutex<Tracked>,
}

/// The requests of one queue that have yet to be handed out.
#[derive(Default)]
pub struct Tracked {
    pub tagged: VecDeque<(u64, Ticket)>,
    /// Slots that belong to tagged requests, some of which may still be on their way into the list.
    pub slots: u32,
    /// How many untagged requests are complete once the mark is reached.
    pub untagged: Option<(u32, Option<Mark>)>,
}

impl Tracked {
    /// After a wait or a purge has freed the untagged slots.
    pub fn forget_untagged(&mut self) {
        self.untagged = None;
    }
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
    pub fn try_reserve_fast(&self, guard: &FastGuard, slots: u32) -> bool {
        self.taken.try_update_fast(guard, self.take(slots))
    }

    /// The whole of a wait, unless it gives false. It may free the slot of a post that has not
    /// returned yet, which then counts as having come before the wait.
    #[inline(always)]
    pub fn try_wait_fast(&self, guard: &FastGuard) -> bool {
        self.attention.load(Relaxed) == 0
            && (self.untagged() == 0 || self.taken.try_update_fast(guard, |_| Some(0)))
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

/// The program's queues.
pub struct Queues {
    context: Arc<Context>,
    all: [Padded<Queue>; QUEUE_MAX],
    /// Held to create or delete one.
    changing: Mutex<()>,
}

impl Queues {
    pub fn new(context: &Arc<Context>) -> Self {
        let all: [Padded<Queue>; QUEUE_MAX] = Default::default();
        let (open, closed) = all.split_at(context.config.queue_num as usize);
        open.iter().for_each(|queue| queue.open(context.config.queue_size_max));
        closed.iter().for_each(|queue| queue.close());
        Self { context: Arc::clone(context), all, changing: Mutex::default() }
    }

    /// A queue that may not exist; then it has no slots and `try_wait_fast` gives false.
    #[inline(always)]
    pub fn get(&self, id: u8) -> Option<&Queue> {
        self.all.get(usize::from(id)).map(|queue| &queue.0)
    }

    #[inline]
    pub fn existing(&self, id: u8) -> Result<&Queue> {
        let queue = self.get(id).filter(|queue| queue.exists());
        queue.ok_or_else(|| error!(Queue, "there is no queue {id}"))
    }

    /// Completes what any thread has posted to a queue. It fails once if a request has failed.
    pub fn wait(&self, id: u8, timeout: Timeout) -> Result<()> {
        self.complete(id, &Deadline::new(timeout))
    }

    pub fn complete(&self, id: u8, deadline: &Deadline) -> Result<()> {
        let queue = self.existing(id)?;
        let waited_for = queue.untagged();
        if queue.attention.load(Relaxed) & NETWORK != 0 {
            let fabric = self.context.transport.fabric();
            let mut mark = fabric.mark_queue(id.into());
            wait::until(
                &self.context,
                self.context.transport.event(WaitChannel::Progress),
                deadline,
                |poll| {
                    poll.describe(|| {
                        format!("wait on queue {id}: requests to other nodes are under way")
                    });
                    Ok(fabric.reached(&mut mark).then_some(()))
                },
            )?;
        }
        // Posts that came during the wait keep their slots.
        queue.release(waited_for);
        if queue.attention.load(Relaxed) & TRACKED != 0 {
            lock(&queue.tracked).forget_untagged();
            self.context.transport.event(WaitChannel::Progress).wake();
        }
        self.take_failure(id, queue).map_or(Ok(()), |failure| Err(failure.into()))
    }

    pub fn take_failure(&self, id: u8, queue: &Queue) -> Option<Failure> {
        let far =
            self.context.transport.network().and_then(|fabric| fabric.take_failure(id.into()));
        queue.take_failure().or(far)
    }

    /// Empties a queue, and forgets its failed requests.
    pub fn purge(&self, id: u8) -> Result<()> {
        let queue = self.existing(id)?;
        if let Some(fabric) = self.context.transport.network() {
            fabric.purge(id.into());
        }
        self.take_failure(id, queue);
        let mut tracked = lock(&queue.tracked);
        let tagged = tracked.tagged.drain(..).count() as u32;
        queue.release_tagged(&mut tracked, tagged);
        tracked.forget_untagged();
        queue.release(u32::MAX);
        self.context.transport.event(WaitChannel::Progress).wake();
        Ok(())
    }

    /// Makes a queue with the lowest free id.
    pub fn create(&self) -> Result<u8> {
        let _turn = lock(&self.changing);
        let id = self.all.iter().position(|queue| !queue.exists());
        let id = id.ok_or_else(|| error!(General, "all {QUEUE_MAX} queues exist"))?;
        self.all[id].open(self.context.config.queue_size_max);
        Ok(id as u8)
    }

    /// Frees a queue's id. Its requests still arrive.
    pub fn delete(&self, id: u8) -> Result<()> {
        let _turn = lock(&self.changing);
        self.purge(id)?;
        self.existing(id).map(Queue::close)
    }

    /// The slots taken since the last wait.
    #[inline]
    pub fn size(&self, id: u8) -> Result<u32> {
        let queue = self.existing(id)?;
        Ok(queue.untagged()
            + self.context.config.queue_size_max.saturating_sub(queue.capacity.load(Relaxed)))
    }

    /// How many queues exist.
    pub fn count(&self) -> u32 {
        self.all.iter().filter(|queue| queue.exists()).count() as u32
    }
}
