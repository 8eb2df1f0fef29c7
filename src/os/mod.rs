//! Safe wrappers around the operating system.

pub mod dynlib;
pub mod interfaces;
pub mod numa;
pub mod thread;
pub mod ticks;
pub mod unix_socket;
pub mod unshared;
#[cfg(feature = "abi-1-5")]
pub mod usage;
