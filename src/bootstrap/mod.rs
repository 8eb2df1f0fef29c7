//! Start-up: who am I, and where are the others.

mod allgather;
mod backend;
mod environment;
mod fd_server;
pub mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod hostlist;
pub mod hosts;
mod launcher;
pub mod machinefile;
mod mpi;
mod pmi;
pub mod pmix;
pub mod protocol;
mod reinit;
mod session;
pub mod slurm;
mod start;
mod tcp;
pub mod token;
mod variables;

pub use launcher::LauncherLink;
pub use session::{Placement, Session};
pub use start::Start;

#[cfg(test)]
mod tests;
