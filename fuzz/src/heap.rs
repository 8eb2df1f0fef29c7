//! A heap with a ceiling. Without a sanitizer libFuzzer only samples the resident size, which misses
//! memory that is reserved and not touched, or soon freed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub struct Limited {
    /// Only a count: it orders nothing.
    used: AtomicUsize,
    limit: usize,
}

impl Limited {
    pub const fn new(limit: usize) -> Self {
        Self { used: AtomicUsize::new(0), limit }
    }
}

// SAFETY: every block comes from `System` and goes back to it with the same layout.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.used.fetch_add(layout.size(), Relaxed) + layout.size() > self.limit {
            // Neither allocates. libFuzzer catches the signal and saves the input.
            eprintln!("the heap is over {} MiB", self.limit >> 20);
            std::process::abort();
        }
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.used.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` got the block from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
