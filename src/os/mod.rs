//! Safe wrappers around the operating system.

pub mod dynlib;
pub mod interfaces;
pub mod thread;
pub mod unix_socket;
pub mod unshared;
