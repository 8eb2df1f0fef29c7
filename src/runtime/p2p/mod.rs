//! Two-sided messages.

mod credits;
pub mod matching;
pub mod passive;
mod pending_sends;
pub mod rendezvous;
pub mod tagged;
