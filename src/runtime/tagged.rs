//! Tagged messages. A small one travels in its letter; if that overdraws the sender's credit, the
//! send waits for new credit or for its receive. A large one is offered, and the receive that
//! matches it reads it straight from the sender's segment.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::Runtime;
use super::letters::{Letter, eager_header, split_eager};
use super::offers::{Terms, check_receiver};
use crate::control::Presence;
use crate::error::{ensure, error};
use crate::sync::epoch::Pin;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::fabric::QUEUES;
use crate::transport::region::Region;
use crate::transport::request::{Descriptor, Direction, Failure, Inbox, Span, Step};
use crate::transport::shm::node::Topic;
use crate::transport::view::View;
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

pub(super) enum Body {
    /// With the id of its offer, if it overdrew the credit.
    Eager(Vec<u8>, Option<u64>),
    Offered {
        id: u64,
        segment: Descriptor,
        offset: u64,
    },
}

pub(super) struct Tagged {
    /// Messages that no receive has taken, in order of arrival.
    queued: Mutex<VecDeque<(Envelope, Body)>>,
    /// Its length. The mail's lock orders it for senders on this node, the only use that needs it.
    length: AtomicUsize,
    peers: Box<[Credit]>,
    /// Senders' segments, which need not be registered here.
    sources: Mutex<HashMap<(Rank, u8), Arc<View>>>,
}

/// Counts of eager messages, which order nothing.
#[derive(Default)]
struct Credit {
    unreturned: AtomicU32,
    received: AtomicU32,
}

impl Tagged {
    pub fn new(ranks: Rank) -> Self {
        let peers = (0..ranks).map(|_| Credit::default()).collect();
        Self {
            queued: Mutex::default(),
            length: AtomicUsize::new(0),
            peers,
            sources: Mutex::default(),
        }
    }
}

impl Runtime {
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
        let pin = Pin::new();
        let (view, region) = self.message_buffer(&pin, segment, offset, size)?;
        self.check_size(size)?;
        self.check_rank(rank)?;
        let terms = Terms { serial: region.serial(), offset, size, rank, tag: Some(tag) };
        if size > EAGER_BYTES_MAX {
            let segment = view.descriptor;
            drop(pin);
            let send =
                |id| self.send_letter(rank, &Letter::Offer { id, tag, segment, offset, size }, &[]);
            return self.offer(terms, timeout, send, || false);
        }
        let unreturned = &self.tagged.peers[usize::from(rank)].unreturned;
        let take = |count| (count < CREDITS).then_some(count + 1);
        if !self.offers.is_unfinished(terms)
            && unreturned.fetch_update(Relaxed, Relaxed, take).is_ok()
        {
            check_receiver(rank, self.presence(rank))?;
            let send =
                |bytes: &[u8]| self.send_parts(rank, &[&eager_header(tag), bytes], Topic::Tagged);
            return region.with_copy(offset, size as usize, send).ok_or(ErrorKind::LocalOffset)?;
        }
        let region = Arc::clone(region);
        drop(pin);
        let send = |id| {
            unreturned.fetch_add(1, Relaxed);
            let send = |bytes: &[u8]| self.send_letter(rank, &Letter::Overdraft { id, tag }, bytes);
            region.with_copy(offset, size as usize, send).ok_or(ErrorKind::LocalOffset)?
        };
        self.offer(terms, timeout, send, || unreturned.load(Relaxed) <= CREDITS)
    }

    pub(super) fn credit_returned(&self, rank: Rank) {
        self.tagged.peers[usize::from(rank)].unreturned.fetch_sub(CREDITS / 2, Relaxed);
        self.bell(Topic::Progress).ring();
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
        let region = Arc::clone(self.message_buffer(&Pin::new(), segment, offset, capacity)?.1);
        let deleted = || error!(Segment, "segment {segment} was deleted during the wait");
        let (envelope, body) = self.await_message(selector, timeout, || {
            // With nothing queued before it, a letter goes straight from the mail to the segment.
            let mut direct = None;
            let drained = self.mail.drain(|member, letter| {
                let source = self.map.neighbours[member];
                if let Some((tag, bytes)) = split_eager(letter).filter(|_| direct.is_none()) {
                    let envelope = Envelope { source, tag, size: bytes.len() as u64 };
                    let wanted = selector.matches(envelope) && envelope.size <= capacity;
                    if wanted
                        && self.tagged.length.load(Relaxed) == 0
                        && region.store(offset, bytes)
                    {
                        return direct = Some((envelope, None));
                    }
                }
                self.letter(source, letter);
            });
            if direct.is_some() {
                return Ok(direct);
            }
            drained?;
            if self.tagged.length.load(Relaxed) == 0 {
                return Ok(None);
            }
            let mut queued = lock(&self.tagged.queued);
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
            self.tagged.length.store(queued.len() - 1, Relaxed);
            Ok(queued.remove(place).map(|(envelope, body)| (envelope, Some(body))))
        })?;
        let source = envelope.source;
        match body {
            Some(Body::Offered { id, segment, offset: from }) => {
                let fetched = self.fetch((source, segment, from), (&region, offset), envelope.size);
                self.tell(source, &Letter::Taken { id }, &[]);
                return fetched.map(|()| envelope);
            }
            Some(Body::Eager(bytes, _)) if !region.store(offset, &bytes) => return Err(deleted()),
            Some(Body::Eager(_, Some(id))) => self.tell(source, &Letter::Taken { id }, &[]),
            _ => {}
        }
        let received = self.tagged.peers[usize::from(source)].received.fetch_add(1, Relaxed);
        if received.wrapping_add(1).is_multiple_of(CREDITS / 2) {
            self.tell(source, &Letter::Credit, &[]);
        }
        Ok(envelope)
    }

    /// Describes the message that the same receive would take.
    pub fn probe(&self, selector: Selector, timeout: Timeout) -> Result<Envelope> {
        self.await_message(selector, timeout, || {
            self.read_mail()?;
            let queued = lock(&self.tagged.queued);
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
        selector.source.map_or(Ok(()), |source| self.check_rank(source))?;
        self.wait_for(self.bell(Topic::Tagged), &Deadline::new(timeout), |look| {
            // Read first: what the source sent before it went is then found below.
            let source =
                selector.source.filter(|_| look.thorough).map(|rank| (rank, self.presence(rank)));
            let found = find()?;
            look.describe(|| match selector.source {
                Some(rank) => format!("receive with tag {} from rank {rank}", selector.tag),
                None => format!("receive with tag {} from any rank", selector.tag),
            });
            match source.filter(|_| found.is_none()) {
                Some((rank, Presence::Dead)) => Err(Failure::Dead(rank).into()),
                Some((rank, Presence::Left)) => {
                    Err(error!(General, "rank {rank} left the job without sending"))
                }
                _ => Ok(found),
            }
        })
    }

    /// Reads an offered message.
    fn fetch(
        &self,
        (source, segment, from): (Rank, Descriptor, u64),
        (region, offset): (&Arc<Region>, u64),
        size: u64,
    ) -> Result<()> {
        let fits = from.checked_add(size).is_some_and(|end| end <= segment.size);
        ensure!(fits, Device, "rank {source} offered a message outside its segment");
        let Some(member) = self.map.member(source) else {
            let span = Span {
                local: region,
                local_offset: offset,
                remote: segment.key,
                remote_offset: from,
                size,
            };
            let (fabric, queue) = (self.fabric(), QUEUES - 1);
            let ticket = fabric.post(queue, source, &[Step::Read(span)]);
            let outcome =
                self.wait_for(self.bell(Topic::Progress), &Deadline::new(Timeout::BLOCK), |look| {
                    look.describe(|| format!("receive: reading the message of rank {source}"));
                    Ok(fabric.outcome(ticket))
                });
            fabric.take_failure(queue);
            return Ok(outcome??);
        };
        if self.presence(source) == Presence::Dead {
            return Err(Failure::Dead(source).into());
        }
        let view = self.source_view(source, member, segment)?;
        let read = region.access(offset, size as usize, |target| {
            // SAFETY: `access` gives the address of that many bytes of live memory.
            unsafe { self.copy_mapped(Direction::Read, target, (source, &view), from, size) }
        });
        Ok(read.ok_or(ErrorKind::LocalOffset)???)
    }

    fn source_view(&self, source: Rank, member: usize, segment: Descriptor) -> Result<Arc<View>> {
        let mut sources = lock(&self.tagged.sources);
        if let Some(view) =
            sources.get(&(source, segment.id)).filter(|view| view.descriptor == segment)
        {
            return Ok(Arc::clone(view));
        }
        let view = Arc::new(View::attach(&self.node, member, segment)?);
        sources.insert((source, segment.id), Arc::clone(&view));
        Ok(view)
    }

    pub(super) fn queue_tagged(&self, envelope: Envelope, body: Body) {
        let mut queued = lock(&self.tagged.queued);
        queued.push_back((envelope, body));
        self.tagged.length.store(queued.len(), Relaxed);
        drop(queued);
        self.bell(Topic::Tagged).ring();
    }
}
