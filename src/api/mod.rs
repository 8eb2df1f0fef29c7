//! The safe Rust API: owned, typed handles over the ids that the runtime uses.
//!
//! The crate's front page includes `soundness.md`, which every change here has to keep true.

mod agreement;
mod bounce_buffer;
mod create;
mod group;
mod job;
mod local;
mod memory;
mod messages;
mod number;
mod observed;
mod options;
mod owned_segment;
mod queue;
mod queue_pool;
mod segment;
mod shared_bytes;
mod state;
pub mod testing;
mod time_left;
mod window;

pub use group::Group;
pub use job::Job;
pub use local::Local;
pub use messages::{Envelope, Selector};
pub use number::{Number, Operation};
pub use options::JobOptions;
pub use queue::{Queue, Stride};
pub use segment::{Notification, Remote, Segment, Span};
pub use window::{LocalGuard, LockGuard, Window};
