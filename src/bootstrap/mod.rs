//! Start-up: who am I, and where are the others.

mod environment;
pub mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod hostlist;
pub mod hosts;
mod link;
pub mod machinefile;
mod mpi;
mod node;
mod pmi;
pub mod pmix;
pub mod protocol;
mod reunion;
mod rounds;
mod session;
pub mod slurm;
mod source;
mod star;
mod start;
pub mod token;
mod variables;

pub use link::LauncherLink;
pub use session::{Placement, Session};
pub use start::Start;

#[cfg(test)]
mod tests;
