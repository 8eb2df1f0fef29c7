//! The transport within a node, on shared memory.

pub mod accumulate_locks;
pub mod cma;
pub mod coll_buffers;
pub mod coll_slot;
pub mod message_queue;
pub mod node;
pub mod shared_array;
