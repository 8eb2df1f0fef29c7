//! Tagged messages. A small one is eager: its bytes travel at once, and if the sender has no credit
//! left, the send then waits for credit or for its receive. A large one uses a rendezvous: the sender
//! announces it, and the matching receive reads it straight from the sender's segment.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use super::credits::Credits;
use super::matching::{Body, Envelope, Selector, UnexpectedQueue};
use super::pending_sends::SendKey;
use super::rendezvous::{Rendezvous, check_receiver};
use crate::error::{ensure, error};
use crate::memory::copy::copy;
use crate::peer_state::PeerState;
use crate::runtime::am::message::{ActiveMessage, eager_header, split_eager};
use crate::runtime::am::send::{am_send, am_send_or_log};
use crate::runtime::context::Context;
use crate::runtime::rma::delivery::Delivery;
use crate::runtime::segments::table::SegmentTable;
use crate::runtime::wait;
use crate::sync::epoch::Guard;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::QUEUES;
use crate::transport::remote_segment::{Bytes, RemoteSegment};
use crate::transport::request::{Descriptor, Direction, Failure, RmaOp, RmaRange};
use crate::transport::shm::node::WaitChannel;
use crate::{ErrorKind, Rank, Result, Timeout};

const EAGER_BYTES_MAX: u64 = 4096;

/// Where a receive puts its message. It does not keep the segment alive during the wait.
#[derive(Clone, Copy)]
struct Target {
    segment: u8,
    generation: u64,
    offset: u64,
    capacity: u64,
}

/// Tagged sends and receives.
pub struct Tagged {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    rendezvous: Arc<Rendezvous>,
    delivery: Arc<Delivery>,
    unexpected: UnexpectedQueue,
    /// By peer.
    credits: Box<[Credits]>,
    /// Senders' segments, which need not be registered here.
    sources: Mutex<HashMap<(Rank, u8), Arc<RemoteSegment>>>,
}

impl Tagged {
    pub fn new(
        context: &Arc<Context>,
        table: &Arc<SegmentTable>,
        rendezvous: &Arc<Rendezvous>,
        delivery: &Arc<Delivery>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            table: Arc::clone(table),
            rendezvous: Arc::clone(rendezvous),
            delivery: Arc::clone(delivery),
            unexpected: UnexpectedQueue::default(),
            credits: (0..context.identity.size).map(|_| Credits::default()).collect(),
            sources: Mutex::default(),
        }
    }

    /// The messages that wait for a receive.
    pub fn unreceived(&self) -> Vec<Envelope> {
        self.unexpected.envelopes()
    }

    /// Sends bytes of a segment. Up to 4 KiB may succeed before the receive; after a timeout the
    /// same call again waits for the same message.
    pub fn send(
        &self,
        segment: u8,
        offset: u64,
        size: u64,
        rank: Rank,
        tag: u64,
        timeout: Timeout,
    ) -> Result<()> {
        let guard = Guard::new();
        let (own, buffer) = self.table.message_buffer(&guard, segment, offset, size)?;
        self.context.check_size(size)?;
        self.context.check_rank(rank)?;
        let key =
            SendKey { segment, generation: buffer.generation(), offset, size, tag: Some(tag) };
        if size > EAGER_BYTES_MAX {
            let segment = own.descriptor;
            drop(guard);
            let announce = |id| {
                let message = ActiveMessage::ReadyToSend { id, tag, segment, offset, size };
                am_send(&self.context, rank, &message, &[])
            };
            return self.rendezvous.send((rank, key), 0, timeout, announce, || false);
        }
        let credits = &self.credits[usize::from(rank)];
        if credits.is_available() && !self.rendezvous.has_timed_out(rank, key) {
            check_receiver(rank, self.context.transport.peer_state(rank))?;
            self.send_eager(rank, tag, buffer, offset, size as usize)?;
            // This comes last, so that its locked instruction does not delay the message.
            credits.spend();
            return Ok(());
        }
        let buffer = Arc::clone(buffer);
        drop(guard);
        let transmit = |id| {
            let message = ActiveMessage::EagerNoCredit { id, tag };
            let send = |bytes: &[u8]| am_send(&self.context, rank, &message, bytes);
            let sent =
                buffer.with_copy(offset, size as usize, send).ok_or(ErrorKind::LocalOffset)?;
            sent.map(|()| credits.spend())
        };
        self.rendezvous.send((rank, key), size, timeout, transmit, || !credits.is_overdrawn())
    }

    /// Sends an eager message to a rank of this node, if that takes no waiting and no allocation.
    /// After `None` nothing has been done.
    #[inline(always)]
    pub(in crate::runtime) fn try_send(
        &self,
        source: Bytes<'_>,
        rank: Rank,
        tag: u64,
    ) -> Option<()> {
        let (transport, size) = (&self.context.transport, source.length());
        let local_rank = transport.map.local_rank(rank)?;
        let (credits, header) = (&self.credits[usize::from(rank)], eager_header(tag));
        // SAFETY: `try_send` gives room for both parts, and `source` is a checked range.
        let fill = |message: *mut u8| unsafe {
            message.copy_from_nonoverlapping(header.as_ptr(), header.len());
            copy(source.start(), message.add(header.len()), size);
        };
        let is_sent = size as u64 <= EAGER_BYTES_MAX
            && credits.is_available()
            && !self.rendezvous.has_any_timed_out()
            && transport.node.ranks()[local_rank].liveness.peer_state() == PeerState::Present
            && transport.messages.try_send(
                local_rank,
                header.len() + size,
                fill,
                WaitChannel::Tagged,
            );
        is_sent.then(|| credits.spend())
    }

    /// Takes an eager message from a rank of this node, if it is the next one, and waits for no
    /// lock. `Continue` if there is no message, and `Break(None)` if it takes [`Self::receive`].
    #[inline(always)]
    pub(in crate::runtime) fn try_receive(
        &self,
        target: Bytes<'_>,
        selector: Selector,
    ) -> ControlFlow<Option<Envelope>> {
        let (transport, mut received) = (&self.context.transport, None);
        let found = transport.messages.try_receive(|local_rank, message| {
            let Some((tag, bytes)) = split_eager(message) else { return false };
            let source = transport.map.local_ranks[local_rank];
            let (envelope, credits) = (
                Envelope { source, tag, size: bytes.len() as u64 },
                &self.credits[usize::from(source)],
            );
            let is_taken = selector.matches(envelope)
                && bytes.len() <= target.length()
                && self.unexpected.is_empty()
                && !credits.is_batch_nearly_due();
            if is_taken {
                // SAFETY: `target` is a checked range that holds that many bytes.
                unsafe { copy(bytes.as_ptr(), target.start(), bytes.len()) };
                credits.count_direct();
                received = Some(envelope);
            }
            is_taken
        });
        match found {
            None if self.unexpected.is_empty() => ControlFlow::Continue(()),
            _ => ControlFlow::Break(received),
        }
    }

    /// Out of line, since the copy takes a page of stack.
    #[inline(never)]
    fn send_eager(
        &self,
        rank: Rank,
        tag: u64,
        buffer: &LocalSegment,
        offset: u64,
        size: usize,
    ) -> Result<()> {
        let (header, transport) = (eager_header(tag), &self.context.transport);
        let send = |bytes: &[u8]| transport.send(rank, &[&header, bytes], WaitChannel::Tagged);
        buffer.with_copy(offset, size, send).ok_or(ErrorKind::LocalOffset)?
    }

    pub fn on_credit(&self, rank: Rank) {
        self.credits[usize::from(rank)].on_batch_returned();
        self.context.transport.event(WaitChannel::Progress).wake();
    }

    /// Takes the oldest message that `selector` matches. One that is longer than `capacity` gives
    /// `TransferSize` and stays queued. Once a message is matched, the call finishes it.
    pub fn receive(
        &self,
        segment: u8,
        offset: u64,
        capacity: u64,
        selector: Selector,
        timeout: Timeout,
    ) -> Result<Envelope> {
        let generation =
            self.table.message_buffer(&Guard::new(), segment, offset, capacity)?.1.generation();
        let target = Target { segment, generation, offset, capacity };
        let (envelope, returns_credit) = self.await_message(selector, timeout, || {
            match self.receive_directly(selector, target)? {
                None if !self.unexpected.is_empty() => self.receive_unexpected(selector, target),
                received => Ok(received),
            }
        })?;
        if returns_credit {
            am_send_or_log(&self.context, envelope.source, &ActiveMessage::Credit, &[]);
        }
        Ok(envelope)
    }

    /// Polls this node's messages. With no unexpected message before it, an eager one that matches
    /// goes straight to the segment. Also gives whether a batch of credits is due.
    #[inline]
    fn receive_directly(
        &self,
        selector: Selector,
        target: Target,
    ) -> Result<Option<(Envelope, bool)>> {
        let mut received = None;
        let polled = self.context.transport.poll_node_with(|source, message| {
            let Some((tag, bytes)) = split_eager(message).filter(|_| received.is_none()) else {
                return false;
            };
            let (envelope, guard) =
                (Envelope { source, tag, size: bytes.len() as u64 }, Guard::new());
            let buffer = self.table.local_generation(&guard, target.segment, target.generation);
            let is_stored = selector.matches(envelope)
                && envelope.size <= target.capacity
                && self.unexpected.is_empty()
                && buffer.is_some_and(|buffer| buffer.store(target.offset, bytes));
            if is_stored {
                received = Some((envelope, self.credits[usize::from(source)].count_direct()));
            }
            is_stored
        });
        if received.is_some() { Ok(received) } else { polled.map(|()| None) }
    }

    /// As `receive_directly`, from the unexpected messages.
    fn receive_unexpected(
        &self,
        selector: Selector,
        target: Target,
    ) -> Result<Option<(Envelope, bool)>> {
        let Target { segment, generation, offset, capacity } = target;
        let accept = |Envelope { source, size, .. }, body: &Body| {
            ensure!(
                size <= capacity,
                TransferSize,
                "rank {source} sent {size} bytes, more than {capacity}"
            );
            let deleted = || error!(Segment, "segment {segment} was deleted during the wait");
            let buffer = self.table.local_generation(&Guard::new(), segment, generation).cloned();
            let buffer = buffer.ok_or_else(deleted)?;
            match body {
                Body::Eager(bytes, _) if !buffer.store(offset, bytes) => Err(deleted()),
                Body::Eager(..) => Ok((buffer, self.credits[usize::from(source)].count_queued())),
                Body::Rendezvous { .. } => Ok((buffer, false)),
            }
        };
        let Some((envelope, body, (buffer, returns_credit))) =
            self.unexpected.take(selector, accept)?
        else {
            return Ok(None);
        };
        let Envelope { source, size, .. } = envelope;
        let (ack, outcome) = match body {
            Body::Eager(_, ack) => (ack, Ok(())),
            Body::Rendezvous { id, segment, offset: from } => {
                (Some(id), self.fetch((source, segment, from), (&buffer, offset), size))
            }
        };
        if let Some(id) = ack {
            am_send_or_log(&self.context, source, &ActiveMessage::Ack { id }, &[]);
        }
        outcome.map(|()| Some((envelope, returns_credit)))
    }

    /// Describes the message that the same receive would take.
    pub fn probe(&self, selector: Selector, timeout: Timeout) -> Result<Envelope> {
        self.await_message(selector, timeout, || {
            self.context.transport.poll_node()?;
            Ok(self.unexpected.peek(selector))
        })
    }

    #[inline]
    fn await_message<T>(
        &self,
        selector: Selector,
        timeout: Timeout,
        mut find: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        selector.source.map_or(Ok(()), |source| self.context.check_rank(source))?;
        wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Tagged),
            &Deadline::new(timeout),
            |poll| {
                // Read first: what the source sent before it went is then found below.
                let source = selector
                    .source
                    .filter(|_| poll.check_failures)
                    .map(|rank| (rank, self.context.transport.peer_state(rank)));
                let found = find()?;
                poll.describe(|| match selector.source {
                    Some(rank) => format!("receive with tag {} from rank {rank}", selector.tag),
                    None => format!("receive with tag {} from any rank", selector.tag),
                });
                match source.filter(|_| found.is_none()) {
                    Some((rank, PeerState::Dead)) => Err(Failure::Dead(rank).into()),
                    Some((rank, PeerState::Left)) => {
                        Err(error!(General, "rank {rank} left the job without sending")
                            .with_peer(rank, PeerState::Left))
                    }
                    _ => Ok(found),
                }
            },
        )
    }

    /// Reads a rendezvous message from its sender's segment.
    fn fetch(
        &self,
        (source, segment, from): (Rank, Descriptor, u64),
        (buffer, offset): (&Arc<LocalSegment>, u64),
        size: u64,
    ) -> Result<()> {
        let fits = from.checked_add(size).is_some_and(|end| end <= segment.size);
        ensure!(fits, Device, "rank {source} announced a message outside its segment");
        let Some(local_rank) = self.context.transport.map.local_rank(source) else {
            let span = RmaRange {
                local: buffer,
                local_offset: offset,
                remote: segment.key,
                remote_offset: from,
                size,
            };
            let (fabric, queue) = (self.context.transport.fabric(), QUEUES - 1);
            let ticket = fabric.post(queue, source, &[RmaOp::Read(span)]);
            let outcome = wait::until(
                &self.context,
                self.context.transport.event(WaitChannel::Progress),
                &Deadline::new(Timeout::BLOCK),
                |poll| {
                    poll.describe_transfer(|| {
                        format!("receive: reading the message of rank {source}")
                    });
                    Ok(fabric.outcome(ticket))
                },
            );
            fabric.take_failure(queue);
            return Ok(outcome??);
        };
        if self.context.transport.peer_state(source) == PeerState::Dead {
            return Err(Failure::Dead(source).into());
        }
        let remote = self.map_source(source, local_rank, segment)?;
        let read = buffer.access(offset, size as usize, |target| {
            // SAFETY: `access` gives the address of that many bytes of live memory.
            unsafe {
                self.delivery.copy_mapped(Direction::Read, target, (source, &remote), from, size)
            }
        });
        Ok(read.ok_or(ErrorKind::LocalOffset)???)
    }

    fn map_source(
        &self,
        source: Rank,
        local_rank: usize,
        segment: Descriptor,
    ) -> Result<Arc<RemoteSegment>> {
        let mut sources = lock(&self.sources);
        if let Some(remote) =
            sources.get(&(source, segment.id)).filter(|remote| remote.descriptor == segment)
        {
            return Ok(Arc::clone(remote));
        }
        let remote =
            Arc::new(RemoteSegment::attach(&self.context.transport.node, local_rank, segment)?);
        // Mappings of deleted segments would otherwise stay until their id is used again.
        sources.retain(|_, cached| cached.mapped_or_empty().is_served());
        sources.insert((source, segment.id), Arc::clone(&remote));
        Ok(remote)
    }

    pub fn on_message(&self, envelope: Envelope, body: Body) {
        self.unexpected.push(envelope, body);
        self.context.transport.event(WaitChannel::Tagged).wake();
    }
}
