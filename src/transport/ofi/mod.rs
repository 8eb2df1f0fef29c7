//! The transport between nodes, on libfabric. [`Fabric`] is its interface.
//!
//! It has two data paths. On RDMA networks [`rma`] takes reads, writes and notifications. All else,
//! and on sockets everything, goes as active messages ([`am`]). A caller that waits polls both
//! ([`progress`]), and otherwise a [`thread`] does.

mod alarm;
mod am;
mod backlog;
mod completion;
mod descriptors;
mod directory;
mod exit_pause;
mod fabric;
mod finalize;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod libfabric;
mod lock;
mod open;
mod progress;
mod rma;
mod segments;
mod thread;

pub use completion::{QUEUES, Ticket};
pub use fabric::{Fabric, Mark};
pub use open::survey;
