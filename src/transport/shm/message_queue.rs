//! Messages between the ranks of a node.
//!
//! Each pair that talks has a ring with one writer and one reader. A sender never waits: when the
//! ring is full it moves on to a larger one.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::message_ring::{self, Memory, OVERHEAD, Received, record_size};
use super::node::{Node, WaitChannel};
use crate::Result;
use crate::memory::pool::{ShmMapping, ShmRange, whole_pages};
use crate::sync::BriefLock;
use crate::sync::atomic::AtomicU64;

const FIRST_RING: u64 = 16 << 10;
/// A ring that a burst has made larger than this is given up once it is empty.
const KEPT_RING_MAX: usize = 1 << 20;

pub struct MessageQueue {
    node: Arc<Node>,
    salt: u64,
    outgoing: Box<[BriefLock<Option<Ring>>]>,
    incoming: BriefLock<Incoming>,
}

#[derive(Default)]
struct Incoming {
    rings: Vec<(usize, Ring)>,
    /// The node's count of senders when `rings` was last brought up to date.
    senders: u32,
}

type Ring = message_ring::Ring<ShmMapping>;

impl Memory for ShmMapping {
    #[inline]
    fn words(&self) -> &[AtomicU64] {
        self.mapping().slice(0, self.mapping().length() / 8)
    }
}

impl MessageQueue {
    pub fn new(node: Arc<Node>, salt: u64) -> Self {
        let outgoing = (0..node.size).map(|_| BriefLock::default()).collect();
        Self { node, salt, outgoing, incoming: BriefLock::default() }
    }

    fn ring(&self, mut memory: ShmMapping) -> Ring {
        // Messages outlive their sender, so the reader frees a ring.
        memory.frees = false;
        Ring::new(memory, self.salt)
    }

    /// Sends the concatenation of `parts`, and wakes the receiver's threads that sleep on `channel`.
    pub fn send(&self, to: usize, parts: &[&[u8]], channel: WaitChannel) -> Result<()> {
        let length = parts.iter().map(|part| part.len()).sum();
        let size = record_size(length);
        let mut outgoing = self.outgoing[to].lock();
        let ring = match &mut *outgoing {
            Some(ring) => ring,
            none => none.insert(self.open_ring(to)?),
        };
        if ring.capacity() > KEPT_RING_MAX && size < KEPT_RING_MAX / 4 {
            self.shrink_if_empty(ring);
        }
        let fill = |words: &[AtomicU64]| {
            let mut target = words.as_ptr().cast_mut().cast::<u8>();
            for part in parts {
                // SAFETY: the words hold all parts, and the reader keeps out until they are stamped.
                unsafe { target.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
                target = target.wrapping_add(part.len());
            }
        };
        while !ring.send(length, fill) {
            self.grow(ring, size)?;
            // The receiver may not be polling this ring, so wake its service thread.
            self.node.ranks()[to].event(WaitChannel::Service).wake();
        }
        drop(outgoing);
        self.node.ranks()[to].event(channel).wake();
        Ok(())
    }

    /// As [`Self::send`], for `length` bytes that `fill` stores at the address it is given. It waits
    /// for no lock and allocates nothing. After false nothing has been done.
    #[inline(always)]
    pub fn try_send(
        &self,
        to: usize,
        length: usize,
        fill: impl FnOnce(*mut u8),
        channel: WaitChannel,
    ) -> bool {
        let is_sent = self.outgoing[to].try_lock().is_some_and(|mut outgoing| {
            let ring = outgoing.as_mut().filter(|ring| ring.capacity() <= KEPT_RING_MAX);
            ring.is_some_and(|it| it.send(length, |words| fill(words.as_ptr().cast_mut().cast())))
        });
        if is_sent {
            self.node.ranks()[to].event(channel).wake();
        }
        is_sent
    }

    /// Offers the oldest message of one sender to `accept`, and waits for no lock. `None` if there is
    /// no message, and false if the next step is [`Self::drain`].
    #[inline(always)]
    pub fn try_receive(&self, mut accept: impl FnMut(usize, &[u8]) -> bool) -> Option<bool> {
        let incoming = self.incoming.try_lock();
        // Only a hint: `drain` is what attaches a new ring.
        let is_current = |it: &Incoming| it.senders == self.node.own().senders.load(Relaxed);
        let Some(mut incoming) = incoming.filter(|it| is_current(it)) else { return Some(false) };
        incoming.rings.iter_mut().find_map(|(sender, ring)| {
            // SAFETY: the words hold that many bytes, and the writer keeps out until this returns.
            ring.receive_if(|words, length| unsafe {
                accept(*sender, std::slice::from_raw_parts(words.as_ptr().cast(), length))
            })
        })
    }

    #[cold]
    fn open_ring(&self, to: usize) -> Result<Ring> {
        let ring = self.ring(self.node.pool.allocate(FIRST_RING)?);
        self.node.first_rings(to)[self.node.me].store(ring.memory.range().address, Relaxed);
        // Pairs with the Acquire load in `drain`.
        self.node.ranks()[to].senders.fetch_add(1, Release);
        Ok(ring)
    }

    #[cold]
    fn grow(&self, ring: &mut Ring, size: usize) -> Result<()> {
        let length = 2 * ring.memory.mapping().length().max(size + OVERHEAD);
        self.replace(ring, length)
    }

    #[cold]
    fn shrink_if_empty(&self, ring: &mut Ring) {
        // Only a hint: a move is correct however much is unread.
        if ring.is_empty() {
            // Without memory for a new ring, the large one stays.
            let _ = self.replace(ring, KEPT_RING_MAX);
        }
    }

    fn replace(&self, ring: &mut Ring, length: usize) -> Result<()> {
        let next = self.ring(self.node.pool.allocate(length as u64)?);
        let ShmRange { address, length } = next.memory.range();
        ring.move_to([address, length]);
        *ring = next;
        Ok(())
    }

    /// Hands every message that has been sent so far to `handle`, with its sender. On return they
    /// have all been handled, by this thread or another. `handle` may send, but not drain.
    pub fn drain(&self, mut handle: impl FnMut(usize, &[u8])) -> Result<()> {
        let mut incoming = self.incoming.lock();
        // Pairs with the Release increment in `open_ring`.
        let senders = self.node.own().senders.load(Acquire);
        if senders != incoming.senders {
            self.attach_new_rings(&mut incoming.rings)?;
            incoming.senders = senders;
        }
        for (sender, ring) in &mut incoming.rings {
            self.drain_ring(ring, |message| handle(*sender, message))?;
        }
        Ok(())
    }

    #[cold]
    fn attach_new_rings(&self, rings: &mut Vec<(usize, Ring)>) -> Result<()> {
        for (sender, first) in self.node.first_rings(self.node.me).iter().enumerate() {
            let range = ShmRange { address: first.load(Relaxed), length: whole_pages(FIRST_RING) };
            if range.address != 0 {
                rings.push((sender, self.ring(self.node.pool.attach(range)?)));
                first.store(0, Relaxed);
            }
        }
        Ok(())
    }

    #[inline]
    fn drain_ring(&self, ring: &mut Ring, mut handle: impl FnMut(&[u8])) -> Result<()> {
        // One lap holds all that was there, and a busy sender must not keep the others waiting.
        let mut end = ring.position() + ring.capacity() as u64;
        while ring.position() < end {
            // SAFETY: the words hold that many bytes, and the writer keeps out until this returns.
            let lend = |words: &[AtomicU64], length| unsafe {
                handle(std::slice::from_raw_parts(words.as_ptr().cast(), length));
            };
            match ring.receive(lend) {
                Received::Nothing => break,
                Received::Record => {}
                Received::Moved([address, length]) => {
                    let next = self.ring(self.node.pool.attach(ShmRange { address, length })?);
                    std::mem::replace(ring, next).memory.frees = true;
                    end = ring.capacity() as u64;
                }
            }
        }
        Ok(())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::memory::pool::Pool;

    proptest! {
        #[test]
        fn messages_arrive_whole_and_in_order(
            bursts in prop::collection::vec(prop::collection::vec(0..20_000usize, 0..8), 0..30),
        ) {
            let message_queue = MessageQueue::new(Node::open(Pool::create_files(1)?, 0, 1)?, 0x1234_5678_9abc_def0);
            for burst in bursts {
                let sent: Vec<_> = burst.iter().map(|&length| vec![length as u8; length]).collect();
                for message in &sent {
                    let (head, tail) = message.split_at(message.len() / 3);
                    message_queue.send(0, &[head, tail], WaitChannel::Service)?;
                }
                let mut received = Vec::new();
                message_queue.drain(|_, message| received.push(message.to_vec()))?;
                prop_assert_eq!(received, sent);
            }
        }
    }
}
