//! GASPI one-sided communication on shared memory and libfabric.

// The tools share code with the library. The build that has them finds what is really unused.
#![cfg_attr(not(feature = "tools"), allow(dead_code, unused_imports))]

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
