//! The RMA path as callers see it: its queues, each behind its own lock, and its endpoints.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use arrayvec::ArrayVec;

use super::context::Context;
use super::poller::Poller;
use super::queue::Queue;
use super::resources::{Blocked, Endpoints};
use crate::error::error;
use crate::peer_state::PeerState;
use crate::sync::{Padded, lock};
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::alarm::Alarm;
use crate::transport::ofi::am::{Activity, Messenger, RmaNews};
use crate::transport::ofi::completion::{QUEUES, Remaining, Ticket};
use crate::transport::ofi::descriptors;
use crate::transport::ofi::directory::Directory;
use crate::transport::ofi::libfabric::Endpoint;
use crate::transport::ofi::lock::{ENDPOINT, Lock, QUEUE};
use crate::transport::ofi::segments::{RAILS_MAX, RegisteredSegment};
use crate::transport::request::{Failure, RemoteKey, RmaOp};
use crate::{Rank, Result};

/// The threads, after the first, that get an endpoint of their own. Endpoints cost memory and
/// hardware contexts, so the queues of one thread share.
const THREAD_ENDPOINTS_MAX: usize = 16;

thread_local! {
    /// The queue that this thread last asked about. Its address tells threads apart.
    static AWAITED: Cell<usize> = const { Cell::new(0) };
}

/// The latest post of each queue at some moment.
pub type QueueNumbers = [u64; QUEUES];

struct LockedQueue {
    queue: Lock<Queue, QUEUE>,
    /// [`Queue::is_busy`]. It is cleared with Release, which shows an Acquire the data of reads.
    is_busy: AtomicBool,
    /// The index of its thread's own endpoint, if it uses one.
    thread_endpoint: OnceLock<usize>,
}

pub struct RmaPath {
    context: Context,
    alarm: Arc<Alarm>,
    queues: [Padded<LockedQueue>; QUEUES],
    rails: ArrayVec<Padded<Lock<Poller, ENDPOINT>>, RAILS_MAX>,
    /// Further endpoints on the first rail.
    thread_endpoints: [OnceLock<Box<Padded<Lock<Poller, ENDPOINT>>>>; THREAD_ENDPOINTS_MAX],
    /// The threads that have been first to use a queue, in that order.
    threads: Mutex<Vec<usize>>,
    /// A bit for each queue that needs progress, and for each of those that the provider has
    /// refused. They change under the queue's lock. SeqCst: the progress thread's next poll sees a
    /// bit that was set before a request for progress.
    unattended: AtomicU32,
    refused: AtomicU32,
    /// The peers whose latest segment list this rank has yet to acknowledge.
    unacknowledged: Mutex<Vec<Rank>>,
    has_unacknowledged: AtomicBool,
    /// No descriptor announces completions.
    is_unsignalled: bool,
}

impl RmaPath {
    /// `rails` has each card's index and endpoint, starting with the one for small transfers.
    pub fn new(
        rails: Vec<(u8, Poller)>,
        directory: Arc<Directory>,
        messenger: Arc<Messenger>,
        alarm: Arc<Alarm>,
    ) -> Self {
        let (caps, cards) =
            (rails[0].1.endpoint().domain.caps, rails.iter().map(|rail| rail.0).collect());
        let queue = |index| LockedQueue {
            queue: Lock::new(Queue::new(index)),
            is_busy: AtomicBool::new(false),
            thread_endpoint: OnceLock::new(),
        };
        Self {
            context: Context::new(directory, messenger, &caps, cards),
            alarm,
            queues: std::array::from_fn(|index| Padded(queue(index))),
            is_unsignalled: rails.iter().any(|rail| rail.1.endpoint().queue.descriptor().is_none()),
            rails: rails.into_iter().map(|rail| Padded(Lock::new(rail.1))).collect(),
            thread_endpoints: Default::default(),
            threads: Mutex::default(),
            unattended: AtomicU32::new(0),
            refused: AtomicU32::new(0),
            unacknowledged: Mutex::default(),
            has_unacknowledged: AtomicBool::new(false),
        }
    }

    /// Runs `action` on a queue, and publishes what has changed. `None` once it is closed.
    #[inline(always)]
    fn with_queue<T>(&self, index: usize, action: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        let mut queue = self.queues[index].queue.lock()?;
        let before = queue.needs_progress();
        let result = action(&mut queue);
        self.publish(index, &queue, before);
        Some(result)
    }

    #[inline(always)]
    fn publish(&self, index: usize, queue: &Queue, before: Option<Blocked>) {
        self.queues[index].is_busy.store(queue.is_busy(), Release);
        let now = queue.needs_progress();
        if now != before {
            for (bits, is_set) in
                [(&self.unattended, now.is_some()), (&self.refused, now == Some(Blocked::Refused))]
            {
                match is_set {
                    true => bits.fetch_or(1 << index, SeqCst),
                    false => bits.fetch_and(!(1 << index), SeqCst),
                };
            }
            // Another thread may have read the completion that it waits for a moment ago.
            if now > before {
                self.alarm.request_progress();
            }
        }
    }

    #[inline]
    pub fn post(&self, index: usize, rank: Rank, ops: &[RmaOp<'_>]) -> Ticket {
        let ticket = self.with_queue(index, |queue| {
            if queue.resources.endpoints().is_empty() {
                queue.resources.set_endpoints(self.choose_endpoints(index)?);
            }
            Some(queue.post(&self.context, rank, ops))
        });
        if self.is_unsignalled {
            self.alarm.request_progress();
        }
        ticket.flatten().unwrap_or(Ticket::Settled(Ok(())))
    }

    /// On a queue's first use. It shares the rails' endpoints if the provider has no more.
    #[cold]
    fn choose_endpoints(&self, queue: usize) -> Option<Endpoints> {
        let mut endpoints = self.rail_endpoints()?;
        let (mut threads, this) = (lock(&self.threads), AWAITED.with(|cell| cell.as_ptr().addr()));
        if !threads.contains(&this) {
            threads.push(this);
        }
        let index = threads.iter().position(|thread| *thread == this)?.wrapping_sub(1);
        let (domain, arena) = (&endpoints[0].raw.domain, &endpoints[0].arena);
        // Such a provider would need every segment registered once more.
        let is_possible = !(domain.caps.binds_memory && domain.caps.registers_local);
        let Some(own) = self.thread_endpoints.get(index).filter(|_| is_possible) else {
            return Some(endpoints);
        };
        if own.get().is_none()
            && let Ok(endpoint) =
                descriptors::opening(|| Endpoint::open(domain, self.context.directory.size()))
        {
            own.get_or_init(|| Box::new(Padded(Lock::new(Poller::sending(endpoint, arena)))));
            // The progress thread has one more descriptor to watch.
            self.alarm.wake_now();
        }
        if let Some(poller) = own.get() {
            endpoints[0] = poller.lock()?.shared_endpoint().clone();
            self.queues[queue].thread_endpoint.get_or_init(|| index);
        }
        Some(endpoints)
    }

    fn rail_endpoints(&self) -> Option<Endpoints> {
        self.rails.iter().map(|rail| Some(rail.lock()?.shared_endpoint().clone())).collect()
    }

    fn all_pollers(&self) -> impl Iterator<Item = &Lock<Poller, ENDPOINT>> {
        let own = self.thread_endpoints.iter().filter_map(|own| Some(&own.get()?.0));
        self.rails.iter().map(|rail| &rail.0).chain(own)
    }

    // Completion.

    #[inline(always)]
    pub fn is_busy(&self, index: usize) -> bool {
        self.queues[index].is_busy.load(Acquire)
    }

    /// The number of a queue's latest post, unless all its posts are complete.
    #[inline]
    pub fn mark_queue(&self, index: usize) -> Option<u64> {
        self.is_busy(index).then(|| self.with_queue(index, |queue| queue.latest_post()))?
    }

    #[inline]
    pub fn is_complete(&self, index: usize, number: u64) -> bool {
        AWAITED.set(index);
        self.with_queue(index, |queue| {
            queue.advance(&self.context);
            queue.is_complete(number, None)
        })
        .unwrap_or(true)
    }

    pub fn outcome(&self, index: usize, rank: Rank, number: u64) -> Option<Result<(), Failure>> {
        AWAITED.set(index);
        let outcome = self.with_queue(index, |queue| {
            queue.outcome(rank, number).or_else(|| {
                queue.advance(&self.context);
                queue.outcome(rank, number)
            })
        });
        outcome.unwrap_or(Some(Ok(())))
    }

    /// `None` if no queue has anything outstanding.
    #[inline]
    pub fn mark_all(&self) -> Option<Box<QueueNumbers>> {
        let numbers = || std::array::from_fn(|index| self.mark_queue(index).unwrap_or(0));
        (0..QUEUES).any(|index| self.is_busy(index)).then(|| Box::new(numbers()))
    }

    /// Whether the posts up to `numbers` are complete, and their targets have set the notifications.
    pub fn have_arrived(&self, numbers: &mut QueueNumbers, targets: Option<&[Rank]>) -> bool {
        for (index, number) in numbers.iter_mut().enumerate().filter(|(_, number)| **number > 0) {
            AWAITED.set(index);
            let have_arrived = self.with_queue(index, |queue| {
                queue.advance(&self.context);
                let mut are_set = true;
                queue.await_notifications(&self.context, (*number, targets), |_| are_set = false);
                are_set && queue.is_complete(*number, targets)
            });
            if have_arrived.unwrap_or(true) {
                *number = 0;
            }
        }
        *numbers == [0; QUEUES]
    }

    /// What term still has to wait for among the posts up to `numbers`.
    pub fn remaining(&self, numbers: &QueueNumbers) -> Remaining {
        let mut remaining = Remaining::default();
        for (index, &number) in numbers.iter().enumerate().filter(|(_, number)| **number > 0) {
            self.with_queue(index, |queue| {
                queue.advance(&self.context);
                queue.remaining(&self.context, number, &mut remaining);
            });
        }
        remaining
    }

    #[inline]
    pub fn take_failure(&self, index: usize) -> Option<Failure> {
        self.is_busy(index)
            .then(|| self.with_queue(index, |queue| queue.resources.status.take_failure()))??
    }

    pub fn purge(&self, index: usize, discard: bool) {
        self.with_queue(index, |queue| queue.purge(&self.context, discard));
    }

    // Segments.

    pub fn add_segment(
        &self,
        segment: &Arc<LocalSegment>,
    ) -> Result<(Arc<RegisteredSegment>, RemoteKey)> {
        let endpoints = self.rail_endpoints().ok_or_else(|| error!(Device, "it is closed"))?;
        let rails: Vec<_> = endpoints.iter().map(|endpoint| &endpoint.raw).collect();
        let (registered, key) = RegisteredSegment::new(&rails, segment)?;
        for index in 0..QUEUES {
            self.with_queue(index, |queue| queue.resources.add_segment(&registered));
        }
        self.rails
            .iter()
            .filter_map(|rail| rail.lock())
            .for_each(|mut rail| rail.add_segment(segment));
        Ok((registered, key))
    }

    /// `version` is that of the segment list that has the deletion.
    pub fn delete_segment(&self, generation: u64, version: u32) {
        self.context.note_list_version(self.context.directory.own_rank(), version);
        self.rails
            .iter()
            .filter_map(|rail| rail.lock())
            .for_each(|mut rail| rail.remove_segment(generation));
    }

    /// Lets go of a deleted segment, unless a request of this rank still needs it.
    pub fn release_segment(&self, generation: u64) -> bool {
        let release = |queue: &mut Queue| {
            queue.advance(&self.context);
            queue.release_segment(generation)
        };
        (0..QUEUES).all(|index| self.with_queue(index, release).unwrap_or(true))
    }

    // Progress.

    /// Reads completions and sets notifications. Other threads' endpoints are left to them, unless
    /// this poll is `thorough` or one of their queues needs progress.
    #[inline]
    pub fn poll_endpoints(&self, thorough: bool) -> Activity {
        let mut total = Activity::default();
        let mut poll = |poller: &Lock<Poller, ENDPOINT>| {
            total |= poller.try_lock().map_or(Activity::default(), |mut it| it.poll(&self.context));
        };
        if thorough {
            self.all_pollers().for_each(poll);
            return total;
        }
        self.rails.iter().for_each(|rail| poll(rail));
        for queue in bits(self.unattended.load(Relaxed) | 1 << AWAITED.get()) {
            let own = self.queues[queue].thread_endpoint.get();
            own.and_then(|&index| self.thread_endpoints[index].get())
                .inspect(|poller| poll(poller));
        }
        total
    }

    /// Moves the requests that need this rank's software, and says whether any has moved.
    #[inline]
    pub fn advance_queues(&self) -> bool {
        let mut moved = false;
        for news in self.context.messenger.take_rma_news() {
            moved = true;
            self.take_news(news);
        }
        if self.has_unacknowledged.load(SeqCst) {
            moved |= self.acknowledge_lists();
        }
        for index in bits(self.unattended.load(SeqCst)) {
            // The holder may have looked before the completion came.
            let Some(mut queue) = self.queues[index].queue.try_lock() else {
                self.alarm.request_progress();
                continue;
            };
            let before = queue.needs_progress();
            moved |= queue.advance(&self.context);
            self.publish(index, &queue, before);
        }
        moved
    }

    #[cold]
    fn take_news(&self, news: RmaNews) {
        match news {
            RmaNews::Flushed { rank, queue, number } => {
                self.with_queue(queue.into(), |queue| queue.note_flushed(rank, number));
            }
            RmaNews::SegmentList(rank) => self.acknowledge_later(rank),
        }
    }

    fn acknowledge_later(&self, rank: Rank) {
        lock(&self.unacknowledged).push(rank);
        self.has_unacknowledged.store(true, SeqCst);
    }

    /// Gives each queue the new lists, and tells an owner once no RMA can reach what it has deleted.
    #[cold]
    fn acknowledge_lists(&self) -> bool {
        self.has_unacknowledged.store(false, SeqCst);
        let (mut ranks, mut moved) = (std::mem::take(&mut *lock(&self.unacknowledged)), false);
        ranks.retain(|&rank| self.context.directory.state(rank) == PeerState::Present);
        for rank in ranks {
            let worker = || self.context.messenger.lock();
            let Some(list) = worker().and_then(|mut worker| worker.segment_list(rank)) else {
                continue;
            };
            let mut is_in_force = true;
            for index in 0..QUEUES {
                self.with_queue(index, |queue| {
                    queue.apply_list(rank, &list);
                    moved |= queue.advance(&self.context);
                    is_in_force &= queue.apply_list(rank, &list);
                });
            }
            if !is_in_force {
                self.acknowledge_later(rank);
            } else if let Some(mut worker) = worker().filter(|_| list.version > 0) {
                worker.acknowledge_list(rank, list.version);
            }
        }
        moved
    }

    /// Called once per `period`.
    pub fn check_health(&self, period: Duration, timeout: Duration) {
        for index in (0..QUEUES).filter(|&index| self.is_busy(index)) {
            self.with_queue(index, |queue| {
                queue.advance(&self.context);
                queue.check_health(&self.context, period, timeout);
            });
        }
    }

    /// Whether there is work that no completion will announce.
    pub fn needs_retry(&self) -> bool {
        self.refused.load(SeqCst) != 0
            || self.has_unacknowledged.load(SeqCst)
            || self.rails.iter().any(|rail| rail.lock().is_some_and(|rail| rail.has_unposted()))
    }

    /// Arms each endpoint's descriptor and gives it to `watch`. False if one has work already.
    pub fn prepare_sleep(&self, mut watch: impl FnMut(Option<RawFd>)) -> bool {
        self.all_pollers().filter_map(Lock::lock).all(|poller| {
            watch(poller.endpoint().queue.descriptor());
            poller.endpoint().queue.may_sleep()
        })
    }

    /// Closes the segments' registrations, and then the endpoints, which some are bound to.
    pub fn close(&self) {
        self.queues.iter().for_each(|queue| drop(queue.queue.close_if(|_| true)));
        self.all_pollers().for_each(|poller| drop(poller.close_if(|_| true)));
    }
}

/// The indices of the bits that are set.
#[inline(always)]
fn bits(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(index)
    })
}
