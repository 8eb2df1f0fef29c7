//! Safe wrappers around the operating system.

pub mod ancestors;
pub mod checkers;
pub mod dynlib;
pub mod environment;
pub mod futex;
pub mod interfaces;
pub mod lag;
pub mod mapped_ranges;
pub mod mapping;
pub mod memory;
pub mod numa;
pub mod robust;
pub mod sealed;
pub mod streams;
pub mod thread;
pub mod ticks;
pub mod unix_socket;
pub mod unshared;
#[cfg(feature = "abi-1-5")]
pub mod usage;
