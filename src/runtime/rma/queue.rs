//! Queues: counting slots, and reporting how the requests in them ended.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::request_log::RequestLog;
use crate::config::QUEUE_MAX;
use crate::error::error;
use crate::observe::{check, is_checking};
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::biased::Biased;
use crate::sync::epoch::{FastGuard, Guard, RcuPtr};
use crate::sync::read_count::ReadCount;
use crate::sync::{BriefLock, Padded, lock};
use crate::timeout::Deadline;
use crate::transport::Ticket;
use crate::transport::local_segment::LocalSegment;
use crate::transport::shm::node::WaitChannel;
use crate::{Error, ErrorKind, Result, Timeout};

// Reasons why a wait has more to do than to reset the count.
const MISSING: u32 = 1;
const LOGGED: u32 = 2;
/// A submit may be waiting for a free slot.
const HAS_SUBMITTERS: u32 = 4;

/// The counts order nothing: a post that is not in the log was complete when its call returned.
#[derive(Default)]
#[repr(C)]
pub struct Queue {
    /// The slots of untagged posts.
    taken: Biased,
    reads: ReadCount,
    // These three change only under the log's lock.
    /// The slots that tagged posts leave for untagged ones, or 0 while the queue does not exist.
    capacity: AtomicU32,
    /// The same, but 0 while a post of the fast path could overtake an earlier one.
    fast_capacity: AtomicU32,
    attention: AtomicU32,
    log: BriefLock<RequestLog>,
    /// How many slots were taken when a post last found too few, or 0. Only diagnostics read it.
    refused_at: AtomicU32,
}

#[inline(always)]
fn take(slots: u32, capacity: u32) -> impl Fn(u32) -> Option<u32> {
    move |taken| Some(taken + slots).filter(|taken| *taken <= capacity)
}

impl Queue {
    /// Takes slots, unless there are too few, and gives how many were taken before.
    #[inline]
    pub fn reserve(&self, slots: u32) -> Option<u32> {
        self.taken.update(take(slots, self.capacity.load(Relaxed)))
    }

    /// After false, `reserve` may still succeed.
    #[inline(always)]
    pub fn try_reserve_fast(&self, guard: &FastGuard, slots: u32) -> bool {
        // Pairs with the Release store in `with_log`: the earlier posts have taken effect.
        self.taken.try_update_fast(guard, take(slots, self.fast_capacity.load(Acquire)))
    }

    /// After a read on the fast path. A wait for nothing but reads needs no fence.
    #[inline(always)]
    pub fn count_reads(&self, slots: u32) {
        self.reads.add(slots);
    }

    /// Undoes `try_reserve_fast`, if it can.
    #[cold]
    pub fn try_unreserve_fast(&self, guard: &FastGuard, slots: u32) {
        self.taken.try_update_fast(guard, |taken| Some(taken.saturating_sub(slots)));
    }

    /// The whole of a wait, unless it gives false. It may free the slot of a post that has not
    /// returned yet, which then counts as having come before the wait.
    #[inline(always)]
    pub fn try_wait_fast(&self, guard: &FastGuard) -> bool {
        self.reads.fence_after_writes(&self.taken, guard);
        // Acquire pairs with the Release store in `with_log`.
        self.attention.load(Acquire) == 0
            && (self.untagged() == 0 || self.taken.try_update_fast(guard, |_| Some(0)))
    }

    /// Runs `change` on the log, then shows the fast path what has become of it.
    #[inline]
    pub fn with_log<T>(&self, change: impl FnOnce(&mut RequestLog) -> T) -> T {
        self.change_log(&mut self.log.lock(), change)
    }

    /// Takes a slot for what `post` starts, and logs it. It waits for no lock. After `None`, from
    /// here or from `post`, nothing has been done.
    #[inline(always)]
    pub fn try_post_fast(
        &self,
        guard: &FastGuard,
        post: impl FnOnce() -> Option<Ticket>,
    ) -> Option<()> {
        // The owner's count changes only by its own calls while its guard lasts.
        let mut log = self.log.try_lock().filter(|_| self.taken.is_owned_by(guard))?;
        let ahead = self.untagged();
        let ticket = self.has_room().then(post)??;
        self.taken.set_as_owner(guard, ahead + 1);
        self.change_log(&mut log, |log| log.push_untagged(ahead, 1, ticket));
        Some(())
    }

    #[inline(always)]
    fn change_log<T>(&self, log: &mut RequestLog, change: impl FnOnce(&mut RequestLog) -> T) -> T {
        let value = change(log);
        let capacity = if log.blocks_direct_copies() { 0 } else { self.capacity.load(Relaxed) };
        let logged = if log.is_empty() { 0 } else { LOGGED };
        // These pair with the Acquire loads of the fast path, and of `exists`.
        self.fast_capacity.store(capacity, Release);
        self.attention.store(self.attention.load(Relaxed) & !LOGGED | logged, Release);
        value
    }

    /// Called before a submit, which may wait for the slots that a wait frees.
    pub fn expect_submitters(&self) {
        if self.attention.load(Relaxed) & HAS_SUBMITTERS == 0 {
            self.with_log(|_| self.attention.fetch_or(HAS_SUBMITTERS, Relaxed));
        }
    }

    #[inline(always)]
    pub fn untagged(&self) -> u32 {
        self.taken.get()
    }

    pub fn has_room(&self) -> bool {
        self.untagged() < self.capacity.load(Relaxed)
    }

    /// Frees up to `slots` slots of untagged posts, and says how many.
    pub fn release(&self, log: &mut RequestLog, slots: u32) -> u32 {
        // A thread that only finds the queue empty does not take it from the one that posts.
        if slots == 0 || self.untagged() == 0 {
            return 0;
        }
        let free = |taken: u32| Some(taken.saturating_sub(slots));
        let freed = self.taken.update(free).map_or(0, |taken| taken.min(slots));
        self.reads.clear();
        log.freed_slots += u64::from(freed);
        freed
    }

    /// Takes a slot for a tagged post, unless there is none.
    pub fn reserve_tagged(&self) -> bool {
        self.with_log(|log| {
            let has_room = self.has_room();
            if has_room {
                self.capacity.fetch_sub(1, Relaxed);
                log.tagged_slots += 1;
            }
            has_room
        })
    }

    pub fn release_tagged(&self, log: &mut RequestLog, slots: u32) {
        // A post that was on its way into the log when the queue was deleted has no slot.
        let slots = slots.min(log.tagged_slots);
        log.tagged_slots -= slots;
        self.capacity.fetch_add(slots, Relaxed);
    }

    #[inline]
    pub fn exists(&self) -> bool {
        // Pairs with the Release store in `with_log`.
        self.attention.load(Acquire) & MISSING == 0
    }

    /// Makes the queue empty and gives it slots, or with none makes it missing.
    fn reset(&self, capacity: u32) {
        self.with_log(|log| {
            *log = RequestLog::default();
            self.refused_at.store(0, Relaxed);
            self.capacity.store(capacity, Relaxed);
            self.attention.store(if capacity == 0 { MISSING } else { 0 }, Release);
        });
    }
}

/// The program's queues.
pub struct Queues {
    context: Arc<Context>,
    all: [Padded<Queue>; QUEUE_MAX],
    /// By queue, the local side of its puts and gets. Each queue has its own, so that a purge can
    /// take the program's memory away from that queue's requests alone.
    process_memory: [RcuPtr<Arc<LocalSegment>>; QUEUE_MAX],
    /// Held to change one of those.
    lending: Mutex<()>,
    /// Held to create or delete a queue.
    changing: Mutex<()>,
}

impl Queues {
    pub fn new(context: &Arc<Context>) -> Self {
        let all: [Padded<Queue>; QUEUE_MAX] = Default::default();
        let (open, closed) = all.split_at(context.config.queue_num as usize);
        open.iter().for_each(|queue| queue.reset(context.config.queue_size_max));
        closed.iter().for_each(|queue| queue.reset(0));
        let process_memory = [const { RcuPtr::empty() }; QUEUE_MAX];
        let (lending, changing) = Default::default();
        Self { context: Arc::clone(context), all, process_memory, lending, changing }
    }

    /// The local side of the puts and gets of a queue that exists. It is made on first use.
    pub fn process_memory<'a>(&'a self, guard: &'a Guard, id: u8) -> Result<&'a Arc<LocalSegment>> {
        let slot = &self.process_memory[usize::from(id)];
        if let Some(memory) = slot.get(guard) {
            return Ok(memory);
        }
        let _turn = lock(&self.lending);
        if slot.get(guard).is_none() {
            let memory = LocalSegment::whole_process(&self.context.transport.node)?;
            slot.set(Some(Arc::new(Arc::new(memory))));
        }
        Ok(slot.get(guard).expect("set under the lock"))
    }

    /// Later puts and gets of the queue get a new one.
    fn take_process_memory(&self, id: u8) -> Option<Arc<LocalSegment>> {
        let (slot, _turn) = (self.process_memory.get(usize::from(id))?, lock(&self.lending));
        let memory = slot.get(&Guard::new()).cloned()?;
        slot.set(None);
        Some(memory)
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
        let (queue, transport) = (self.existing(id)?, &self.context.transport);
        let checked = is_checking().then(|| check::wait_begins(id));
        // Posts that come during the wait are not waited for, and keep their slots.
        let (slots, last) = (queue.untagged(), queue.log.lock().last_number());
        let (mut mark, event) = (transport.mark(id), transport.event(WaitChannel::Progress));
        let failure = wait::until(&self.context, event, deadline, |poll| {
            poll.describe_transfer(|| format!("wait on queue {id}: requests are under way"));
            let is_reached = transport.is_reached(&mut mark);
            Ok(queue.with_log(|log| {
                (log.settle_unmarked(transport, last) && is_reached).then(|| {
                    log.forget_untagged(last);
                    queue.release(log, slots);
                    log.failure.take().or(transport.take_marked_failure(id))
                })
            }))
        })?;
        if let Some(last) = checked {
            check::buffers::completed(id, last);
        }
        // As in `try_wait_fast`. It also pairs with the fence of a submit that goes to sleep.
        fence(SeqCst);
        if queue.attention.load(Relaxed) & HAS_SUBMITTERS != 0 {
            event.wake_after_fence();
        }
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Empties a queue, and forgets its failed requests. Those that have not started may be dropped.
    /// Puts and gets are cut off, since no wait will tell the program that their memory is free.
    pub fn purge(&self, id: u8) -> Result<()> {
        self.empty(id, true)?;
        self.take_process_memory(id).map_or(Ok(()), |memory| memory.withdraw(Instant::now()))
    }

    fn empty(&self, id: u8, discard: bool) -> Result<()> {
        let queue = self.existing(id)?;
        if is_checking() {
            check::stop_watching(id);
        }
        queue.with_log(|log| {
            self.context.transport.purge(id, discard);
            let tagged = log.clear();
            queue.release_tagged(log, tagged);
            queue.release(log, u32::MAX);
        });
        self.context.transport.event(WaitChannel::Progress).wake();
        Ok(())
    }

    /// Makes a queue with the lowest free id.
    pub fn create(&self) -> Result<u8> {
        let _turn = lock(&self.changing);
        let id = self.all.iter().position(|queue| !queue.exists());
        let id = id.ok_or_else(|| error!(General, "all {QUEUE_MAX} queues exist"))?;
        self.all[id].reset(self.context.config.queue_size_max);
        Ok(id as u8)
    }

    /// Frees a queue's id. Its requests still arrive.
    pub fn delete(&self, id: u8) -> Result<()> {
        let _turn = lock(&self.changing);
        // No wait will tell the program when the memory of its puts and gets is free.
        let memory = self.take_process_memory(id);
        let released = memory.map_or(Ok(()), |memory| self.context.transport.withdraw(&memory));
        self.empty(id, false)?;
        self.existing(id).map(|queue| queue.reset(0)).and(released)
    }

    /// The slots taken since the last wait.
    #[inline]
    pub fn size(&self, id: u8) -> Result<u32> {
        self.existing(id).map(|queue| self.taken(queue))
    }

    #[inline]
    fn taken(&self, queue: &Queue) -> u32 {
        queue.untagged()
            + self.context.config.queue_size_max.saturating_sub(queue.capacity.load(Relaxed))
    }

    /// The error for a post that has found too few slots.
    #[cold]
    pub fn refuse(&self, queue: &Queue) -> Error {
        queue.refused_at.store(self.taken(queue), Relaxed);
        ErrorKind::QueueFull.into()
    }

    /// Names a queue that has refused a post and is still as full. The program may have ignored that.
    pub fn describe_refusal(&self) -> Option<String> {
        let has_refused =
            |queue: &Queue| (1..=self.taken(queue)).contains(&queue.refused_at.load(Relaxed));
        let id = self.all.iter().position(|queue| has_refused(queue))?;
        Some(format!("queue {id} is full and has refused a post"))
    }

    /// How many queues exist.
    pub fn count(&self) -> u32 {
        self.all.iter().filter(|queue| queue.exists()).count() as u32
    }
}
