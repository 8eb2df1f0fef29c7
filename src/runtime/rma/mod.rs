//! One-sided calls: transfers, notifications and atomics, and the queues that complete them.

pub mod atomics;
pub mod delivery;
pub mod notifications;
pub mod operation;
mod path_count;
pub mod post;
pub mod queue;
mod request_log;
pub mod requests;
pub mod shaped;
