//! The locks that make accumulates atomic per element at the speed of vector arithmetic.
//!
//! Each rank has a few, chosen by the target's address in that rank, so segments that overlap share
//! them. A lock names its holder, and is free again once that rank has gone.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::node::Node;
use crate::control::Presence;
use crate::sync::Padded;
use crate::transport::combine::Combine;

const STRIPES: usize = 16;
const STRIPE_BYTES: u64 = 32 << 10;
const SPINS: u32 = 200;

/// Each holds its holder's number on the node plus 1, or 0.
#[derive(Default)]
#[repr(C)]
pub struct Stripes([Padded<AtomicU32>; STRIPES]);

impl Stripes {
    /// Combines `length` bytes of `source` into `target`, which its owner has at `address`.
    ///
    /// # Safety
    /// Both ranges must be mapped, the target writably.
    #[inline]
    pub unsafe fn accumulate(
        &self,
        node: &Node,
        combine: Combine,
        (target, address): (*mut u8, u64),
        source: *const u8,
        length: usize,
    ) {
        let mut done = 0;
        while done < length {
            // An element belongs to the stripe of its first byte.
            let at = address + done as u64;
            let rest = (STRIPE_BYTES - at % STRIPE_BYTES) as usize;
            let element = combine.datatype.size();
            let part = ((rest + element - 1) & !(element - 1)).min(length - done);
            let lock = &self.0[(at / STRIPE_BYTES) as usize % STRIPES];
            let holder = node.me as u32 + 1;
            // Acquire pairs with the Release below.
            if lock.compare_exchange(0, holder, Acquire, Relaxed).is_err() {
                contend(node, lock, holder);
            }
            let out = target.wrapping_add(done);
            // SAFETY: the caller vouches for both ranges, and this part lies in them.
            unsafe { combine.run(out, out, source.add(done), part) };
            lock.store(0, Release);
            done += part;
        }
    }
}

#[cold]
fn contend(node: &Node, lock: &AtomicU32, me: u32) {
    for attempt in 0u32.. {
        let holder = lock.load(Relaxed);
        let member = node.members().get((holder as usize).wrapping_sub(1));
        let free = member.is_none_or(|member| member.life.presence() != Presence::Present);
        // Acquire pairs with the holder's Release.
        if free && lock.compare_exchange(holder, me, Acquire, Relaxed).is_ok() {
            return;
        }
        match attempt {
            ..SPINS => std::hint::spin_loop(),
            SPINS..10_000 => std::thread::yield_now(),
            // The holder is stopped.
            _ => std::thread::sleep(std::time::Duration::from_millis(1)),
        }
    }
}
