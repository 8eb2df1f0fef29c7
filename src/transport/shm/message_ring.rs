//! One end of a ring of messages with one writer and one reader.
//!
//! A record counts once its stamp is stored, so the writer may die at any point.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::atomic::AtomicU64;

/// Records start on a cache line, with a stamp and a length.
const ALIGNMENT: usize = 64;
const RECORD_HEADER: usize = 16;
/// A ring starts with the reader's position.
const RING_HEADER: usize = 128;
/// The bytes of a ring that a message cannot use, apart from its own record's header.
pub const OVERHEAD: usize = RING_HEADER + ALIGNMENT;
/// Lengths that mean "go on at the start" and "go on in the ring that the next two words name".
const WRAP: u64 = u64::MAX;
const MOVE: u64 = u64::MAX - 1;

/// The memory of a ring, which starts as zeros.
pub trait Memory {
    fn words(&self) -> &[AtomicU64];
}

/// What the reader has found.
pub enum Received {
    Nothing,
    Record,
    /// The writer goes on in the ring that these words name.
    Moved([u64; 2]),
}

pub struct Ring<M> {
    pub memory: M,
    /// Random and odd, so that neither zeros nor an old message's bytes look like a stamp.
    salt: u64,
    capacity: usize,
    /// Bytes written or read so far, and that modulo the capacity.
    position: u64,
    offset: usize,
    /// For the writer: the reader's position when it last looked.
    read: u64,
}

#[inline]
pub fn record_size(length: usize) -> usize {
    (RECORD_HEADER + length).next_multiple_of(ALIGNMENT)
}

impl<M: Memory> Ring<M> {
    pub fn new(memory: M, salt: u64) -> Self {
        let capacity = 8 * memory.words().len() - RING_HEADER;
        Self { memory, salt: salt | 1, capacity, position: 0, offset: 0, read: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// For the writer. It is only a hint, so it orders nothing.
    pub fn is_empty(&self) -> bool {
        self.reader_position().load(Relaxed) == self.position
    }

    #[inline]
    fn reader_position(&self) -> &AtomicU64 {
        &self.memory.words()[0]
    }

    /// The stamp and the length of the next record, and all that follows them.
    #[inline]
    fn record(&self) -> &[AtomicU64] {
        &self.memory.words()[(RING_HEADER + self.offset) / 8..]
    }

    #[inline]
    fn content(&self, length: usize) -> &[AtomicU64] {
        &self.record()[RECORD_HEADER / 8..][..length.div_ceil(8)]
    }

    #[inline]
    fn advance(&mut self, bytes: usize) {
        self.position += bytes as u64;
        self.offset = if self.offset + bytes == self.capacity { 0 } else { self.offset + bytes };
    }

    #[inline]
    fn publish(&self, length: u64) {
        self.record()[1].store(length, Relaxed);
        // Pairs with the Acquire load in `next_length`.
        self.record()[0].store(self.position ^ self.salt, Release);
    }

    /// Sends `length` bytes, which `fill` stores. False if there is no room for them and for a move.
    #[inline]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&[AtomicU64])) -> bool {
        let (size, rest) = (record_size(length), self.capacity - self.offset);
        let skipped = if size > rest { rest } else { 0 };
        let end = self.position + (skipped + size + ALIGNMENT) as u64;
        if end - self.read > self.capacity as u64 {
            // Pairs with the Release store in `free`: the reader has finished with those bytes.
            self.read = self.reader_position().load(Acquire);
            if end - self.read > self.capacity as u64 {
                return false;
            }
        }
        if skipped > 0 {
            self.publish(WRAP);
            self.advance(skipped);
        }
        fill(self.content(length));
        self.publish(length as u64);
        self.advance(size);
        true
    }

    /// Writes the last record, which sends the reader on to another ring.
    pub fn move_to(&self, name: [u64; 2]) {
        self.content(16).iter().zip(name).for_each(|(word, value)| word.store(value, Relaxed));
        self.publish(MOVE);
    }

    /// Offers the next message to `accept`, and takes it if that gives true. `None` if the ring is
    /// empty. A record that is not a message is left for [`Self::receive`].
    #[inline(always)]
    pub fn receive_if(&mut self, accept: impl FnOnce(&[AtomicU64], usize) -> bool) -> Option<bool> {
        let length = self.next_length()?;
        let is_taken = length < MOVE && accept(self.content(length as usize), length as usize);
        if is_taken {
            self.free(record_size(length as usize));
        }
        Some(is_taken)
    }

    /// Takes the next record. If it is a message, `handle` gets its words and its length in bytes.
    #[inline]
    pub fn receive(&mut self, handle: impl FnOnce(&[AtomicU64], usize)) -> Received {
        match self.next_length() {
            None => return Received::Nothing,
            Some(WRAP) => self.free(self.capacity - self.offset),
            Some(MOVE) => {
                return Received::Moved([0, 1].map(|word| self.content(16)[word].load(Relaxed)));
            }
            Some(length) => {
                handle(self.content(length as usize), length as usize);
                self.free(record_size(length as usize));
            }
        }
        Received::Record
    }

    #[inline(always)]
    fn next_length(&self) -> Option<u64> {
        let record = self.record();
        // Pairs with the Release store in `publish`.
        (record[0].load(Acquire) == self.position ^ self.salt).then(|| record[1].load(Relaxed))
    }

    /// Gives bytes that have been read back to the writer.
    #[inline(always)]
    fn free(&mut self, bytes: usize) {
        self.advance(bytes);
        // Pairs with the Acquire load in `send`.
        self.reader_position().store(self.position, Release);
    }
}

#[cfg(all(loom, test))]
mod tests {
    use super::*;

    impl Memory for std::rc::Rc<[AtomicU64]> {
        fn words(&self) -> &[AtomicU64] {
            self
        }
    }

    /// The ring holds three short messages at a time, so the later ones wrap and reuse its bytes.
    #[test]
    fn loom_messages_arrive_whole_and_in_order_across_a_wrap_and_a_move() {
        loom::model(|| {
            let words = (RING_HEADER + 4 * ALIGNMENT) / 8;
            let memory: std::rc::Rc<[_]> = (0..words).map(|_| AtomicU64::new(0)).collect();
            let (mut writer, mut reader) = (Ring::new(memory.clone(), 1), Ring::new(memory, 1));
            let send = |ring: &mut Ring<_>, length: &usize| {
                ring.send(*length, |words| words[0].store(*length as u64, Relaxed))
            };
            assert!([1, 2, 3].iter().all(|length| send(&mut writer, length)));
            let writer = loom::thread::spawn(move || {
                let mut sent = vec![1, 2, 3];
                sent.extend([64].into_iter().filter(|length| send(&mut writer, length)));
                writer.move_to([7, 8]);
                sent
            });
            let mut received = Vec::new();
            let mut drain = || loop {
                let note = |words: &[AtomicU64], length: usize| {
                    assert_eq!(words[0].load(Relaxed), length as u64);
                    received.push(length);
                };
                match reader.receive(note) {
                    Received::Nothing => return None,
                    Received::Record => {}
                    Received::Moved(name) => return Some(name),
                }
            };
            let (early, sent) = (drain(), writer.join().unwrap());
            assert_eq!(early.or_else(drain), Some([7, 8]));
            assert_eq!(received, sent);
        });
    }
}
