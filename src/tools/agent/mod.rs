//! The process that runs one host's ranks for `gaspi_run`. It has one thread, which never blocks
//! on a rank or on the launcher.

mod connection;
mod cores;
mod door;
mod exec;
mod family;
mod local;
mod member;
mod outbox;
mod pipes;
mod program;
mod setup;
mod supervisor;
mod uplink;

use std::io;
use std::process::ExitCode;

use super::messages::{Order, Report};
use super::{cause, failed};
use crate::Result;
pub use local::LocalAgent;
use setup::Setup;
use supervisor::Supervisor;
use uplink::Uplink;

/// The agent has a name of its own, so that it outlives a `killall gaspi_run` and can clean up.
const NAME: &std::ffi::CStr = c"gaspi-agent";

/// The agent at the far end of a remote shell.
pub fn main() -> Result<ExitCode> {
    let uplink = Uplink::over_standard_streams().map_err(failed("reaching the launcher"))?;
    Ok(if run(uplink).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Fails only if the launcher has gone, which hears of every other failure.
fn run(mut uplink: Uplink) -> io::Result<()> {
    let _ = rustix::thread::set_name(NAME);
    if let Err(error) = serve(&mut uplink) {
        uplink.send(&Report::Fatal { reason: cause(&error) });
    }
    uplink.close()
}

fn serve(uplink: &mut Uplink) -> Result<()> {
    let Ok(Order::Prepare { plan }) = uplink.await_order() else { return Ok(()) };
    let setup = Setup::new(plan)?;
    uplink.send(&Report::Ready);
    let Ok(Order::Launch) = uplink.await_order() else { return Ok(()) };
    let mut supervisor = Supervisor::new(uplink, setup.plan.ranks.len())?;
    let outcome = supervisor.launch(&setup).and_then(|()| supervisor.watch());
    supervisor.sweep(outcome.is_ok());
    outcome
}
