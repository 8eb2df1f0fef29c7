//! The functions of `GASPI.h`, one file for each chapter of the standard.

mod atomics;
mod collectives;
mod config;
pub(super) mod errors;
mod groups;
pub(super) mod limits;
mod lists;
mod notifications;
mod passive;
mod process;
mod queues;
pub(super) mod segments;
mod statistics;
mod time;
mod transfers;
