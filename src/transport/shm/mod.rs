//! The transport within a node, on shared memory.

pub mod desk;
pub mod foreign;
pub mod home;
pub mod mail;
pub mod node;
pub mod pool;
pub mod post;
pub mod stripes;
