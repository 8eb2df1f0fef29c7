//! The operations that combine a value with what a segment holds: atomics and accumulates.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::wire::{wire_enum, wire_struct};

wire_enum! {
    /// An atomic operation on a word.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Update {
        0 => Add { amount: u64 },
        1 => Swap { expected: u64, new: u64 },
    }
}

impl Update {
    /// Gives the old value. Programs build locks from these, so they are ordered like locks.
    #[inline(always)]
    pub fn apply(self, word: &AtomicU64) -> u64 {
        match self {
            Self::Add { amount } => word.fetch_add(amount, SeqCst),
            Self::Swap { expected, new } => {
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        }
    }
}

wire_struct! {
    /// How an accumulate combines elements. Element sizes divide 8.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Accumulation {
        pub operation: u8,
        pub datatype: u8,
        pub scale: u64,
    }
}
