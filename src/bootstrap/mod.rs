//! Start-up: which rank this process is, and where the other ranks are.
//!
//! `select` picks the launcher's backend, which offers one operation: an allgather of a record from
//! each rank. `exchange` runs two of them, on a thread that `start` owns:
//!
//! 1. Each rank says where it runs. One rank of each node, its leader, builds the rank map
//!    (`placement`), picks the node's address (`address`) and hands both, with the node's shared
//!    memory, to the node's other ranks (`leader`).
//! 2. Each rank gives its network addresses, or the reason why it failed. The leader builds the
//!    table of addresses (`rank_table`) for its node.

mod address;
mod allgather;
mod backend;
mod environment;
mod exchange;
mod fd_server;
pub mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod hostlist;
pub mod hosts;
mod launcher;
mod leader;
mod lineage;
pub mod machinefile;
mod mpi;
mod placement;
mod pmi;
pub mod pmix;
pub mod protocol;
mod rank_table;
mod reinit;
mod select;
mod session;
mod slow_start;
pub mod slurm;
mod start;
mod tcp;
pub mod token;
mod variables;

pub use launcher::LauncherLink;
pub use placement::Placement;
pub use rank_table::RankTable;
pub use session::Session;
pub use start::Start;

/// Whether the program has initialised MPI and not finalised it.
pub fn mpi_is_running() -> bool {
    mpi::any_is_running()
}

/// Has PMI or MPI end the job with `status`, where one of them is in use. It may not return.
pub fn abort_through_launcher(status: u8) {
    pmi::abort(status);
    mpi::abort(status);
}

#[cfg(test)]
mod tests;
