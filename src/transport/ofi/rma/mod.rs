//! The RMA path, on RDMA networks: the cards move the data, and the target's cores take no part.
//!
//! Reads and writes of every size go straight between the segments, and complete on the card's
//! word. A [`notification`] is a small message that gets no reply. [`order`] says when one
//! operation has to wait for another. Each [`queue`] has its own lock and its own state for each
//! peer ([`tx_queue`]). A rail is one card's domain and endpoint.

mod context;
mod endpoint;
mod notification;
mod order;
mod path;
mod poller;
mod queue;
mod resources;
mod route;
mod slots;
mod tx_queue;

pub use path::{QueueNumbers, RmaPath};
pub use poller::Poller;
pub use slots::SlotArena;
