//! Safe wrappers around the operating system.

pub mod dynlib;
pub mod thread;
