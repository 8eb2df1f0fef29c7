//! Moving bytes between ranks: shared memory within a node, libfabric between nodes.

pub mod local_segment;
pub mod ofi;
pub mod rank_map;
pub mod remote_segment;
pub mod request;
mod router;
pub mod shm;

pub use router::Transport;
