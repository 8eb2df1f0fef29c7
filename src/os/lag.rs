//! Random pauses that bring races to light. Only a build with `--cfg lag` has them.
//!
//! A test that lacks a barrier passes as long as its ranks keep in step. A pause lets the other
//! ranks and threads run ahead, as they do on a loaded machine.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{process, thread};

use super::ticks;

/// How often each place has been passed, by its hash. It orders nothing.
static PASSES: [AtomicU32; 1 << 14] = [const { AtomicU32::new(0) }; 1 << 14];

/// Pauses ever more rarely at one place, so that long loops keep their speed.
#[inline(always)]
pub fn maybe_pause(place: impl Hash) {
    if cfg!(lag) {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        // The depth of the stack tells apart most of the program's calls of one function.
        let place = hasher.hash_one((place, &raw const hasher));
        let passes = PASSES[place as usize % PASSES.len()].fetch_add(1, Relaxed);
        let random = hasher.hash_one((process::id(), ticks::now()));
        if random.is_multiple_of(3 + u64::from(passes)) {
            // From 1 to 64 ms.
            thread::sleep(Duration::from_millis(1 << ((random >> 32) % 7)));
        }
    }
}
