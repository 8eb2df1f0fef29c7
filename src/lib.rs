//! GASPI one-sided communication on shared memory and libfabric.

mod capi;
mod config;
mod control;
mod error;
mod observe;
mod os;
mod report;
pub mod runtime;
mod settings;
mod startup;
mod sync;
mod timeout;
#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod tools;
mod transport;
mod wire;

pub use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use timeout::Timeout;

/// The number of a process in its job, from 0.
pub type Rank = u16;
