//! The shared memory through which one rank takes part in the collectives of one group.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32 as StdU32, AtomicU64 as StdU64};

use crate::memory::pool::ShmRange;
use crate::os::mapping::Shared;
use crate::sync::Padded;
use crate::sync::atomic::AtomicU64;

/// The [`RankSlots`] of each rank: for its groups, and as many deleted ones that a slow member still
/// reads.
pub const SLOT_SETS: usize = 512;
/// The kinds of collective that run side by side on one group.
pub const KINDS: usize = 4;
/// For each [`SlotRole`], two slots that rounds use in turn.
pub const SLOTS: usize = 4;

const WORDS: usize = if cfg!(all(loom, test)) { 2 } else { 13 };
/// The most bytes that a slot holds itself.
pub const INLINE: usize = 8 * WORDS;

#[derive(Clone, Copy)]
pub enum SlotRole {
    Contribution,
    /// The combination over the member's subtree. A leader publishes the result from other nodes here.
    Subtree,
}

impl SlotRole {
    /// No member can be two rounds ahead of another, so two slots are enough.
    #[inline(always)]
    pub fn index(self, round: u64) -> usize {
        2 * self as usize + round as usize % 2
    }
}

/// Only its owner writes to it.
#[repr(C)]
pub struct RankSlots {
    /// The group that it serves.
    pub key: StdU64,
    /// Equals `key` once the owner has deleted the group.
    pub closed: StdU64,
    /// By kind, nonzero while the owner's service thread advances a round.
    pub background: [StdU32; KINDS],
    /// By kind, the sequence number of the last round that the owner has finished reading.
    pub finished: Padded<[StdU64; KINDS]>,
    pub slots: [[Slot; SLOTS]; KINDS],
}

// SAFETY: `repr(C)`, and atomics only.
unsafe impl Shared for RankSlots {}

/// One round's bytes. A few of them arrive in the same cache line as their sequence number.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Slot {
    sequence: AtomicU64,
    signature: AtomicU64,
    length: AtomicU64,
    /// The bytes, or the range in which longer ones lie.
    words: [AtomicU64; WORDS],
}

/// A copy of a slot that holds its bytes itself.
#[derive(Clone, Copy)]
pub struct Value {
    pub signature: u64,
    length: usize,
    bytes: [u8; INLINE],
}

impl Value {
    /// `bytes` are at most [`INLINE`].
    pub fn new(signature: u64, bytes: &[u8]) -> Self {
        let mut value = Self { signature, length: bytes.len(), bytes: [0; INLINE] };
        value.bytes_mut().copy_from_slice(bytes);
        value
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }
}

impl Slot {
    #[inline]
    pub fn fill(&self, signature: u64, bytes: &[u8]) {
        self.signature.store(signature, Relaxed);
        self.length.store(bytes.len() as u64, Relaxed);
        for (word, chunk) in self.words.iter().zip(bytes.chunks(8)) {
            let value = match chunk.try_into() {
                Ok(whole) => u64::from_ne_bytes(whole),
                Err(_) => {
                    chunk.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)).to_le()
                }
            };
            word.store(value, Relaxed);
        }
    }

    pub fn refer(&self, signature: u64, range: ShmRange, length: usize) {
        self.signature.store(signature, Relaxed);
        self.length.store(length as u64, Relaxed);
        self.words[0].store(range.address, Relaxed);
        self.words[1].store(range.length, Relaxed);
    }

    #[inline]
    pub fn publish(&self, sequence: u64) {
        // Pairs with `shows`.
        self.sequence.store(sequence, Release);
    }

    #[inline]
    pub fn shows(&self, sequence: u64) -> bool {
        // Pairs with `publish`, and so orders the loads of the other fields.
        self.sequence.load(Acquire) == sequence
    }

    #[inline]
    pub fn signature(&self) -> u64 {
        self.signature.load(Relaxed)
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length.load(Relaxed) as usize
    }

    /// The bytes, if they are at most [`INLINE`].
    #[inline]
    pub fn inline(&self) -> *const u8 {
        self.words.as_ptr().cast()
    }

    /// Where longer bytes are.
    pub fn range(&self) -> ShmRange {
        ShmRange { address: self.words[0].load(Relaxed), length: self.words[1].load(Relaxed) }
    }
}

#[cfg(all(test, loom))]
mod models {
    use std::sync::atomic::Ordering::SeqCst;

    use loom::sync::Arc;
    use loom::thread;

    use super::*;
    use crate::sync::atomic::fence;
    use crate::sync::event_count::{EventCount, WaitKey};

    /// Each member's two slots, which rounds use in turn.
    #[derive(Default)]
    struct Group {
        slots: [[Slot; 2]; 2],
        event: EventCount,
    }

    impl Group {
        /// One round of a barrier. Gives the key of its wait if the member would go to sleep.
        fn round(&self, me: usize, round: u64) -> Result<(), WaitKey> {
            let [own, other] = [me, 1 - me].map(|member| &self.slots[member][round as usize % 2]);
            own.fill(0, &[round as u8]);
            own.publish(round);
            fence(SeqCst);
            if !other.shows(round) {
                let key = self.event.prepare_wait();
                if !other.shows(round) {
                    return Err(key);
                }
            }
            assert_eq!(u64::from_le(other.words[0].load(Relaxed)), round);
            self.event.wake_after_fence();
            Ok(())
        }
    }

    #[test]
    fn loom_a_barrier_wakes_its_sleeper_and_rounds_do_not_mix() {
        // Three rounds use a slot twice. Without a bound on preemptions that takes too long.
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(|| {
            let group = Arc::new(Group::default());
            let run = |group: &Group, me| {
                (1..=3).find_map(|round| group.round(me, round).err().map(|key| (round, key)))
            };
            let other = thread::spawn({
                let group = group.clone();
                move || run(&group, 1)
            });
            let sleepers = [run(&group, 0), other.join().unwrap()];
            for (me, sleeper) in sleepers.iter().enumerate() {
                let Some((round, key)) = *sleeper else { continue };
                let partner_came = group.slots[1 - me][round as usize % 2].shows(round);
                assert!(!partner_came || group.event.was_woken(key));
            }
        });
    }
}
