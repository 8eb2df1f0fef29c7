//! This rank's segments, and what it knows of its peers'.

pub mod create;
mod directory;
mod exchange;
mod id_pairing;
pub mod table;
