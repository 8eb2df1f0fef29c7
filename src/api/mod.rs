//! The safe Rust API: owned, typed handles over the ids of the core.
//!
//! The crate's front page includes `soundness.md`, which every change here has to keep true.

mod group;
mod job;
mod local;
mod making;
mod memory;
mod messages;
mod number;
mod queue;
mod segment;
mod window;

pub use group::Group;
pub use job::Job;
pub use local::Local;
pub use messages::{Envelope, Selector};
pub use number::{Number, Operation};
pub use queue::{Notification, Queue};
pub use segment::{Remote, Segment, Span};
pub use window::{LocalGuard, LockGuard, Window};

use crate::Timeout;
use crate::timeout::Deadline;

/// What is left of a call's timeout for its next step.
fn time_left(deadline: &Deadline) -> Timeout {
    deadline.remaining().map_or(Timeout::BLOCK, Timeout::from)
}
