//! Moving bytes between ranks: shared memory within a node, libfabric between nodes.

pub mod cells;
pub mod combine;
pub mod copy;
pub mod fabric;
pub mod region;
pub mod request;
pub mod shm;
pub mod snapshot;
pub mod view;
