//! What is switched on.
//!
//! The switches order nothing: what they guard has locks of its own, and a program orders its calls
//! after its init.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

pub const COUNTING: u8 = 1;
pub const TRACING: u8 = 2;
pub const CHECKING: u8 = 4;

static ON: AtomicU8 = AtomicU8::new(0);
static PAUSED: AtomicBool = AtomicBool::new(false);

/// Turns on the switches that are paired with true, and all others off.
pub fn set<const N: usize>(wanted: [(u8, bool); N]) {
    ON.store(wanted.iter().filter(|(_, on)| *on).map(|(switch, _)| switch).sum(), Relaxed);
}

/// Whether calls have to be observed.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed) != 0
}

/// Whether the hooks of the checking mode have to be called. The fast paths have none.
#[inline(always)]
pub fn is_checking() -> bool {
    ON.load(Relaxed) & CHECKING != 0
}

#[inline(always)]
pub fn is_tracing() -> bool {
    ON.load(Relaxed) & TRACING != 0
}

#[inline(always)]
pub fn is_counting() -> bool {
    ON.load(Relaxed) & COUNTING != 0 && !PAUSED.load(Relaxed)
}

/// Stops or resumes the statistics.
pub fn set_paused(paused: bool) {
    PAUSED.store(paused, Relaxed);
}
