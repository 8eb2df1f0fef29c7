//! The choice of transport for each peer.

use std::iter;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;

use super::local_segment::LocalSegment;
use super::ofi::{self, Fabric};
use super::operation::{Action, Operation};
use super::rank_map::RankMap;
use super::remote_segment::{RemoteSegment, SegmentLookup};
use super::request::{AmHandler, Direction, Failure, RmaOp, RmaRange, Update};
use super::shm::direct::Target;
use super::shm::message_queue::MessageQueue;
use super::shm::node::{Node, WaitChannel};
use super::shm::ptracer;
use super::shm::queued::{NodeRma, Options, QueuedAtomic};
use super::ticket::Ticket;
use crate::bootstrap::Session;
use crate::error::ensure;
use crate::memory::strided::Shape;
use crate::peer_state::PeerState;
use crate::sync::event_count::EventCount;
use crate::{Rank, Result, settings};

/// The posts of a queue that the network had under way at one moment.
pub struct Mark(Option<ofi::Mark>);

/// What has become of an atomic.
pub enum Atomic {
    Done(Result<u64, Failure>),
    /// The owner will run it: see [`Transport::poll_atomic`].
    Queued(QueuedAtomic),
    /// The caller has to send it to the owner as an active message.
    NeedsMessage,
}

/// The way to every rank of the job.
pub struct Transport {
    pub map: RankMap,
    pub node: Arc<Node>,
    /// Active messages within the node.
    pub messages: MessageQueue,
    /// One-sided operations within the node.
    pub node_rma: NodeRma,
    /// Whether Yama had to be told to let the other ranks of the node into this process.
    has_ptracer: OnceLock<bool>,
    fabric: OnceLock<Fabric>,
    /// Weak, since the handler owns the transport.
    handler: Weak<dyn AmHandler>,
}

impl Transport {
    pub fn new(
        map: RankMap,
        node: Arc<Node>,
        options: Options,
        handler: Weak<dyn AmHandler>,
    ) -> Self {
        let messages = MessageQueue::new(Arc::clone(&node), options.salt);
        let node_rma = NodeRma::new(&node, &map.local_ranks, options);
        let (fabric, has_ptracer) = Default::default();
        Self { map, node, messages, node_rma, has_ptracer, fabric, handler }
    }

    /// Opens the network, if some rank shares no memory with this one. All ranks call it together.
    /// `device` is the program's choice of card.
    pub fn open_network(&self, session: &mut Session, device: Option<u32>) -> Result<()> {
        if self.node.size < self.map.host.len() {
            let handler = self.handler.upgrade().expect("the caller holds the runtime");
            let fabric = Fabric::open(session, handler, device)?;
            self.fabric.get_or_init(|| fabric);
            self.event(WaitChannel::Service).wake();
        }
        Ok(())
    }

    /// False while init has yet to open the network. Other ranks may be sending already.
    pub fn is_open(&self) -> bool {
        self.node.size == self.map.host.len() || self.network().is_some()
    }

    /// The network, unless the job runs on one node.
    #[inline]
    pub fn network(&self) -> Option<&Fabric> {
        self.fabric.get()
    }

    /// The network, for a caller that has a rank on another node.
    #[inline]
    pub fn fabric(&self) -> &Fabric {
        // Only the fabric's own thread can get here before `open_network` has stored it.
        self.fabric.wait()
    }

    /// The transports in use, as one line.
    pub fn describe(&self) -> String {
        let (local, all) = (self.node.size, self.map.host.len());
        let shared = format!("shared memory among {local} of {all} ranks");
        match self.network() {
            Some(fabric) => format!("{shared}; {}", fabric.describe()),
            None => shared,
        }
    }

    /// What this rank's threads sleep on while they wait on `channel`.
    #[inline]
    pub fn event(&self, channel: WaitChannel) -> &EventCount {
        self.node.own().event(channel)
    }

    #[inline]
    pub fn peer_state(&self, rank: Rank) -> PeerState {
        match self.map.local_rank(rank) {
            Some(local) => self.node.ranks()[local].liveness.peer_state(),
            None => self.fabric().peer_state(rank),
        }
    }

    /// Whether a rank has neither died nor left.
    #[inline]
    pub fn is_present(&self, rank: Rank) -> bool {
        self.peer_state(rank) == PeerState::Present
    }

    /// Sends the concatenation of `parts` as one active message, and never waits. On this node it
    /// wakes the receiver's threads that sleep on `channel`.
    #[inline]
    pub fn send(&self, to: Rank, parts: &[&[u8]], channel: WaitChannel) -> Result<()> {
        match self.map.local_rank(to) {
            Some(local) => self.messages.send(local, parts, channel),
            None => {
                self.fabric().send(to, parts);
                Ok(())
            }
        }
    }

    /// Handles every active message that the ranks of this node have sent so far.
    pub fn poll_node(&self) -> Result<()> {
        self.poll_node_with(|_, _| false)
    }

    /// As `poll_node`, but `intercept` sees each message first, and keeps it by giving true.
    #[inline]
    pub fn poll_node_with(&self, mut intercept: impl FnMut(Rank, &[u8]) -> bool) -> Result<()> {
        self.messages.drain(|local, message| {
            let sender = self.map.local_ranks[local];
            if !intercept(sender, message)
                && let Some(handler) = self.handler.upgrade()
            {
                handler.handle(sender, message);
            }
        })
    }
}

/// One-sided operations.
impl Transport {
    /// The way to a rank that shares memory with this one.
    #[inline]
    pub fn intra_node(&self, rank: Rank) -> Option<&Target> {
        Some(self.node_rma.target(self.map.local_rank(rank)?))
    }

    /// Whether a segment of `rank` can be addressed as it is, with no look for a newer registration.
    #[inline]
    pub fn is_current(&self, rank: Rank, segment: &RemoteSegment) -> bool {
        segment.mapped_or_empty().state.is_live() || self.map.local_rank(rank).is_none()
    }

    /// Starts the operations of one post, which take effect in order, after the queue's earlier ones to
    /// that rank. They go on with no further call, and this waits for no other rank. With their
    /// notifications counted apart, there are at most `OPERATIONS`.
    #[inline]
    pub fn post<'a, const OPERATIONS: usize>(
        &self,
        table: &dyn SegmentLookup,
        queue: u8,
        rank: Rank,
        operations: impl Iterator<Item = Operation<'a>>,
    ) -> Ticket {
        let Some(local_rank) = self.map.local_rank(rank) else {
            return self.post_to_network::<OPERATIONS>(queue, rank, operations);
        };
        match self.node_rma.post(table, (queue, local_rank), operations) {
            Ok(Some(queued)) => Ticket::Node(queued),
            outcome => Ticket::Settled(outcome.map(drop)),
        }
    }

    /// It is never inlined, since the operations of a list take a large stack frame.
    #[inline(never)]
    fn post_to_network<'a, const OPERATIONS: usize>(
        &self,
        queue: u8,
        rank: Rank,
        operations: impl Iterator<Item = Operation<'a>>,
    ) -> Ticket {
        let mut list = ArrayVec::<_, OPERATIONS>::new();
        for operation in operations {
            let Operation { action, local, local_offset, remote_offset, size, .. } = operation;
            let remote = operation.remote.descriptor.key;
            if let Some(local) = local.filter(|_| size > 0) {
                let range = RmaRange { local, local_offset, remote, remote_offset, size };
                list.push(match action {
                    Action::Write => RmaOp::Write(range),
                    Action::Read => RmaOp::Read(range),
                    Action::Accumulate(how) => RmaOp::Accumulate(range, how.encode()),
                });
            }
            list.extend(operation.notification.map(|(id, value)| match (action, local) {
                (Action::Read, Some(local)) => RmaOp::NotifyLocal { local, id },
                _ => RmaOp::Notify { remote, id, value },
            }));
        }
        Ticket::Network(self.fabric().post(queue.into(), rank, &list))
    }

    /// As `post`, for one write or read of all the blocks of a shape. `first` describes the first
    /// block, and has the notification that follows the last.
    pub fn post_shaped(
        &self,
        table: &dyn SegmentLookup,
        queue: u8,
        rank: Rank,
        first: Operation<'_>,
        shape: &Shape,
    ) -> Ticket {
        let Some(local_rank) = self.map.local_rank(rank) else {
            return self.post_shaped_to_network(queue, rank, first, shape);
        };
        let notifying = first.notification.map(|_| Operation { size: 0, ..first });
        if shape.is_contiguous() {
            self.post::<1>(table, queue, rank, iter::once(first))
        } else if self.node_rma.is_idle(queue, local_rank)
            && self.node_rma.target(local_rank).copy_blocks(&first, shape)
        {
            self.post::<1>(table, queue, rank, notifying.into_iter())
        } else {
            match self.node_rma.post_blocks(table, (queue, local_rank), first, shape) {
                Ok(Some(queued)) => Ticket::Node(queued),
                outcome => Ticket::Settled(outcome.map(drop)),
            }
        }
    }

    fn post_shaped_to_network(
        &self,
        queue: u8,
        rank: Rank,
        first: Operation<'_>,
        shape: &Shape,
    ) -> Ticket {
        let (remote, origins) =
            (first.remote.descriptor.key, (first.local_offset, first.remote_offset));
        let notify = first.notification.map(|(id, value)| RmaOp::Notify { remote, id, value });
        let post = |ops: &[RmaOp<'_>]| Ticket::Network(self.fabric().post(queue.into(), rank, ops));
        let Some(local) = first.local.filter(|_| shape.size() > 0) else {
            return post(notify.as_slice());
        };
        let range = |(local_offset, remote_offset), size| RmaRange {
            local,
            local_offset,
            remote,
            remote_offset,
            size,
        };
        if shape.block() < SEPARATE_BLOCK_MIN || local.is_whole_process() {
            let direction = if first.is_read() { Direction::Read } else { Direction::Write };
            let packed = RmaOp::Packed(direction, range(origins, shape.extents().0), shape);
            return post(&iter::once(packed).chain(notify).collect::<ArrayVec<_, 2>>());
        }
        let plain = if first.is_read() { RmaOp::Read } else { RmaOp::Write };
        let blocks = shape.blocks(origins).map(|offsets| plain(range(offsets, shape.block())));
        post(&blocks.chain(notify).collect::<Vec<_>>())
    }

    /// Moves a post on, and gives `None` until it is complete. A failure may be given only once.
    #[inline]
    pub fn take_outcome(&self, ticket: Ticket) -> Option<Result<(), Failure>> {
        match ticket {
            Ticket::Settled(outcome) => Some(outcome),
            Ticket::Node(queued) => self.node_rma.take_outcome(queued).map(|it| it.map(drop)),
            Ticket::Network(ticket) => self.fabric().outcome(ticket),
        }
    }

    /// Stands for all of a queue's tickets so far that are [covered](Ticket::is_covered_by_marks).
    #[inline]
    pub fn mark(&self, queue: u8) -> Mark {
        Mark(self.network().map(|fabric| fabric.mark_queue(queue.into())))
    }

    #[inline]
    pub fn is_reached(&self, mark: &mut Mark) -> bool {
        mark.0.as_mut().is_none_or(|mark| self.fabric().reached(mark))
    }

    /// The first failure among the posts that marks cover, since the last call.
    #[inline]
    pub fn take_marked_failure(&self, queue: u8) -> Option<Failure> {
        self.network()?.take_failure(queue.into())
    }

    /// Forgets a queue's posts. With `discard`, those that have not started may be dropped.
    pub fn purge(&self, queue: u8, discard: bool) {
        self.node_rma.purge(queue, discard);
        if let Some(fabric) = self.network() {
            fabric.purge(queue.into(), discard);
        }
    }

    pub fn start_atomic(
        &self,
        rank: Rank,
        segment: &RemoteSegment,
        offset: u64,
        update: Update,
    ) -> Atomic {
        let Some(target) = self.intra_node(rank) else { return Atomic::NeedsMessage };
        match target.update(segment, offset, update) {
            Some(outcome) => Atomic::Done(outcome),
            None => Atomic::Queued(QueuedAtomic::new(target, segment.name(), offset, update)),
        }
    }

    /// Moves an atomic on, and gives `None` until it has the old value.
    #[inline]
    pub fn poll_atomic(&self, atomic: &mut QueuedAtomic) -> Option<Result<u64, Failure>> {
        self.node_rma.poll_atomic(atomic)
    }

    /// Whether a notification could be on its way that only [`Self::poll`] or a wait would set.
    #[inline]
    pub fn may_have_work(&self) -> bool {
        self.network().is_some() || self.node_rma.has_work()
    }

    /// One pass over both transports, for a call that does not wait. True if anything has moved.
    pub fn poll(&self) -> bool {
        self.node_rma.poll(false) | self.network().is_some_and(Fabric::poll)
    }

    /// Lets the other ranks of the node copy to and from a new segment.
    pub fn admit_to(&self, segment: &LocalSegment) {
        if segment.is_borrowed() {
            self.admit_node();
        }
    }

    /// Lets the other ranks of the node use CMA on this process. False if this rank has no use of CMA.
    pub fn admit_node(&self) -> bool {
        let uses_cma = self.node_rma.target(self.node.me).cma.is_allowed();
        if uses_cma {
            self.has_ptracer.get_or_init(|| ptracer::admit_ranks(&self.node));
        }
        uses_cma
    }

    /// Deletes a segment, after the posts that use it. After success nothing touches user memory.
    pub fn withdraw(&self, segment: &Arc<LocalSegment>) -> Result<()> {
        let limit = link_deadline()?;
        let is_released = self.node_rma.release(segment, limit);
        let on_network = self.network().map_or(Ok(()), |fabric| fabric.withdraw(segment));
        segment.withdraw(limit.max(Instant::now() + COPY_TIME)).and(on_network)?;
        ensure!(is_released, General, "{GAVE_UP_ON_NODE}");
        Ok(())
    }

    /// Before this rank goes: hands its posts over to the ranks of the node, and stops serving them.
    pub fn leave_node(&self) -> Result<()> {
        let is_delivered = self.node_rma.close(link_deadline()?);
        if self.has_ptracer.get() == Some(&true) {
            ptracer::admit_nobody();
        }
        ensure!(is_delivered, General, "{GAVE_UP_ON_NODE}");
        Ok(())
    }
}

/// Blocks from this size on cross the network as transfers of their own, which a card can carry out.
const SEPARATE_BLOCK_MIN: u64 = 4096;

const GAVE_UP_ON_NODE: &str = "gave up on requests to a rank of this node that does not take them";

/// What a delete allows for a copy that is running, even if the link timeout has been used up.
const COPY_TIME: Duration = Duration::from_secs(1);

fn link_deadline() -> Result<Instant> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    Ok(Instant::now() + settings::LINK_TIMEOUT.get()?.min(YEAR))
}
