//! Moving bytes between ranks: shared memory within a node, libfabric between nodes.

pub mod fabric;
pub mod region;
pub mod request;
