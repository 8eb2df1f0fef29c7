//! The runtime: one rank of a running job, with GASPI's ids and rules.
//!
//! [`Runtime`] is a set of parts, each of which owns its state and holds the parts below it. Every
//! method checks its arguments and may be called from any thread.

mod abort;
mod am;
mod checks;
mod coll;
mod context;
mod current;
mod dispatch;
pub mod fast_path;
mod finalize;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod grace_period;
mod health;
mod init;
mod p2p;
mod parts;
mod reported_wait;
mod rma;
mod segments;
mod service;
mod standby;
mod wait;

pub use abort::abort;
pub use context::Identity;
pub use current::{identity, idle, inside_call, was_ever_initialized, with};
pub use finalize::term;
pub use grace_period::delay_error_after_term;
pub use init::init;
pub use p2p::matching::{Envelope, Selector};
pub use parts::Runtime;
pub(crate) use reported_wait::ReportedWait;
pub(crate) use rma::operation::{Mode, Post};
pub use rma::operation::{Notification, Transfer};
pub use rma::shaped::Remote;
pub use wait::set_interrupt_check;

pub use crate::memory::reduce_op::{Combine, Datatype, Operation};
pub use crate::memory::strided::{LEVELS_MAX, Level};
pub(crate) use crate::transport::request::Direction;
