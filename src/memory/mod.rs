//! Shared memory and what is done to its bytes, whichever transport asks.

pub mod copy;
pub mod notifications;
pub mod pool;
pub mod reduce_op;
pub mod shared_segment;
pub mod snapshot;
pub mod strided;
