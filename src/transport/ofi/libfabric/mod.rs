//! libfabric behind safe types. Nothing here knows what gaspi-rs sends.

mod buffers;
mod domain;
mod endpoint;
mod info;
#[cfg(test)]
mod layout_test;
mod library;
mod provider;
mod queue;
mod sys;

pub use buffers::{Buffer, Pool};
pub use domain::{Domain, Registration};
pub use endpoint::{Completion, Direction, Endpoint, Refusal, Rma};
pub use library::Libfabric;
pub use provider::{Ordering, Provider};
