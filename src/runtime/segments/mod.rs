//! This rank's segments, and what it knows of its peers'.

pub mod create;
mod directory;
pub mod table;
