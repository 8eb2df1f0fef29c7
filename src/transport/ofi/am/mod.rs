//! The active-message path: whatever the target's software has to run.
//!
//! That is atomics, accumulates, and the messages of the runtime on every network. On sockets it
//! is reads, writes and notifications too.
//!
//! Each pair of ranks has a numbered stream of [`packet`]s with credits ([`connection`]), whose
//! records the [`receiver`] runs in order. Each queue has its own [`tx_queue`] to each peer, and
//! [`issue`] turns its posts into records. The [`worker`] holds all of that, under one lock.

mod buffers;
mod burst;
mod connection;
mod deferred;
mod drain;
mod endpoint;
mod exports;
mod handshake;
mod health;
mod issue;
mod item;
mod messenger;
pub mod packet;
mod peer_exit;
mod peers;
#[cfg(test)]
mod random_packets;
mod receiver;
mod reorder;
mod sender;
mod subscription;
mod tx_queue;
mod worker;

pub use drain::Drain;
pub use endpoint::PacketEndpoint;
pub use messenger::{Activity, Messenger, RmaNews};
