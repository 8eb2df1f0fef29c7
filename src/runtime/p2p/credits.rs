//! Flow control for eager messages between this rank and one peer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8};

/// Eager messages that may wait at one receiver.
const CREDITS: i32 = 192;
/// The receiver returns credits in batches of this many. Its two counters hold back less than two
/// batches, so a sender always has more than 64 credits for messages that are really unreceived.
const BATCH: u8 = 64;

/// The counts order nothing.
#[derive(Default)]
pub struct Credits {
    /// Messages sent whose credit has not come back. A credit can overtake `spend`, so it is signed.
    spent: AtomicI32,
    /// Messages received straight from shared memory, and from the queue of unexpected messages.
    /// Each path holds its own lock, so with a counter each neither needs a locked instruction.
    received_directly: AtomicU8,
    received_from_queue: AtomicU8,
}

impl Credits {
    /// Threads that ask at once may overdraw by one message each.
    #[inline]
    pub fn is_available(&self) -> bool {
        self.spent.load(Relaxed) < CREDITS
    }

    pub fn is_overdrawn(&self) -> bool {
        self.spent.load(Relaxed) > CREDITS
    }

    #[inline]
    pub fn spend(&self) {
        self.spent.fetch_add(1, Relaxed);
    }

    pub fn on_batch_returned(&self) {
        self.spent.fetch_sub(BATCH.into(), Relaxed);
    }

    /// Counts a message, under the lock of the node's message queue. True if a batch is due.
    #[inline]
    pub fn count_direct(&self) -> bool {
        count(&self.received_directly)
    }

    /// Whether the next [`Self::count_direct`] would give true.
    #[inline]
    pub fn is_batch_nearly_due(&self) -> bool {
        self.received_directly.load(Relaxed) == BATCH - 1
    }

    /// The same as `count_direct`, under the lock of the unexpected messages.
    pub fn count_queued(&self) -> bool {
        count(&self.received_from_queue)
    }
}

#[inline]
fn count(received: &AtomicU8) -> bool {
    let count = (received.load(Relaxed) + 1) % BATCH;
    received.store(count, Relaxed);
    count == 0
}
