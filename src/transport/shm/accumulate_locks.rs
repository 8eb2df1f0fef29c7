//! The locks that make accumulates atomic per element at the speed of vector arithmetic.
//!
//! Each rank has a few, chosen by the target's address in that rank, so segments that overlap share
//! them. A lock names its holder, and is free again once that rank has gone.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::memory::reduce_op::Combine;
use crate::sync::Padded;

const STRIPES: usize = 16;
const STRIPE_BYTES: u64 = 32 << 10;
const SPINS: u32 = 200;

/// What an accumulate does at a lock that stays taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfLocked {
    Wait,
    Stop,
}

/// The rank that wants a lock.
pub trait Locker {
    fn local_rank(&self) -> usize;

    /// Whether the holder of a lock has neither died nor left.
    fn is_present(&self, local_rank: usize) -> bool;
}

/// Each holds its holder's number on the node plus 1, or 0.
#[derive(Default)]
#[repr(C)]
pub struct AccumulateLocks([Padded<AtomicU32>; STRIPES]);

/// A lock that is held.
pub struct Held<'a>(&'a AtomicU32);

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the Acquire of the next holder.
        self.0.store(0, Release);
    }
}

impl AccumulateLocks {
    #[inline(always)]
    fn lock_of(&self, address: u64) -> &AtomicU32 {
        &self.0[(address / STRIPE_BYTES) as usize % STRIPES]
    }

    /// The lock for `length` bytes at the owner's `address`, if there is only one and it is free.
    #[inline(always)]
    pub fn try_lock(&self, locker: &impl Locker, address: u64, length: u64) -> Option<Held<'_>> {
        let lock = self.lock_of(address);
        let is_one = address % STRIPE_BYTES + length <= STRIPE_BYTES;
        // Acquire pairs with the last holder's Release.
        (is_one
            && lock.compare_exchange(0, locker.local_rank() as u32 + 1, Acquire, Relaxed).is_ok())
        .then(|| Held(lock))
    }

    /// Combines `length` bytes of `source` into `target`, which its owner has at `address`.
    /// Gives the number of bytes at the end that it left out.
    ///
    /// # Safety
    /// Both ranges must be mapped, the target writably.
    #[inline]
    pub unsafe fn accumulate(
        &self,
        locker: &impl Locker,
        combine: Combine,
        (target, address): (*mut u8, u64),
        (source, length): (*const u8, usize),
        if_locked: IfLocked,
    ) -> usize {
        let mut done = 0;
        while done < length {
            // An element belongs to the stripe of its first byte.
            let at = address + done as u64;
            let rest = (STRIPE_BYTES - at % STRIPE_BYTES) as usize;
            let element = combine.datatype.size();
            let part = ((rest + element - 1) & !(element - 1)).min(length - done);
            let held = self.try_lock(locker, at, 0);
            let Some(_held) = held.or_else(|| contend(locker, self.lock_of(at), if_locked)) else {
                break;
            };
            let out = target.wrapping_add(done);
            // SAFETY: the caller vouches for both ranges, and this part lies in them.
            unsafe { combine.run(out, out, source.add(done), part) };
            done += part;
        }
        length - done
    }
}

#[cold]
fn contend<'a>(locker: &impl Locker, lock: &'a AtomicU32, if_locked: IfLocked) -> Option<Held<'a>> {
    let (me, mut attempts) = (locker.local_rank() as u32 + 1, 0u32);
    loop {
        let holder = lock.load(Relaxed);
        let free = holder == 0 || !locker.is_present(holder as usize - 1);
        // Acquire pairs with the holder's Release.
        if free && lock.compare_exchange(holder, me, Acquire, Relaxed).is_ok() {
            return Some(Held(lock));
        }
        attempts = attempts.saturating_add(1);
        match attempts {
            ..SPINS => std::hint::spin_loop(),
            SPINS if if_locked == IfLocked::Stop => return None,
            SPINS..10_000 => std::thread::yield_now(),
            // The holder is stopped.
            _ => std::thread::sleep(std::time::Duration::from_millis(1)),
        }
    }
}
