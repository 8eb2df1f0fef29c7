//! One-sided operations within a node, and the queueing of those that cannot simply be copied.
//!
//! An operation on memory that this process maps is carried out in its post. The rest goes through
//! the [`channel`] of its queue and target: requests for a peer's user memory, large writes that the
//! target may help with, and whatever is posted behind them. They travel in a [`ring`] in shared
//! memory. A thread that waits at the target carries them out ([`server`]). If none does, the poster
//! does ([`takeover`]), and where the system refuses that, the target's service thread.

mod channel;
mod list;
mod record;
mod ring;
mod ring_memory;
mod sender;
mod server;
mod shared_copy;
mod stream;
mod takeover;

use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use self::channel::{Channel, Tended};
use self::list::GrowingList;
use self::server::Server;
pub use self::shared_copy::SIZE_MIN as SHARED_COPY_MIN;
pub use self::stream::{Options, ShortWrite};
use super::cma::Cma;
use super::direct::Target;
use super::node::{Node, WaitChannel};
use crate::Rank;
use crate::config::QUEUE_MAX;
use crate::memory::strided::Shape;
use crate::transport::local_segment::LocalSegment;
use crate::transport::operation::Operation;
use crate::transport::remote_segment::{RemoteSegment, SegmentLookup, SegmentName};
use crate::transport::request::{Failure, Update};

/// Atomics belong to no queue of the program, so they have channels of their own.
const ATOMICS: usize = QUEUE_MAX;
/// The service thread's pause between visits to active channels, in microseconds: short after it has
/// found work, and doubling while it finds none.
const TICK_MIN: u64 = 50;
const TICK_MAX: u64 = 1000;

/// Names a post that went through a channel.
#[derive(Clone, Copy, Debug)]
pub struct Queued {
    channel: u32,
    number: u64,
}

/// An atomic that the owner of its word has to run.
pub struct QueuedAtomic {
    local_rank: usize,
    word: (SegmentName, u64),
    update: Update,
    /// The number of its post, once it is in the ring.
    number: Option<u64>,
}

impl QueuedAtomic {
    pub fn new(target: &Target, segment: SegmentName, offset: u64, update: Update) -> Self {
        Self { local_rank: target.local_rank, word: (segment, offset), update, number: None }
    }
}

pub struct NodeRma {
    node: Arc<Node>,
    options: Options,
    /// By local rank.
    targets: Box<[Target]>,
    /// By queue, then local rank. Each is made on first use.
    channels: Box<[OnceLock<Box<Channel>>]>,
    /// The indices of those that exist.
    opened: GrowingList<usize>,
    /// How many are active. The service thread is woken after an increase, so it orders nothing.
    active: AtomicU32,
    /// Only the service thread uses it.
    tick: AtomicU64,
    server: Server,
    /// Weak, since the table's owner also owns the transport.
    table: OnceLock<Weak<dyn SegmentLookup>>,
}

impl NodeRma {
    /// `ranks` are those of the node.
    pub fn new(node: &Arc<Node>, ranks: &[Rank], options: Options) -> Self {
        let cma = Arc::new(Cma::new(options.use_cma));
        let target = |(local_rank, &rank)| Target {
            node: Arc::clone(node),
            cma: Arc::clone(&cma),
            rank,
            local_rank,
        };
        Self {
            node: Arc::clone(node),
            options,
            targets: ranks.iter().enumerate().map(target).collect(),
            channels: (0..(ATOMICS + 1) * ranks.len()).map(|_| OnceLock::new()).collect(),
            opened: GrowingList::default(),
            active: AtomicU32::new(0),
            tick: AtomicU64::new(TICK_MAX),
            server: Server::new(Arc::clone(node), options.rank, options.salt),
            table: OnceLock::new(),
        }
    }

    pub fn set_table(&self, table: Weak<dyn SegmentLookup>) {
        self.table.get_or_init(|| table);
    }

    fn with_table<T: Default>(&self, work: impl FnOnce(&dyn SegmentLookup) -> T) -> T {
        self.table.get().and_then(Weak::upgrade).map_or_else(T::default, |table| work(&*table))
    }

    #[inline]
    pub fn target(&self, local_rank: usize) -> &Target {
        &self.targets[local_rank]
    }

    #[inline]
    fn open(&self, index: usize) -> &Channel {
        self.channels[index].get_or_init(|| {
            self.opened.push(index);
            Box::new(Channel::new(self.targets[index % self.targets.len()].clone(), self.options))
        })
    }

    #[inline]
    fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.opened.iter().filter_map(|index| self.channels[*index].get().map(Box::as_ref))
    }

    /// Whether a copy would overtake none of the queue's posts to that rank.
    #[inline]
    pub fn is_idle(&self, queue: u8, local_rank: usize) -> bool {
        let channel = &self.channels[usize::from(queue) * self.targets.len() + local_rank];
        channel.get().is_none_or(|channel| channel.is_idle())
    }

    /// Starts the operations of one post, and never waits for another rank. `None` if it is complete.
    #[inline]
    pub fn post<'a>(
        &self,
        table: &dyn SegmentLookup,
        (queue, local_rank): (u8, usize),
        mut operations: impl Iterator<Item = Operation<'a>>,
    ) -> Result<Option<Queued>, Failure> {
        let (target, index) =
            (self.target(local_rank), usize::from(queue) * self.targets.len() + local_rank);
        if target.is_dead() {
            return Err(Failure::Dead(target.rank));
        }
        let is_idle = self.is_idle(queue, local_rank);
        while let Some(mut operation) = operations.next() {
            let is_direct = is_idle
                && (operation.size == 0 || target.is_mapped(operation.remote))
                && !stream::can_be_shared(target, self.options, &operation);
            if !(is_direct && target.run(&mut operation)?) {
                let (channel, rest) = (self.open(index), iter::once(operation).chain(operations));
                let number = channel.post(table, rest, || _ = self.active.fetch_add(1, Relaxed));
                return self.unless_complete(Queued { channel: index as u32, number });
            }
        }
        Ok(None)
    }

    /// As [`Self::post`], for the blocks of a shape, the first of which `first` describes.
    pub fn post_blocks(
        &self,
        table: &dyn SegmentLookup,
        (queue, local_rank): (u8, usize),
        first: Operation<'_>,
        shape: &Shape,
    ) -> Result<Option<Queued>, Failure> {
        let (target, index) =
            (self.target(local_rank), usize::from(queue) * self.targets.len() + local_rank);
        if target.is_dead() {
            return Err(Failure::Dead(target.rank));
        }
        let activate = || _ = self.active.fetch_add(1, Relaxed);
        let number = self.open(index).post_blocks(table, first, shape, activate);
        self.unless_complete(Queued { channel: index as u32, number })
    }

    #[inline]
    fn unless_complete(&self, post: Queued) -> Result<Option<Queued>, Failure> {
        let outcome = self.open(post.channel as usize).take_outcome(post.number);
        outcome.map_or(Ok(Some(post)), |outcome| outcome.map(|_| None))
    }

    /// Posts a write that one record of an active channel can take. It waits for nothing, so it may
    /// run under a fast guard. After `None` nothing has been done.
    #[inline(always)]
    pub fn try_append(
        &self,
        (queue, local_rank): (u8, usize),
        write: &ShortWrite<'_>,
    ) -> Option<Queued> {
        let index = usize::from(queue) * self.targets.len() + local_rank;
        let number = self.channels.get(index)?.get()?.try_append(write)?;
        Some(Queued { channel: index as u32, number })
    }

    /// Queues an atomic once the ring has room, and gives `None` until it has the old value.
    #[inline]
    pub fn poll_atomic(&self, atomic: &mut QueuedAtomic) -> Option<Result<u64, Failure>> {
        let index = ATOMICS * self.targets.len() + atomic.local_rank;
        if let Some(number) = atomic.number {
            return self.take_outcome(Queued { channel: index as u32, number });
        }
        let activate = || _ = self.active.fetch_add(1, Relaxed);
        let posted = self.open(index).post_atomic(atomic.word, atomic.update, activate);
        posted.map(|number| atomic.number = number).err().map(Err)
    }

    /// Moves a post on, and gives `None` until it is complete. A failure, or the old value of an
    /// atomic, is given once.
    #[inline]
    pub fn take_outcome(&self, post: Queued) -> Option<Result<u64, Failure>> {
        let channel = self.open(post.channel as usize);
        channel.take_outcome(post.number).or_else(|| {
            self.with_table(|table| channel.advance(table));
            channel.take_outcome(post.number)
        })
    }

    /// Forgets the results of a queue's posts. With `discard`, what has not started never will.
    pub fn purge(&self, queue: u8, discard: bool) {
        let channels =
            self.channels.chunks(self.targets.len()).nth(queue.into()).unwrap_or_default();
        channels.iter().filter_map(OnceLock::get).for_each(|channel| channel.purge(discard));
    }

    #[inline]
    fn is_target(&self) -> bool {
        self.node.own().active_request_rings.load(Relaxed) != 0
    }

    #[inline]
    fn is_poster(&self) -> bool {
        self.active.load(Relaxed) != 0
    }

    /// Whether [`Self::poll`] has work. It takes no lock, and two loads while no channel is active.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.is_target() && self.server.has_news()
            || self.is_poster() && self.channels().any(Channel::needs_poster)
    }

    /// For each turn of a wait: serves other ranks, and collects replies. A caller that `has_idle_core`
    /// helps with large copies. True if anything has moved.
    #[inline]
    pub fn poll(&self, has_idle_core: bool) -> bool {
        self.has_work() && self.poll_now(has_idle_core)
    }

    /// The part of [`Self::poll`] that may run under a fast guard: it carries out other ranks' writes
    /// to the segments that `own` gives. False if it has found no such work.
    #[inline(always)]
    pub fn serve_writes<'a>(&self, own: impl Fn(u8) -> Option<&'a RemoteSegment>) -> bool {
        self.server.serve_writes(own)
    }

    #[inline(never)]
    fn poll_now(&self, has_idle_core: bool) -> bool {
        self.with_table(|table| {
            let served = self.is_target() && self.server.serve(table, has_idle_core, |_| {});
            let channels = self.channels().filter(|channel| channel.needs_poster());
            channels.fold(served, |any, channel| channel.advance(table) | any)
        })
    }

    /// Whether some post of this rank is unfinished.
    pub fn is_busy(&self) -> bool {
        self.channels().any(|channel| !channel.is_idle())
    }

    /// For a wait that goes on: takes over those of this rank's posts that their targets leave lying.
    pub fn advance(&self) -> bool {
        let busy = self.channels().filter(|channel| !channel.is_idle());
        self.is_poster()
            && busy.fold(false, |any, it| self.with_table(|table| it.advance(table)) | any)
    }

    /// Completes this rank's posts, as far as that takes no waiting for more than a few microseconds.
    #[inline]
    pub fn flush(&self) {
        if self.is_poster() {
            for channel in self.channels().filter(|channel| !channel.is_idle()) {
                self.with_table(|table| channel.flush(table));
            }
        }
    }

    /// The service thread's share. Gives the time until it is due again, if it is.
    pub fn tend(&self) -> Option<Duration> {
        let mut tick = (2 * self.tick.load(Relaxed)).min(TICK_MAX);
        self.with_table(|table| {
            let wake = |poster| {
                let target = self.targets.iter().find(|target| target.rank == poster);
                target.inspect(|it| {
                    self.node.ranks()[it.local_rank].event(WaitChannel::Progress).wake()
                });
            };
            if self.is_target() && self.server.serve(table, false, wake) && self.server.has_news() {
                // One lap was not all, and the poster may have gone to sleep or left.
                tick = TICK_MIN;
            }
            for channel in self.channels() {
                match channel.tend(table) {
                    Tended::Nothing => {}
                    Tended::TookOver => tick = TICK_MIN,
                    Tended::Deactivated => _ = self.active.fetch_sub(1, Relaxed),
                }
            }
        });
        self.tick.store(tick, Relaxed);
        (self.is_poster() || tick == TICK_MIN).then(|| Duration::from_micros(tick))
    }

    /// Finishes the posts that have yet to read or write `segment`, or gives false at the time `limit`.
    pub fn release(&self, segment: &LocalSegment, limit: Instant) -> bool {
        self.flush_while(limit, |channel| channel.uses(segment))
    }

    /// Before this rank goes: hands all posts over to their targets, and stops serving. False if some
    /// could not be handed over by the time `limit`.
    pub fn close(&self, limit: Instant) -> bool {
        let is_delivered = self.flush_while(limit, Channel::needs_poster);
        self.server.close(limit);
        is_delivered
    }

    fn flush_while(&self, limit: Instant, is_unfinished: impl Fn(&Channel) -> bool) -> bool {
        self.flush();
        while self.channels().any(&is_unfinished) {
            if Instant::now() > limit {
                return false;
            }
            std::thread::sleep(Duration::from_micros(TICK_MIN));
            self.flush();
        }
        true
    }
}
