//! Active messages: everything between two ranks that is not a copy between segments.

pub mod message;
pub mod rpc;
pub mod send;
