//! Two-sided messages.

pub mod passive;
pub mod rendezvous;
pub mod tagged;
