//! Tagged messages. A small one travels in its message; if that overdraws the sender's credit, the
//! send waits for new credit or for its receive. A large one is offered, and the receive that
//! matches it reads it straight from the sender's segment.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::rendezvous::{Rendezvous, Terms, check_receiver};
use crate::error::{ensure, error};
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
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::{Descriptor, Direction, Failure, RmaOp, RmaRange};
use crate::transport::shm::node::WaitChannel;
use crate::{ErrorKind, Rank, Result, Timeout};

const EAGER_BYTES_MAX: u64 = 4096;
/// Eager messages that may wait at one receiver, which gives credit back in halves of this.
const CREDITS: u32 = 128;

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub source: Rank,
    pub tag: u64,
    pub size: u64,
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    /// `None` for any rank.
    pub source: Option<Rank>,
    pub tag: u64,
    /// The bits of the tag that may differ.
    pub ignore: u64,
}

impl Selector {
    #[inline]
    fn matches(self, envelope: Envelope) -> bool {
        self.source.is_none_or(|source| source == envelope.source)
            && (self.tag ^ envelope.tag) & !self.ignore == 0
    }
}

pub enum Body {
    /// With the id of its offer, if it overdrew the credit.
    Eager(Vec<u8>, Option<u64>),
    Offered {
        id: u64,
        segment: Descriptor,
        offset: u64,
    },
}

/// Counts of eager messages, which order nothing.
#[derive(Default)]
struct Credit {
    unreturned: AtomicU32,
    received: AtomicU32,
}

/// Tagged sends and receives.
pub struct Tagged {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    rendezvous: Arc<Rendezvous>,
    delivery: Arc<Delivery>,
    /// Messages that no receive has taken, in order of arrival.
    queued: Mutex<VecDeque<(Envelope, Body)>>,
    /// Its length. The message_queue's lock orders it for senders on this node, the only use that needs it.
    length: AtomicUsize,
    peers: Box<[Credit]>,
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
            queued: Mutex::default(),
            length: AtomicUsize::new(0),
            peers: (0..context.identity.size).map(|_| Credit::default()).collect(),
            sources: Mutex::default(),
        }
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
        let (view, region) = self.table.message_buffer(&guard, segment, offset, size)?;
        self.context.check_size(size)?;
        self.context.check_rank(rank)?;
        let terms = Terms { generation: region.generation(), offset, size, rank, tag: Some(tag) };
        if size > EAGER_BYTES_MAX {
            let segment = view.descriptor;
            drop(guard);
            let send = |id| {
                am_send(
                    &self.context,
                    rank,
                    &ActiveMessage::ReadyToSend { id, tag, segment, offset, size },
                    &[],
                )
            };
            return self.rendezvous.send(terms, timeout, send, || false);
        }
        let unreturned = &self.peers[usize::from(rank)].unreturned;
        let take = |count| (count < CREDITS).then_some(count + 1);
        if !self.rendezvous.is_unfinished(terms)
            && unreturned.fetch_update(Relaxed, Relaxed, take).is_ok()
        {
            check_receiver(rank, self.context.transport.peer_state(rank))?;
            let send = |bytes: &[u8]| {
                self.context.transport.send(rank, &[&eager_header(tag), bytes], WaitChannel::Tagged)
            };
            return region.with_copy(offset, size as usize, send).ok_or(ErrorKind::LocalOffset)?;
        }
        let region = Arc::clone(region);
        drop(guard);
        let send = |id| {
            unreturned.fetch_add(1, Relaxed);
            let send = |bytes: &[u8]| {
                am_send(&self.context, rank, &ActiveMessage::EagerNoCredit { id, tag }, bytes)
            };
            region.with_copy(offset, size as usize, send).ok_or(ErrorKind::LocalOffset)?
        };
        self.rendezvous.send(terms, timeout, send, || unreturned.load(Relaxed) <= CREDITS)
    }

    pub fn on_credit(&self, rank: Rank) {
        self.peers[usize::from(rank)].unreturned.fetch_sub(CREDITS / 2, Relaxed);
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
        let region =
            Arc::clone(self.table.message_buffer(&Guard::new(), segment, offset, capacity)?.1);
        let deleted = || error!(Segment, "segment {segment} was deleted during the wait");
        let (envelope, body) = self.await_message(selector, timeout, || {
            // With nothing queued before it, a message goes straight from the message_queue to the segment.
            let mut direct = None;
            let drained = self.context.transport.poll_node_with(|source, message| {
                if let Some((tag, bytes)) = split_eager(message).filter(|_| direct.is_none()) {
                    let envelope = Envelope { source, tag, size: bytes.len() as u64 };
                    let wanted = selector.matches(envelope) && envelope.size <= capacity;
                    if wanted && self.length.load(Relaxed) == 0 && region.store(offset, bytes) {
                        direct = Some((envelope, None));
                        return true;
                    }
                }
                false
            });
            if direct.is_some() {
                return Ok(direct);
            }
            drained?;
            if self.length.load(Relaxed) == 0 {
                return Ok(None);
            }
            let mut queued = lock(&self.queued);
            let Some(place) = queued.iter().position(|(envelope, _)| selector.matches(*envelope))
            else {
                return Ok(None);
            };
            let Envelope { source, size, .. } = queued[place].0;
            ensure!(
                size <= capacity,
                TransferSize,
                "rank {source} sent {size} bytes, more than {capacity}"
            );
            if !region.is_live() {
                return Err(deleted());
            }
            self.length.store(queued.len() - 1, Relaxed);
            Ok(queued.remove(place).map(|(envelope, body)| (envelope, Some(body))))
        })?;
        let source = envelope.source;
        match body {
            Some(Body::Offered { id, segment, offset: from }) => {
                let fetched = self.fetch((source, segment, from), (&region, offset), envelope.size);
                am_send_or_log(&self.context, source, &ActiveMessage::Ack { id }, &[]);
                return fetched.map(|()| envelope);
            }
            Some(Body::Eager(bytes, _)) if !region.store(offset, &bytes) => return Err(deleted()),
            Some(Body::Eager(_, Some(id))) => {
                am_send_or_log(&self.context, source, &ActiveMessage::Ack { id }, &[])
            }
            _ => {}
        }
        let received = self.peers[usize::from(source)].received.fetch_add(1, Relaxed);
        if received.wrapping_add(1).is_multiple_of(CREDITS / 2) {
            am_send_or_log(&self.context, source, &ActiveMessage::Credit, &[]);
        }
        Ok(envelope)
    }

    /// Describes the message that the same receive would take.
    pub fn probe(&self, selector: Selector, timeout: Timeout) -> Result<Envelope> {
        self.await_message(selector, timeout, || {
            self.context.transport.poll_node()?;
            let queued = lock(&self.queued);
            Ok(queued
                .iter()
                .map(|(envelope, _)| *envelope)
                .find(|envelope| selector.matches(*envelope)))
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

    /// Reads an offered message.
    fn fetch(
        &self,
        (source, segment, from): (Rank, Descriptor, u64),
        (region, offset): (&Arc<LocalSegment>, u64),
        size: u64,
    ) -> Result<()> {
        let fits = from.checked_add(size).is_some_and(|end| end <= segment.size);
        ensure!(fits, Device, "rank {source} offered a message outside its segment");
        let Some(member) = self.context.transport.map.local_rank(source) else {
            let span = RmaRange {
                local: region,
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
                    poll.describe(|| format!("receive: reading the message of rank {source}"));
                    Ok(fabric.outcome(ticket))
                },
            );
            fabric.take_failure(queue);
            return Ok(outcome??);
        };
        if self.context.transport.peer_state(source) == PeerState::Dead {
            return Err(Failure::Dead(source).into());
        }
        let view = self.source_view(source, member, segment)?;
        let read = region.access(offset, size as usize, |target| {
            // SAFETY: `access` gives the address of that many bytes of live memory.
            unsafe {
                self.delivery.copy_mapped(Direction::Read, target, (source, &view), from, size)
            }
        });
        Ok(read.ok_or(ErrorKind::LocalOffset)???)
    }

    fn source_view(
        &self,
        source: Rank,
        member: usize,
        segment: Descriptor,
    ) -> Result<Arc<RemoteSegment>> {
        let mut sources = lock(&self.sources);
        if let Some(view) =
            sources.get(&(source, segment.id)).filter(|view| view.descriptor == segment)
        {
            return Ok(Arc::clone(view));
        }
        let view = Arc::new(RemoteSegment::attach(&self.context.transport.node, member, segment)?);
        sources.insert((source, segment.id), Arc::clone(&view));
        Ok(view)
    }

    pub fn on_message(&self, envelope: Envelope, body: Body) {
        let mut queued = lock(&self.queued);
        queued.push_back((envelope, body));
        self.length.store(queued.len(), Relaxed);
        drop(queued);
        self.context.transport.event(WaitChannel::Tagged).wake();
    }
}
