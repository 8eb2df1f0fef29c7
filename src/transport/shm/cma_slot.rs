//! The remote ranges of one cross-memory attach (CMA) call, kept where their owner can cancel them.
//!
//! After a delete the program may free its memory, so no copy may start later, and a peer that is
//! stopped just before its system call must not hold the delete up. The kernel therefore reads the
//! ranges from shared memory, where the owner can set their lengths to zero.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Instant;

/// The most ranges of one call.
pub const RANGES_MAX: usize = 128;

const _: () = assert!(size_of::<libc::iovec>() == size_of::<[AtomicU64; 2]>());

#[repr(C)]
pub struct CmaSlot {
    /// The copying thread, or 0.
    thread: AtomicU64,
    /// The address of the target segment's shared memory in the node's pool, or 0.
    segment: AtomicU64,
    /// Each is a `struct iovec`: a start and a length.
    ranges: [[AtomicU64; 2]; RANGES_MAX],
}

impl CmaSlot {
    pub fn claim(&self, thread: u64) -> bool {
        // Acquire pairs with `release`.
        self.thread.compare_exchange(0, thread, Acquire, Relaxed).is_ok()
    }

    /// Gives the ranges as the kernel takes them. The caller then checks that the segment exists.
    pub fn publish(&self, segment: u64, ranges: &[[u64; 2]]) -> *const libc::iovec {
        for (word, value) in self.ranges.as_flattened().iter().zip(ranges.as_flattened()) {
            word.store(*value, Relaxed);
        }
        // Pairs with the Acquire load in `revoke`, whose zeros then replace these lengths.
        self.segment.store(segment, Release);
        // Pairs with the fence in `LocalSegment::withdraw`: that sees this slot, or the caller sees
        // the deletion.
        fence(SeqCst);
        self.ranges.as_ptr().cast()
    }

    pub fn release(&self) {
        // These pair with the Acquire loads in `revoke` and `claim`.
        self.segment.store(0, Release);
        self.thread.store(0, Release);
    }

    /// Waits until this slot cannot be used to copy to or from a segment that has been marked
    /// deleted. False if that is not so by the time `limit`.
    pub fn revoke(&self, segment: u64, limit: Instant, is_dead: impl Fn() -> bool) -> bool {
        while self.segment.load(Acquire) == segment {
            // If the slot has just moved on to another segment, that copy falls short and is repeated.
            // From the back, since the kernel would shift later pieces into a gap at the front.
            self.ranges.iter().rev().for_each(|[_, length]| length.store(0, SeqCst));
            if is_outside_the_call(self.thread.load(Relaxed), is_dead()) {
                break;
            }
            if Instant::now() > limit {
                return false;
            }
            std::thread::yield_now();
        }
        true
    }
}

/// A thread that is stopped, frozen or asleep is not copying, and a later call reads the new lengths.
fn is_outside_the_call(thread: u64, is_dead: bool) -> bool {
    match std::fs::read_to_string(format!("/proc/{thread}/stat")) {
        // A rank counts as dead from the end of its service thread, and another may still be copying.
        Ok(status) => {
            status.rsplit_once(") ").is_some_and(|(_, state)| !state.starts_with(['R', 'D']))
        }
        Err(_) => is_dead,
    }
}
