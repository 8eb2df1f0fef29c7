//! Messages between the ranks of a node.
//!
//! Each pair that talks has a ring with one writer and one reader. A sender never waits: when the
//! ring is full it moves on to a larger one. A record counts once its stamp is stored, so a sender
//! may die at any point.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::node::{Node, WaitChannel};
use crate::Result;
use crate::memory::pool::{ShmMapping, ShmRange, whole_pages};
use crate::sync::BriefLock;

/// Records start on a cache line, with a stamp and a length.
const ALIGNMENT: usize = 64;
const RECORD_HEADER: usize = 16;
/// A ring starts with the reader's position.
const RING_HEADER: usize = 128;
const FIRST_RING: u64 = 16 << 10;
/// A ring that a burst has made larger than this is given up once it is empty.
const KEPT_RING_MAX: usize = 1 << 20;
/// Lengths that mean "go on at the start" and "go on in the ring whose place follows".
const WRAP: u64 = u64::MAX;
const MOVE: u64 = u64::MAX - 1;

pub struct MessageQueue {
    node: Arc<Node>,
    /// Random, so that no old message's bytes poll like a stamp.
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

/// One end of a ring.
struct Ring {
    extent: ShmMapping,
    capacity: usize,
    /// Bytes written or read so far, and that modulo the capacity.
    position: u64,
    offset: usize,
    /// For the writer: the reader's position when it last looked.
    read: u64,
}

impl Ring {
    fn new(mut extent: ShmMapping) -> Self {
        // Messages outlive their sender, so the reader frees a ring.
        extent.frees = false;
        let capacity = extent.mapping().length() - RING_HEADER;
        Self { extent, capacity, position: 0, offset: 0, read: 0 }
    }

    fn reader_position(&self) -> &AtomicU64 {
        self.extent.mapping().get(0)
    }

    /// The stamp, the length and two words of content of the next record.
    #[inline]
    fn record(&self) -> &[AtomicU64] {
        self.extent.mapping().slice(RING_HEADER + self.offset, 4)
    }

    #[inline]
    fn content(&self, length: usize) -> *mut u8 {
        self.extent.mapping().bytes(RING_HEADER + self.offset + RECORD_HEADER, length)
    }

    #[inline]
    fn advance(&mut self, bytes: usize) {
        self.position += bytes as u64;
        self.offset = if self.offset + bytes == self.capacity { 0 } else { self.offset + bytes };
    }

    #[inline]
    fn publish(&self, length: u64, salt: u64) {
        self.record()[1].store(length, Relaxed);
        // Pairs with the Acquire load in `MessageQueue::drain_ring`.
        self.record()[0].store(self.position ^ salt, Release);
    }

    /// Makes the next `bytes` contiguous and free, with a record to spare for a move.
    #[inline]
    fn make_room(&mut self, bytes: usize, salt: u64) -> bool {
        let rest = self.capacity - self.offset;
        let skipped = if bytes > rest { rest } else { 0 };
        let end = self.position + (skipped + bytes + ALIGNMENT) as u64;
        if end - self.read > self.capacity as u64 {
            // Pairs with the reader's Release store: it has finished with those bytes.
            self.read = self.reader_position().load(Acquire);
            if end - self.read > self.capacity as u64 {
                return false;
            }
        }
        if skipped > 0 {
            self.publish(WRAP, salt);
            self.advance(skipped);
        }
        true
    }
}

#[inline]
fn record_size(length: usize) -> usize {
    (RECORD_HEADER + length).next_multiple_of(ALIGNMENT)
}

impl MessageQueue {
    pub fn new(node: Arc<Node>, salt: u64) -> Self {
        let outgoing = (0..node.size).map(|_| BriefLock::default()).collect();
        // Fresh pages are zero, which must not be the stamp of any position.
        Self { node, salt: salt | 1, outgoing, incoming: BriefLock::default() }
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
        if ring.capacity > KEPT_RING_MAX && size < KEPT_RING_MAX / 4 {
            self.shrink_if_empty(ring);
        }
        while !ring.make_room(size, self.salt) {
            self.grow(ring, size)?;
            // Nobody may be reading there.
            self.node.ranks()[to].event(WaitChannel::Service).wake();
        }
        let mut target = ring.content(length);
        for part in parts {
            // SAFETY: `content` checked the range, and the reader keeps out until it is stamped.
            unsafe { target.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            target = target.wrapping_add(part.len());
        }
        ring.publish(length as u64, self.salt);
        ring.advance(size);
        drop(outgoing);
        self.node.ranks()[to].event(channel).wake();
        Ok(())
    }

    #[cold]
    fn open_ring(&self, to: usize) -> Result<Ring> {
        let ring = Ring::new(self.node.pool.allocate(FIRST_RING)?);
        self.node.first_rings(to)[self.node.me].store(ring.extent.range().address, Relaxed);
        // Pairs with the Acquire load in `drain`.
        self.node.ranks()[to].senders.fetch_add(1, Release);
        Ok(ring)
    }

    #[cold]
    fn grow(&self, ring: &mut Ring, size: usize) -> Result<()> {
        let length = 2 * ring.extent.mapping().length().max(size + RING_HEADER + ALIGNMENT);
        self.replace(ring, length)
    }

    #[cold]
    fn shrink_if_empty(&self, ring: &mut Ring) {
        // Only a hint: a move is correct however much is unread.
        if ring.reader_position().load(Relaxed) == ring.position {
            // Without memory for a new ring, the large one stays.
            let _ = self.replace(ring, KEPT_RING_MAX);
        }
    }

    fn replace(&self, ring: &mut Ring, length: usize) -> Result<()> {
        let next = Ring::new(self.node.pool.allocate(length as u64)?);
        let ShmRange { address, length } = next.extent.range();
        ring.record()[2].store(address, Relaxed);
        ring.record()[3].store(length, Relaxed);
        ring.publish(MOVE, self.salt);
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
            let place = ShmRange { address: first.load(Relaxed), length: whole_pages(FIRST_RING) };
            if place.address != 0 {
                rings.push((sender, Ring::new(self.node.pool.attach(place)?)));
                first.store(0, Relaxed);
            }
        }
        Ok(())
    }

    #[inline]
    fn drain_ring(&self, ring: &mut Ring, mut handle: impl FnMut(&[u8])) -> Result<()> {
        // One lap holds all that was there, and a busy sender must not keep the others waiting.
        let mut end = ring.position + ring.capacity as u64;
        // Pairs with the Release store in `Ring::publish`.
        while ring.position < end && ring.record()[0].load(Acquire) == ring.position ^ self.salt {
            match ring.record()[1].load(Relaxed) {
                WRAP => ring.advance(ring.capacity - ring.offset),
                MOVE => {
                    let [address, length] = [2, 3].map(|word| ring.record()[word].load(Relaxed));
                    let next = Ring::new(self.node.pool.attach(ShmRange { address, length })?);
                    std::mem::replace(ring, next).extent.frees = true;
                    end = ring.capacity as u64;
                }
                length => {
                    let length = length as usize;
                    // SAFETY: `content` checked the range, and the writer keeps out until the
                    // reader's position has passed it.
                    handle(unsafe { std::slice::from_raw_parts(ring.content(length), length) });
                    ring.advance(record_size(length));
                }
            }
            // Pairs with the Acquire load in `make_room`.
            ring.reader_position().store(ring.position, Release);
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
        fn letters_arrive_whole_and_in_order(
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
