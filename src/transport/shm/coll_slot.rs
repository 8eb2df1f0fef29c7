//! One member's contribution to one round of a collective.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::memory::pool::ShmRange;
use crate::sync::atomic::AtomicU64;

const WORDS: usize = if cfg!(all(loom, test)) { 2 } else { 14 };
/// The most bytes that a post holds itself.
pub const INLINE: usize = 8 * WORDS;

/// Only its owner writes it. A small contribution arrives in the cache line of its stamp.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Post {
    stamp: AtomicU64,
    length: AtomicU64,
    /// The bytes, or the place of a longer contribution.
    words: [AtomicU64; WORDS],
}

impl Post {
    #[inline]
    pub fn fill(&self, bytes: &[u8]) {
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

    pub fn refer(&self, place: ShmRange, length: usize) {
        self.length.store(length as u64, Relaxed);
        self.words[0].store(place.address, Relaxed);
        self.words[1].store(place.length, Relaxed);
    }

    #[inline]
    pub fn publish(&self, stamp: u64) {
        // Pairs with `shows`.
        self.stamp.store(stamp, Release);
    }

    #[inline]
    pub fn shows(&self, stamp: u64) -> bool {
        // Pairs with `publish`.
        self.stamp.load(Acquire) == stamp
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length.load(Relaxed) as usize
    }

    /// The bytes of a contribution of at most [`INLINE`].
    #[inline]
    pub fn inline(&self) -> *const u8 {
        self.words.as_ptr().cast()
    }

    /// Where a longer contribution is.
    pub fn place(&self) -> ShmRange {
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

    /// Each member's two posts, which rounds use in turn.
    #[derive(Default)]
    struct Table {
        posts: [[Post; 2]; 2],
        event: EventCount,
    }

    impl Table {
        /// One round as the core runs it. Gives the armed event if the member would go to sleep.
        fn round(&self, me: usize, round: u64) -> Result<(), WaitKey> {
            let [own, other] = [me, 1 - me].map(|member| &self.posts[member][round as usize % 2]);
            own.fill(&[round as u8]);
            own.publish(round);
            fence(SeqCst);
            if !other.shows(round) {
                let armed = self.event.prepare_wait();
                if !other.shows(round) {
                    return Err(armed);
                }
            }
            assert_eq!(u64::from_le(other.words[0].load(Relaxed)), round);
            self.event.wake_after_fence();
            Ok(())
        }
    }

    #[test]
    fn loom_a_barrier_wakes_its_sleeper_and_rounds_do_not_mix() {
        // Three rounds use a post twice. Without a bound on preemptions that takes too long.
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(|| {
            let table = Arc::new(Table::default());
            let run = |table: &Table, me| {
                (1..=3).find_map(|round| table.round(me, round).err().map(|armed| (round, armed)))
            };
            let other = thread::spawn({
                let table = table.clone();
                move || run(&table, 1)
            });
            let sleepers = [run(&table, 0), other.join().unwrap()];
            for (me, sleeper) in sleepers.iter().enumerate() {
                let Some((round, armed)) = *sleeper else { continue };
                let partner_came = table.posts[1 - me][round as usize % 2].shows(round);
                assert!(!partner_came || table.event.was_woken(armed));
            }
        });
    }
}
