//! The functions of `GASPI.h`, one file for each chapter of the standard.

mod atomics;
pub(super) mod collectives;
mod config;
pub(super) mod errors;
mod groups;
pub(super) mod limits;
pub(super) mod lists;
mod notifications;
mod passive;
mod process;
mod queues;
pub(super) mod segments;
mod statistics;
mod time;
pub(super) mod transfers;
