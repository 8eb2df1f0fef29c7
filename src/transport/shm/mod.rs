//! The transport within a node, on shared memory.

pub mod accumulate_locks;
pub mod cma;
mod cma_slot;
pub mod coll_buffers;
pub mod coll_slot;
pub mod direct;
mod liveness;
pub mod message_queue;
mod message_ring;
pub mod node;
pub mod ptracer;
pub mod queued;
pub mod shared_array;
