//! The state of the active-message path, all under one lock: posting to it, and polling it.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use super::endpoint::{Completion, PacketEndpoint};
use super::exports::Exports;
use super::issue::Resources;
use super::item::{ALL_QUEUES, DELETIONS, Item, MESSAGES};
use super::packet::{Header, Kind, Record, Violation};
use super::peers::{Peer, Peers};
use super::receiver::{Reader, Stop};
use super::subscription;
use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::ofi::alarm::Alarm;
use crate::transport::ofi::backlog::limit_after_purge;
use crate::transport::ofi::completion::{self, Ticket};
use crate::transport::ofi::descriptors::Sockets;
use crate::transport::ofi::directory::Directory;
use crate::transport::ofi::libfabric::Endpoint;
use crate::transport::ofi::segments::{RegisteredSegment, SegmentList};
use crate::transport::request::{Direction, Failure, RmaOp};

/// The longest that a packed notification, read or message waits for more to share its packet, if
/// the caller makes no further call. Plain writes, which nobody can be waiting for, wait for the
/// progress thread's next check, since setting a timer costs a virtual machine as much as a send.
const PACKING_DELAY: Duration = Duration::from_micros(100);
/// How long an acknowledgement that nobody waits for may wait for a packet to take it along.
const ACK_DELAY: Duration = Duration::from_millis(1);
const HEALTH_PERIOD_MAX: Duration = Duration::from_secs(1);

/// A bit for each queue that may have requests outstanding or a failure, for reading without the
/// lock. It is cleared with release, which shows a waiter's acquire the data of completed reads.
#[derive(Default)]
pub struct BusyQueues(AtomicU32);

impl BusyQueues {
    #[inline(always)]
    pub fn any_of(&self, mask: u32) -> bool {
        self.0.load(Acquire) & mask != 0
    }
}

/// When the worker needs its next poll, whatever the network announces.
pub struct Timers {
    pub deadline: Instant,
    /// The provider has refused something, or a lock was taken.
    pub needs_retry: bool,
    pub has_pending_exits: bool,
}

pub struct Worker {
    peers: Peers,
    resources: Resources,
    directory: Arc<Directory>,
    alarm: Arc<Alarm>,
    busy: Arc<BusyQueues>,
    /// For each queue, the peers that may have requests of it outstanding.
    active: [Vec<Rank>; ALL_QUEUES],
    /// The number of the latest post, over all queues.
    posts: u64,
    /// Changes whenever a caller waits or polls, which ends a burst of posts.
    waits: u32,
    /// The timer is set for [`PACKING_DELAY`].
    has_short_timer: bool,
    /// The completions are lent out while a thread polls. It may let go of the lock meanwhile.
    completions: Option<Vec<Completion>>,
    acks_due: Option<Instant>,
    health_check_due: Instant,
    link_timeout: Duration,
}

// SAFETY: every `Rc` and pointer in the worker stays within it, and threads take turns with it.
unsafe impl Send for Worker {}

impl Worker {
    pub fn new(
        endpoint: PacketEndpoint,
        (directory, sockets): (Arc<Directory>, Arc<Sockets>),
        (alarm, busy): (Arc<Alarm>, Arc<BusyQueues>),
        link_timeout: Duration,
    ) -> Self {
        Self {
            peers: Peers::new(directory.clone(), sockets),
            resources: Resources {
                exports: Exports::default(),
                endpoint,
                status: Default::default(),
            },
            directory,
            alarm,
            busy,
            active: Default::default(),
            posts: 0,
            waits: 0,
            has_short_timer: false,
            completions: Some(Vec::new()),
            acks_due: None,
            health_check_due: Instant::now(),
            link_timeout,
        }
    }

    #[inline(always)]
    pub fn peer(&mut self, rank: Rank) -> &mut Peer {
        self.peers.get(&mut self.resources, rank)
    }

    pub fn contacted(&self) -> &[Rank] {
        self.peers.contacted()
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.resources.endpoint.raw()
    }

    // Posting.

    #[inline(always)]
    pub fn post(&mut self, queue: usize, rank: Rank, ops: &[RmaOp<'_>]) -> Ticket {
        match self.directory.state(rank) {
            PeerState::Present => {
                let is_urgent = matches!(ops.last(), Some(RmaOp::Notify { .. }));
                let is_awaited = !matches!(
                    ops.last(),
                    Some(
                        RmaOp::Write(_)
                            | RmaOp::Accumulate(..)
                            | RmaOp::Packed(Direction::Write, ..)
                    )
                );
                self.submit(queue, rank, ops.iter().map(Item::Op), (is_urgent, is_awaited))
            }
            gone => self.post_to_absent(queue, rank, ops, gone),
        }
    }

    #[cold]
    fn post_to_absent(
        &mut self,
        queue: usize,
        rank: Rank,
        ops: &[RmaOp<'_>],
        gone: PeerState,
    ) -> Ticket {
        self.posts += 1;
        let outcome = completion::post_to_absent(rank, ops, gone);
        if let Err(failure) = outcome {
            self.resources.status[queue].fail(self.posts, failure);
            self.busy.0.fetch_or(1 << queue, Release);
        }
        Ticket::Settled(outcome)
    }

    pub fn send(&mut self, rank: Rank, parts: &[&[u8]], confirmed: bool) -> Ticket {
        match self.directory.state(rank) {
            PeerState::Present => {
                let message = std::iter::once(Item::ActiveMessage { parts, confirmed });
                self.submit(MESSAGES, rank, message, (true, true))
            }
            PeerState::Left => Ticket::Settled(Ok(())),
            PeerState::Dead => Ticket::Settled(Err(Failure::Dead(rank))),
        }
    }

    /// The peer may be waiting for a post that `is_urgent`, and either side for one that `is_awaited`.
    #[inline(always)]
    fn submit<'a>(
        &mut self,
        queue: usize,
        rank: Rank,
        items: impl Iterator<Item = Item<'a>>,
        (is_urgent, is_awaited): (bool, bool),
    ) -> Ticket {
        self.posts += 1;
        let (number, resources) = (self.posts, &mut self.resources);
        let peer = self.peers.get(resources, rank);
        let (is_packing, sender) = (peer.is_packing(), &mut peer.sender);
        let was_flowing = sender.tx(queue).backlog.is_empty();
        if sender.submit(resources, (queue, number), items) {
            sender.send_unless_packing(resources, self.waits, is_urgent, is_packing);
        } else if was_flowing {
            // An item that has just got stuck may have a question for the peer.
            sender.flush(resources, false);
        }
        if sender.tx(queue).note_post(number) {
            self.active[queue].push(rank);
            self.busy.0.fetch_or(1 << queue, Release);
        }
        if !is_packing || (is_awaited && !self.has_short_timer) {
            self.follow_up(rank, is_awaited);
        }
        Ticket::Posted { rank, queue: queue as u8, number }
    }

    /// Sends what is due to a peer, and sees to it that the rest follows with no further call.
    pub fn flush(&mut self, rank: Rank) {
        self.peers.get(&mut self.resources, rank).sender.flush(&mut self.resources, false);
        self.follow_up(rank, true);
    }

    #[inline]
    fn follow_up(&mut self, rank: Rank, is_awaited: bool) {
        let connection = &self.peer(rank).sender.connection;
        let must_retry = connection.must_retry() && connection.closed().is_none();
        let has_work = must_retry || (connection.has_data() && connection.may_transmit());
        if has_work {
            self.peers.flush_later(rank);
        }
        let has_work = self.peers.acknowledge_later(rank) | has_work;
        // A poll ends by flushing.
        if !has_work || self.is_polling() {
            return;
        }
        if !(is_awaited || must_retry) || !self.peer(rank).is_packing() {
            self.alarm.request_progress();
        } else if !std::mem::replace(&mut self.has_short_timer, true) {
            self.alarm.request_progress_within(PACKING_DELAY);
        }
    }

    /// Sends a record of the transport's own.
    pub fn send_control(&mut self, rank: Rank, record: Record) {
        if self.directory.state(rank) == PeerState::Present {
            let peer = self.peers.get(&mut self.resources, rank);
            peer.sender.send_control(&mut self.resources, record, &[]);
            self.flush(rank);
        }
    }

    // Completion.

    /// The caller starts to wait. Gives the number of the latest post.
    #[inline(always)]
    pub fn begin_wait(&mut self) -> u64 {
        self.waits = self.waits.wrapping_add(1);
        self.posts
    }

    /// Whether a queue's posts up to `number` are complete, or with `arrived` whether their writes
    /// and notifications have been applied. Only posts to `targets` count, if it is given.
    pub fn queue_reached(
        &mut self,
        queue: usize,
        number: u64,
        arrived: bool,
        targets: Option<&[Rank]>,
    ) -> bool {
        // Purged requests still travel, and must not land after a collective with their target.
        let purged = if targets.is_some() { 0 } else { self.resources.status[queue].purged() };
        let (mut reached, mut index) = (true, 0);
        while let Some(&rank) = self.active[queue].get(index) {
            let tx = self.peer(rank).sender.tx(queue);
            if tx.unlist_if_idle() {
                self.active[queue].swap_remove(index);
                self.clear_busy_if_idle(queue);
                continue;
            }
            let counts = targets.is_none_or(|ranks| ranks.binary_search(&rank).is_ok());
            if counts && tx.posted().min(number) > purged {
                reached &= self.await_posts(queue, rank, number, arrived);
            }
            index += 1;
        }
        reached
    }

    #[inline]
    fn await_posts(&mut self, queue: usize, rank: Rank, number: u64, arrived: bool) -> bool {
        let sender = &mut self.peers.get(&mut self.resources, rank).sender;
        let reached = sender.await_posts(&mut self.resources, queue, number, arrived);
        if sender.connection.must_retry() {
            self.follow_up(rank, true);
        }
        reached
    }

    pub fn outcome(
        &mut self,
        queue: usize,
        rank: Rank,
        number: u64,
    ) -> Option<Result<(), Failure>> {
        let sender = &mut self.peer(rank).sender;
        let left = sender.connection.next();
        let is_complete = sender.tx(queue).first_incomplete(left) > number
            || self.await_posts(queue, rank, number, false);
        is_complete.then(|| self.peer(rank).sender.tx(queue).result(number, rank))
    }

    pub fn take_failure(&mut self, queue: usize) -> Option<Failure> {
        let failure = self.resources.status[queue].take_failure();
        self.clear_busy_if_idle(queue);
        failure
    }

    pub fn purge(&mut self, queue: usize) {
        let earlier = self.resources.status[queue].purge(self.posts);
        for &rank in &self.active[queue] {
            let backlog = &mut self.peers.get(&mut self.resources, rank).sender.tx(queue).backlog;
            limit_after_purge(backlog, rank, |waiting| waiting.number > earlier);
        }
        self.clear_busy_if_idle(queue);
    }

    fn clear_busy_if_idle(&self, queue: usize) {
        if self.active[queue].is_empty() && !self.resources.status[queue].has_failure() {
            self.busy.0.fetch_and(!(1 << queue), Release);
        }
    }

    // Segments.

    pub fn add_segment(&mut self, registered: Arc<RegisteredSegment>) {
        self.resources.exports.add(registered);
    }

    /// Stops serving a segment and tells the subscribers. Gives the version of the new list.
    pub fn delete_segment(&mut self, generation: u64) -> u32 {
        let subscribers = self.resources.exports.delete(generation);
        let (record, payload) = subscription::encode(&self.resources.exports.list());
        for rank in subscribers {
            self.submit(
                DELETIONS,
                rank,
                std::iter::once(Item::Record(record, &payload)),
                (true, true),
            );
            self.flush(rank);
        }
        self.resources.exports.version()
    }

    /// A peer whose RMA may still reach a deleted segment.
    pub fn unacknowledged_deletion(&self, generation: u64) -> Option<Rank> {
        self.resources.exports.unacknowledged(generation).next()
    }

    /// Lets go of a deleted segment, unless a request of this rank or of a peer may still use it.
    pub fn release_segment(&mut self, generation: u64) -> bool {
        let is_free =
            self.unacknowledged_deletion(generation).is_none() && !self.peers.uses(generation);
        if is_free {
            self.resources.exports.release(generation);
        }
        is_free
    }

    /// A peer's list of segments. The first call asks for it.
    pub fn segment_list(&mut self, rank: Rank) -> Option<Arc<SegmentList>> {
        let list =
            self.peers.get(&mut self.resources, rank).sender.segment_list(&mut self.resources);
        self.flush(rank);
        list
    }

    pub fn acknowledge_list(&mut self, rank: Rank, version: u32) {
        let sender = &mut self.peers.get(&mut self.resources, rank).sender;
        if sender.connection.closed().is_none() {
            sender.acknowledge_list(&mut self.resources, version);
            self.flush(rank);
        }
    }

    // Polling.

    /// Whether a thread is between `begin_poll` and `end_poll`.
    #[inline(always)]
    pub fn is_polling(&self) -> bool {
        self.completions.is_none()
    }

    /// Gives what has completed, and whether anything has. `None` if another thread is polling.
    #[inline(always)]
    pub fn begin_poll(&mut self) -> Option<(Vec<Completion>, bool)> {
        let mut completions = self.completions.take()?;
        self.waits = self.waits.wrapping_add(1);
        let happened = self.resources.endpoint.poll(&mut completions);
        Some((completions, happened))
    }

    /// Sends what is due, and says whether that was anything.
    #[inline(always)]
    pub fn end_poll(&mut self, completions: Vec<Completion>) -> bool {
        self.peers.retry_deferred(&mut self.resources);
        let has_sent = self.peers.flush_listed(&mut self.resources);
        (self.completions, self.has_short_timer) = (Some(completions), false);
        self.waits = self.waits.wrapping_add(1);
        has_sent
    }

    /// Handles any completion but a received packet, whose buffer it only takes back. Gives the
    /// peer, if that may have unblocked one of its packets.
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion) -> Option<Rank> {
        let resources = &mut self.resources;
        match completion {
            Completion::Received(buffer) => resources.endpoint.recycle(buffer),
            Completion::RemoteData(data) => {
                let rank = (data >> 16) as Rank;
                self.peers.hear_from(resources, rank)?.receiver.reorder.note_write(data as u16);
                return Some(rank);
            }
            Completion::Transferred(chunk)
                if self.directory.state(chunk.rank) == PeerState::Present =>
            {
                self.peers.get(resources, chunk.rank).sender.complete(resources, &chunk);
                self.peers.flush_later(chunk.rank);
            }
            Completion::Transferred(_) => {}
            Completion::Failed(rank, code) => {
                self.peers
                    .get(resources, rank)
                    .sender
                    .connection
                    .note_error(&resources.endpoint, code);
                self.peers.flush_later(rank);
            }
        }
        None
    }

    /// Takes in a packet's header, and says whether its records are to be applied now.
    #[inline(always)]
    pub fn admit(&mut self, header: Header, body: &[u8]) -> bool {
        let (rank, resources) = (header.from, &mut self.resources);
        let peer =
            (header.token == self.directory.token).then(|| self.peers.hear_from(resources, rank));
        let Some(peer) = peer.flatten() else { return false };
        peer.sender.receive_header(&header);
        let cause = match header.kind {
            Kind::Ack | Kind::Handshake => return false,
            Kind::Disconnect => "it has given up on this rank",
            Kind::Sequenced | Kind::Urgent => {
                match peer.receiver.reorder.admit(peer.sender.connection.handled(), header, body) {
                    Ok(is_next) => return is_next,
                    Err(Violation) => "it sent a packet out of sequence",
                }
            }
        };
        self.peers.disconnect(resources, rank, cause);
        false
    }

    /// A packet that came early and whose turn it now is.
    #[inline(always)]
    pub fn take_early(&mut self, rank: Rank) -> Option<(Header, Vec<u8>)> {
        let peer = self.peer(rank);
        peer.receiver.reorder.take_next(peer.sender.connection.handled())
    }

    /// Applies a packet's records up to the next one that the caller must act on. `None` at its end.
    #[inline(always)]
    pub fn apply<'a>(&mut self, header: &Header, reader: &mut Reader<'a>) -> Option<Stop<'a>> {
        let (rank, resources) = (header.from, &mut self.resources);
        let Peer { sender, receiver, .. } = self.peers.get(resources, rank);
        match receiver.apply(sender, resources, reader) {
            Ok(Stop::End) => sender.connection.note_handled(header.kind),
            Ok(Stop::Fin) => self.peers.mark_gone(resources, rank, PeerState::Left),
            Err(Violation) => self.peers.disconnect(resources, rank, "it sent a malformed packet"),
            Ok(Stop::Deferring) => {
                self.peers.note_deferring(rank);
                return Some(Stop::Deferring);
            }
            Ok(stop) => return Some(stop),
        }
        None
    }

    // Timers and peers that go.

    pub fn note_exit(&mut self, rank: Rank, state: PeerState) {
        self.peers.note_exit(&mut self.resources, rank, state);
    }

    #[inline(always)]
    pub fn has_pending_exits(&self) -> bool {
        self.peers.has_pending_exits()
    }

    /// Does what depends on the clock, within a poll. Says whether a rank's state has changed.
    pub fn run_timers(&mut self, now: Instant, was_busy: bool) -> bool {
        let mut changed = self.peers.finish_exits(&mut self.resources, now, was_busy);
        if now >= self.health_check_due {
            let period = HEALTH_PERIOD_MAX.min(self.link_timeout / 4);
            self.health_check_due = now + period;
            changed |= self.peers.check_health(&mut self.resources, period, self.link_timeout);
            self.resources.endpoint.shrink_pool();
        }
        if self.acks_due.take_if(|due| now >= *due).is_some() {
            self.peers.send_pending_acks(&mut self.resources);
        } else if self.peers.has_pending_acks() {
            self.acks_due.get_or_insert(now + ACK_DELAY);
        }
        changed
    }

    /// For the progress thread, before it sleeps.
    pub fn timers(&mut self, now: Instant) -> Timers {
        if self.peers.has_pending_acks() {
            self.acks_due.get_or_insert(now + ACK_DELAY);
        }
        Timers {
            deadline: self
                .acks_due
                .map_or(self.health_check_due, |due| due.min(self.health_check_due)),
            needs_retry: self.peers.needs_retry() || self.resources.endpoint.has_unposted(),
            has_pending_exits: self.has_pending_exits(),
        }
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.endpoint().queue.descriptor()
    }

    /// Tells the peers that this rank leaves in good order.
    pub fn send_fin(&mut self) {
        self.resources.endpoint.stop_injecting();
        for rank in self.contacted().to_vec() {
            if self.peer(rank).sender.connection.closed().is_none() {
                self.send_control(rank, Record::Fin {});
            }
        }
    }

    pub fn has_sent_everything(&self) -> bool {
        !self.resources.endpoint.has_sends_in_flight() && !self.peers.needs_retry()
    }
}
