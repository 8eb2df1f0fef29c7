//! The process that runs one host's ranks for `gaspi_run`. It has one thread, which never blocks
//! on a rank or on the launcher. `supervisor` is its main loop.

mod blocked;
mod connection;
mod cores;
mod exec;
mod listener;
mod local;
mod pipes;
mod process_tree;
mod program;
mod rank_process;
mod session;
mod setup;
mod supervisor;
mod uplink;
mod write_buffer;

use std::process::ExitCode;

use super::{failed, step_link};
use crate::Result;
pub use local::LocalAgent;
use uplink::Uplink;

/// The agent that a remote shell has started. It talks to the launcher on stdin and stdout.
pub fn under_remote_shell() -> Result<ExitCode> {
    Ok(run(Uplink::over_standard_streams().map_err(failed("reaching the launcher"))?))
}

/// The agent that `srun` has started. It talks to the launcher over TCP.
pub fn under_srun() -> Result<ExitCode> {
    let Some(stream) = step_link::accept().map_err(failed("waiting for the launcher"))? else {
        return Ok(ExitCode::SUCCESS);
    };
    Ok(run(Uplink::over_socket(stream.into()).map_err(failed("reaching the launcher"))?))
}

fn run(uplink: Uplink) -> ExitCode {
    if session::run(uplink).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
