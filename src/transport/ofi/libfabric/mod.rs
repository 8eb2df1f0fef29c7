//! libfabric behind Rust types. Nothing here knows what gaspi-rs sends.

mod cards;
mod completion_queue;
mod domain;
mod endpoint;
mod handle;
mod info;
#[cfg(test)]
mod layout_test;
mod library;
mod provider;
mod sys;

pub use cards::{Card, CardChoice};
pub use completion_queue::Event;
pub use domain::Registration;
pub use endpoint::{Endpoint, LocalBytes, PostError, RemoteBytes, SendMode, WriteMode};
pub use library::Libfabric;
pub use provider::{Provider, ProviderCaps};
pub use sys::fi_context2 as Scratch;
