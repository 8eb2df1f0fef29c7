//! A large write between two library segments, which the poster and a waiting target copy together.
//!
//! The poster takes chunks from the front and the target from the back, so repeated writes find
//! their halves in the same caches. The target holds the ring's claim while it copies a chunk, so the
//! write is complete once the ring's head has passed its record.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::ring::{Side, Slot};
use crate::memory::copy::copy_part;
use crate::sync::atomic::AtomicU64;

/// Smaller writes are over before help would pay, so the fast path takes only transfers below this
/// size. A write that follows no other must be larger still: see `will_queue` in `stream.rs`.
pub const SIZE_MIN: u64 = 256 << 10;
pub const PAYLOAD: u64 = 24;

/// The payload of a record. The counter only hands out chunks, so it orders nothing.
pub struct SharedCopy<'a> {
    pub source_offset: u64,
    pub size: u64,
    /// The numbers of the chunks that nobody has taken: their start, and their end in the high half.
    chunks: &'a AtomicU64,
}

impl<'a> SharedCopy<'a> {
    /// Fills the payload, before the record is published.
    pub fn prepare(slot: Slot<'a>, source_offset: u64, size: u64) -> Self {
        let values = [source_offset, size, size.div_ceil(chunk_size(size)) << 32];
        slot.operands(3).iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        Self::of(slot)
    }

    pub fn of(slot: Slot<'a>) -> Self {
        let words = slot.operands(3);
        Self {
            source_offset: words[0].load(Relaxed),
            size: words[1].load(Relaxed),
            chunks: &words[2],
        }
    }

    pub fn has_chunks(&self) -> bool {
        !numbers(self.chunks.load(Relaxed)).is_empty()
    }

    fn take_chunk(&self, side: Side) -> Option<Range<u64>> {
        let take = |word| {
            let mut left = numbers(word);
            let number = if let Side::Poster = side { left.next() } else { left.next_back() }?;
            Some((number, left.end << 32 | left.start))
        };
        let before = self.chunks.fetch_update(Relaxed, Relaxed, |word| Some(take(word)?.1)).ok()?;
        let start = take(before)?.0 * chunk_size(self.size);
        Some(start..self.size.min(start + chunk_size(self.size)))
    }

    /// Takes one chunk and copies it. False if none was left.
    ///
    /// # Safety
    /// Both ranges must be mapped for `self.size` bytes, `to` writably, and must not overlap.
    pub unsafe fn copy_chunk(&self, side: Side, from: *const u8, to: *mut u8) -> bool {
        let Some(chunk) = self.take_chunk(side) else { return false };
        let (start, length) = (chunk.start as usize, (chunk.end - chunk.start) as usize);
        // SAFETY: the chunk lies in the ranges.
        unsafe { copy_part(from.add(start), to.add(start), length, self.size as usize) };
        true
    }
}

fn numbers(word: u64) -> Range<u64> {
    word & u64::from(u32::MAX)..word >> 32
}

/// The upper bound is how long a helper may overlook the end of its own wait.
fn chunk_size(size: u64) -> u64 {
    (size / 16).clamp(32 << 10, 1 << 20).next_multiple_of(4096)
}

#[cfg(all(loom, test))]
#[test]
fn loom_each_chunk_of_a_shared_copy_is_taken_once() {
    loom::model(|| {
        let (size, counter) = (70 << 10, loom::sync::Arc::new(AtomicU64::new(3 << 32)));
        let take_all = move |chunks: &AtomicU64, side| {
            let copy = SharedCopy { source_offset: 0, size, chunks };
            std::iter::from_fn(|| copy.take_chunk(side)).collect::<Vec<_>>()
        };
        let other = counter.clone();
        let target = loom::thread::spawn(move || take_all(&other, Side::Target));
        let mut chunks = take_all(&counter, Side::Poster);
        chunks.extend(target.join().unwrap().into_iter().rev());
        assert_eq!(chunks, [0..32 << 10, 32 << 10..64 << 10, 64 << 10..size]);
    });
}
