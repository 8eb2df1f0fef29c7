//! GASPI one-sided communication on shared memory and libfabric.
//!
//! A [`Job`] is this process's part in a set of ranks that `gaspi_run`, `mpirun` or `srun` has
//! started. With no launcher it is rank 0 of 1. There are two ways to reach other ranks' memory:
//!
//! - A [`Window`] is an array with a part on each rank. It is read and written from ordinary
//!   slices, between fences or under locks, as in MPI's one-sided chapter.
//! - A [`Segment`] is GASPI's own model: a [`Queue`] copies between segments, and a
//!   [`Notification`] tells the target. Nothing else synchronises, so this is the fastest way.
//!
//! A [`Group`] has the collectives.
//!
//! ```
//! use gaspi_rs::{Job, Timeout, Window};
//!
//! let job = Job::init(Timeout::BLOCK)?;
//! let (rank, size) = (job.rank(), job.size());
//! let mut window = Window::<u32>::new(&job.world(), 1, Timeout::BLOCK)?;
//!
//! window.fence(Timeout::BLOCK)?;
//! window.put((rank + 1) % size, 0, &[100 + u32::from(rank)])?;
//! window.final_fence(Timeout::BLOCK)?;
//!
//! assert_eq!(window.into_vec(), [100 + u32::from((rank + size - 1) % size)]);
//! # Ok::<(), gaspi_rs::Error>(())
//! ```
//!
//! # Timeouts and errors
//!
//! A call that waits for other ranks takes a [`Duration`](std::time::Duration),
//! [`Timeout::BLOCK`] or [`Timeout::TEST`]. If its error [is a timeout](Error::is_timeout), the
//! same call with the same arguments carries on. A bad argument or a dead rank gives an [`Error`]
//! that names the cause.
//!
#![doc = include_str!("api/soundness.md")]
#![warn(missing_docs)]
// The tools share code with the library. The build that has them finds what is really unused.
#![cfg_attr(not(feature = "tools"), allow(dead_code, unused_imports))]

mod api;
#[doc(hidden)]
pub mod bindings;
mod bootstrap;
mod capi;
mod config;
mod diagnostics;
mod error;
mod failure_detector;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod log;
mod memory;
mod observe;
mod os;
mod peer_state;
mod runtime;
mod settings;
mod sync;
mod timeout;
#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod tools;
mod transport;
mod wire;

pub use api::{
    Envelope, Group, Job, JobOptions, Local, LocalGuard, LockGuard, Notification, Number,
    Operation, Queue, Remote, Segment, Selector, Span, Stride, Window, testing,
};
pub use bytemuck::{Pod, Zeroable};
use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use timeout::Timeout;

/// The number of a process in its job, from 0.
pub type Rank = u16;
