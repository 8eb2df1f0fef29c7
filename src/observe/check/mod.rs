//! The checking mode: mistakes that give no error code.
//!
//! The runtime calls these hooks, mostly from `runtime/checks.rs`, while
//! [`is_checking`](super::is_checking) holds. That also turns the fast path off. They look only at
//! the program's calls, so they find the same on every transport.

pub mod buffers;
mod finding;
pub mod notifications;
pub mod refusals;

pub use finding::{Mistake, current_call, report};

/// Before a wait on a queue. The result is for [`buffers::completed`].
#[cold]
pub fn wait_begins(queue: u8) -> u64 {
    refusals::thread_reacts();
    buffers::wait_begins(queue)
}

/// Requests leave a queue in some other way than through a wait for all of them.
#[cold]
pub fn stop_watching(queue: u8) {
    refusals::thread_reacts();
    buffers::completed(queue, u64::MAX);
}
