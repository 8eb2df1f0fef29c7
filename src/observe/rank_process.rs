//! Which process is the rank. A child of `fork` inherits the buffers, and must not write them out.

use std::process;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// It orders nothing: a program orders its calls after its init.
static ID: AtomicU32 = AtomicU32::new(0);

/// Makes the calling process the rank.
pub fn set() {
    ID.store(process::id(), Relaxed);
}

pub fn is_current() -> bool {
    ID.load(Relaxed) == process::id()
}
