//! The active-message path as other threads see it: the worker behind its lock, and one poll.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::endpoint::{Completion, PacketEndpoint};
use super::item::DELETIONS;
use super::packet::Header;
use super::receiver::{Reader, Stop};
use super::worker::{BusyQueues, Worker};
use crate::Rank;
use crate::peer_state::PeerState;
use crate::sync::lock;
use crate::transport::ofi::alarm::Alarm;
use crate::transport::ofi::completion::{QUEUES, Ticket};
use crate::transport::ofi::descriptors::Sockets;
use crate::transport::ofi::directory::Directory;
use crate::transport::ofi::lock::{Guard, Lock, WORKER};
use crate::transport::request::{AmHandler, Failure};

type Locked<'a> = Guard<'a, Worker, WORKER>;

/// What a poll has done.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// Something that a waiting thread may care about.
    pub happened: bool,
    /// A peer has sent something.
    pub received: bool,
}

impl std::ops::BitOrAssign for Activity {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        (self.happened, self.received) =
            (self.happened | other.happened, self.received | other.received);
    }
}

/// What packets have brought for the RMA path.
pub enum RmaNews {
    SegmentList(Rank),
    Flushed { rank: Rank, queue: u8, number: u64 },
}

/// A list that one thread fills and another empties, with a flag that is cheap to poll.
struct Mailbox<T> {
    items: Mutex<Vec<T>>,
    /// The mutex orders the items.
    has_items: AtomicBool,
}

impl<T> Mailbox<T> {
    fn new() -> Self {
        Self { items: Mutex::default(), has_items: AtomicBool::new(false) }
    }

    fn push(&self, item: T) {
        lock(&self.items).push(item);
        self.has_items.store(true, SeqCst);
    }

    #[inline(always)]
    fn take(&self) -> Vec<T> {
        if !self.has_items.load(Relaxed) || !self.has_items.swap(false, SeqCst) {
            return Vec::new();
        }
        std::mem::take(&mut lock(&self.items))
    }
}

pub struct Messenger {
    worker: Lock<Worker, WORKER>,
    busy: Arc<BusyQueues>,
    /// Weak, since the handler owns the transport.
    handler: Weak<dyn AmHandler>,
    exits: Mailbox<(Rank, PeerState)>,
    /// `None` on sockets.
    rma_news: Option<Mailbox<RmaNews>>,
}

impl Messenger {
    pub fn new(
        endpoint: PacketEndpoint,
        peers: (Arc<Directory>, Arc<Sockets>),
        alarm: Arc<Alarm>,
        handler: Weak<dyn AmHandler>,
        link_timeout: Duration,
    ) -> Self {
        let (busy, rma_news) =
            (Arc::<BusyQueues>::default(), endpoint.caps.is_rdma.then(Mailbox::new));
        let worker = Lock::new(Worker::new(endpoint, peers, (alarm, busy.clone()), link_timeout));
        Self { worker, busy, handler, exits: Mailbox::new(), rma_news }
    }

    /// `None` after `close`, and in a signal handler that has interrupted the holder.
    #[inline(always)]
    pub fn lock(&self) -> Option<Locked<'_>> {
        self.worker.lock()
    }

    /// Whether a thread waits for the lock.
    pub fn is_wanted(&self) -> bool {
        self.worker.is_wanted()
    }

    /// Locks, unless the queue has neither requests nor a failure.
    #[inline(always)]
    pub fn lock_if_busy(&self, queue: usize) -> Option<Locked<'_>> {
        self.busy.any_of(1 << queue).then(|| self.lock())?
    }

    #[inline(always)]
    pub fn take_failure(&self, queue: usize) -> Option<Failure> {
        self.lock_if_busy(queue)?.take_failure(queue)
    }

    /// `None` while the request is under way.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Failure>> {
        match ticket {
            Ticket::Settled(outcome) => Some(outcome),
            Ticket::Posted { rank, queue, number } => self
                .lock()
                .map_or(Some(Ok(())), |mut worker| worker.outcome(queue.into(), rank, number)),
        }
    }

    /// The number to give `writes_arrived`, unless no write is outstanding.
    #[inline(always)]
    pub fn mark_writes(&self) -> Option<u64> {
        self.busy.any_of((1 << (DELETIONS + 1)) - 1).then(|| Some(self.lock()?.begin_wait()))?
    }

    /// Whether the writes and notifications up to post `number` have arrived. With `targets` only
    /// those count that go to them, and so does the news of deleted segments.
    pub fn writes_arrived(&self, number: u64, targets: Option<&[Rank]>) -> bool {
        let Some(mut worker) = self.lock() else { return true };
        let queues = (0..QUEUES).chain(targets.map(|_| DELETIONS));
        // Every queue is asked, so that their acknowledgements come together.
        let busy = queues.filter(|queue| self.busy.any_of(1 << queue));
        busy.filter(|&queue| !worker.queue_reached(queue, number, true, targets)).count() == 0
    }

    /// Takes the failure detector's news, from its thread.
    pub fn report_exit(&self, rank: Rank, state: PeerState) {
        self.exits.push((rank, state));
    }

    #[inline(always)]
    pub fn take_rma_news(&self) -> Vec<RmaNews> {
        self.rma_news.as_ref().map_or(Vec::new(), Mailbox::take)
    }

    /// Handles what has arrived and sends what is due, unless another thread is doing that. With
    /// `timers` it also does what depends on the clock.
    #[inline(always)]
    pub fn poll(&self, timers: bool) -> Activity {
        self.worker
            .try_lock()
            .map_or(Activity::default(), |worker| self.poll_locked(worker, timers))
    }

    /// The same after waiting for the lock.
    #[inline(always)]
    pub fn poll_locked(&self, mut worker: Locked<'_>, timers: bool) -> Activity {
        let Some((mut completions, mut happened)) = worker.begin_poll() else {
            return Activity::default();
        };
        let received = happened && self.handle_completions(&mut worker, &mut completions);
        if timers || worker.has_pending_exits() {
            self.exits.take().into_iter().for_each(|(rank, state)| worker.note_exit(rank, state));
            happened |= worker.run_timers(Instant::now(), happened);
        }
        happened |= worker.end_poll(completions);
        Activity { happened, received }
    }

    /// Says whether a peer has sent something.
    #[inline(never)]
    fn handle_completions(
        &self,
        worker: &mut Locked<'_>,
        completions: &mut Vec<Completion>,
    ) -> bool {
        let mut received = false;
        for completion in completions.drain(..) {
            let mut sender = None;
            if let Completion::Received(buffer) = &completion
                && let Some((header, body)) = Header::parse(buffer.bytes())
                && worker.admit(header, body)
            {
                self.run_packet(worker, &header, body);
                sender = Some(header.from);
            }
            if let Some(rank) = worker.complete(completion).or(sender) {
                received = true;
                while let Some((header, body)) = worker.take_early(rank) {
                    self.run_early_packet(worker, &header, &body);
                }
            }
        }
        received
    }

    #[cold]
    fn run_early_packet(&self, worker: &mut Locked<'_>, header: &Header, body: &[u8]) {
        self.run_packet(worker, header, body);
    }

    #[inline(always)]
    fn run_packet(&self, worker: &mut Locked<'_>, header: &Header, body: &[u8]) {
        let (rank, mut reader) = (header.from, Reader::new(body));
        while let Some(stop) = worker.apply(header, &mut reader) {
            match (stop, &self.rma_news) {
                (Stop::ActiveMessage(message), _) => worker.unlocked(|| {
                    self.handler.upgrade().inspect(|handler| handler.handle(rank, &message));
                }),
                (Stop::SegmentList, Some(news)) => news.push(RmaNews::SegmentList(rank)),
                (Stop::Flushed { queue, number }, Some(news)) => {
                    news.push(RmaNews::Flushed { rank, queue, number });
                }
                _ => {}
            }
        }
    }

    /// Wakes the runtime's threads that sleep in a call. The caller holds no lock.
    #[inline]
    pub fn wake_waiters(&self) {
        self.handler.upgrade().inspect(|handler| handler.wake());
    }

    /// Closes the endpoint. False if a thread is in the handler of an active message.
    pub fn close(&self) -> bool {
        self.worker.close_if(|worker| !worker.is_polling()).is_some() || self.lock().is_none()
    }
}
