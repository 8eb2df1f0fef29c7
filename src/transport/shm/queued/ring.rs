//! The ring in which one rank queues requests for another: the part of the protocol that both see.
//!
//! The poster appends records. Either side may carry them out, in order, after it has claimed the
//! ring: the target while it waits, or else the poster. A record counts once its stamp is stored,
//! so the poster may die at any point.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::atomic::AtomicU64;

/// Records start on a cache line, so the low bits of the head are free to name who has claimed it.
pub const ALIGNMENT: u64 = 64;
/// The words of a record before its payload: the stamp, the request and the status.
const HEADER_WORDS: usize = 2 + REQUEST_WORDS;
const REQUEST_WORDS: usize = 4;
const STATUS: usize = HEADER_WORDS - 1;
/// A payload of up to this size shares the header's line. A larger one starts on the next, so that
/// it is copied in whole lines, and none of them is the one that the target polls.
const INLINE_PAYLOAD: u64 = ALIGNMENT - 8 * HEADER_WORDS as u64;

/// A request, in words whose meaning the ring does not know.
pub type Encoded = [u64; REQUEST_WORDS];

/// The bytes that a record with this payload takes.
pub const fn record_size(payload: u64) -> u64 {
    ALIGNMENT + if payload <= INLINE_PAYLOAD { 0 } else { payload.next_multiple_of(ALIGNMENT) }
}

#[derive(Clone, Copy)]
pub enum Side {
    Target = 1,
    Poster = 2,
}

/// Positions count the bytes since the ring was made.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    /// The position of the first record that has not been carried out, plus the side with the claim.
    pub head: &'a AtomicU64,
    /// `capacity` bytes and room for one more record, so that no record is split at the end.
    pub words: &'a [AtomicU64],
    /// A power of two.
    pub capacity: u64,
    /// Random and odd, so that neither zeros nor an old payload look like a stamp.
    pub salt: u64,
}

impl<'a> Ring<'a> {
    #[inline]
    pub fn slot(self, position: u64) -> Slot<'a> {
        let index = (position & (self.capacity - 1)) as usize / 8;
        Slot { words: &self.words[index..], stamp: position ^ self.salt }
    }

    /// The position before which all has been carried out.
    #[inline]
    pub fn head(self) -> u64 {
        // Pairs with the Release stores of `Claim`.
        self.head.load(Acquire) & !(ALIGNMENT - 1)
    }

    pub fn is_claimed_by(self, side: Side) -> bool {
        // Pairs with the Release store that ends a claim.
        self.head.load(Acquire) & (ALIGNMENT - 1) == side as u64
    }

    /// The right to carry out the records from `position` on, if the head is there and unclaimed.
    #[inline]
    pub fn claim(self, side: Side, position: u64) -> Option<Claim<'a>> {
        // Acquire pairs with the end of the last claim, so requests take effect in order.
        let claimed =
            self.head.compare_exchange(position, position | side as u64, Acquire, Relaxed);
        claimed.is_ok().then(|| Claim { head: self.head, side, position })
    }
}

/// One side's turn at carrying out records. Dropping it moves the head to `position`.
pub struct Claim<'a> {
    head: &'a AtomicU64,
    side: Side,
    pub position: u64,
}

impl Claim<'_> {
    /// Moves the head to `position`, and keeps the claim.
    #[inline]
    pub fn show_progress(&self) {
        // Pairs with `Ring::head`.
        self.head.store(self.position | self.side as u64, Release);
    }
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with `Ring::head` and `Ring::claim`.
        self.head.store(self.position, Release);
    }
}

/// The place of the record at one position.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    words: &'a [AtomicU64],
    stamp: u64,
}

impl<'a> Slot<'a> {
    /// The payload as words. Panics unless they lie in the ring.
    #[inline]
    pub fn operands(self, count: usize) -> &'a [AtomicU64] {
        let is_inline = 8 * count as u64 <= INLINE_PAYLOAD;
        &self.words[if is_inline { HEADER_WORDS } else { ALIGNMENT as usize / 8 }..][..count]
    }

    /// The address of the payload. Panics unless it lies in the ring.
    #[inline]
    pub fn payload(self, length: u64) -> *mut u8 {
        self.operands(length.div_ceil(8) as usize).as_ptr().cast_mut().cast()
    }

    /// The target has read this line a lap ago, and a post should not wait to get it back.
    #[inline]
    pub fn prefetch_for_write(self) {
        // SAFETY: a prefetch changes nothing and cannot fault.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) self.words.as_ptr(), options(nostack, readonly, preserves_flags));
        }
    }

    #[inline]
    pub fn set_request(self, request: Encoded) {
        self.words[1..STATUS].iter().zip(request).for_each(|(word, it)| word.store(it, Relaxed));
        self.words[STATUS].store(0, Relaxed);
    }

    /// Makes the record count, with the request and the payload that have been stored before.
    #[inline]
    pub fn publish(self) {
        // Pairs with `is_published`.
        self.words[0].store(self.stamp, Release);
    }

    #[inline]
    pub fn is_published(self) -> bool {
        // Pairs with `publish`.
        self.words[0].load(Acquire) == self.stamp
    }

    #[inline]
    pub fn request(self) -> Encoded {
        std::array::from_fn(|index| self.words[1 + index].load(Relaxed))
    }

    /// Ends a request whose payload is a reply. The poster may reuse the slot at once.
    #[inline]
    pub fn answer(self, is_served: bool) {
        // Pairs with `is_served`.
        self.words[STATUS].store(1 + u64::from(is_served), Release);
    }

    /// `None` until the answer. Polling this instead of the head saves moving a cache line twice.
    #[inline]
    pub fn is_served(self) -> Option<bool> {
        // Pairs with `answer`.
        self.words[STATUS].load(Acquire).checked_sub(1).map(|status| status == 1)
    }
}

#[cfg(all(loom, test))]
mod tests {
    use loom::sync::Arc;

    use super::*;

    /// A ring for two records, and the memory that its requests append their digits to.
    struct Model {
        head: AtomicU64,
        words: [AtomicU64; 16],
        digits: AtomicU64,
    }

    impl Model {
        fn new() -> Arc<Self> {
            let zero = || AtomicU64::new(0);
            Arc::new(Self { head: zero(), words: std::array::from_fn(|_| zero()), digits: zero() })
        }

        fn ring(&self) -> Ring<'_> {
            Ring { head: &self.head, words: &self.words, capacity: 2 * ALIGNMENT, salt: 1 }
        }

        fn post(&self, index: u64) {
            let slot = self.ring().slot(index * ALIGNMENT);
            slot.operands(1)[0].store(index + 1, Relaxed);
            slot.set_request([10; 4]);
            slot.publish();
        }

        /// Carries out one record if it can. The reply is the digits before it.
        fn serve(&self, side: Side) {
            let head = self.ring().head();
            let slot = self.ring().slot(head);
            if slot.is_published()
                && let Some(mut claim) = self.ring().claim(side, head)
            {
                let (old, operand) = (self.digits.load(Relaxed), &slot.operands(1)[0]);
                self.digits.store(old * slot.request()[3] + operand.load(Relaxed), Relaxed);
                operand.store(old, Relaxed);
                slot.answer(true);
                claim.position += ALIGNMENT;
            }
        }
    }

    #[test]
    fn loom_requests_run_once_and_in_order_whichever_side_claims_them() {
        loom::model(|| {
            let model = Model::new();
            let other = Arc::clone(&model);
            let target =
                loom::thread::spawn(move || (0..2).for_each(|_| other.serve(Side::Target)));
            (0..2).for_each(|index| model.post(index));
            model.serve(Side::Poster);
            if model.ring().head() == 2 * ALIGNMENT {
                assert_eq!(model.digits.load(Relaxed), 12);
            }
            target.join().unwrap();
            (0..2).for_each(|_| model.serve(Side::Poster));
            assert_eq!(model.digits.load(Relaxed), 12);
        });
    }

    #[test]
    fn loom_no_record_overtakes_one_that_is_published_after_it() {
        loom::model(|| {
            let model = Model::new();
            let other = Arc::clone(&model);
            let target =
                loom::thread::spawn(move || (0..2).for_each(|_| other.serve(Side::Target)));
            let held = model.ring().slot(0);
            held.operands(1)[0].store(1, Relaxed);
            held.set_request([10; 4]);
            model.post(1);
            held.publish();
            target.join().unwrap();
            (0..2).for_each(|_| model.serve(Side::Poster));
            assert_eq!(model.digits.load(Relaxed), 12);
        });
    }

    #[test]
    fn loom_an_answer_carries_its_reply_and_frees_its_slot() {
        loom::model(|| {
            let model = Model::new();
            (0..2).for_each(|index| model.post(index));
            let other = Arc::clone(&model);
            let target =
                loom::thread::spawn(move || (0..3).for_each(|_| other.serve(Side::Target)));
            let first = model.ring().slot(0);
            let is_answered = first.is_served() == Some(true);
            if is_answered {
                assert_eq!(first.operands(1)[0].load(Relaxed), 0);
                model.post(2);
            }
            target.join().unwrap();
            model.serve(Side::Poster);
            assert_eq!(model.digits.load(Relaxed), if is_answered { 123 } else { 12 });
        });
    }
}
