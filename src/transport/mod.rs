//! Moving bytes between ranks: shared memory within a node, libfabric between nodes.

pub mod descriptor;
pub mod local_segment;
pub mod ofi;
pub mod operation;
pub mod rank_map;
pub mod remote_segment;
pub mod request;
mod router;
pub mod shm;
mod ticket;
pub mod update;

pub use router::{Atomic, Transport};
pub use ticket::Ticket;
