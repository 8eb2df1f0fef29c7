//! The process that runs one host's ranks for `gaspi_run`. It has one thread, which never blocks
//! on a rank or on the launcher.

mod connection;
mod cores;
mod door;
mod family;
mod member;
mod outbox;
mod pipes;
mod program;
mod setup;
mod supervisor;
mod uplink;

use std::os::fd::RawFd;
use std::process::ExitCode;

use super::messages::{Order, Report};
use super::{cause, failed};
use crate::Result;
use setup::Setup;
use supervisor::Supervisor;
use uplink::Uplink;

/// The agent has a name of its own, so that it outlives a `killall gaspi_run` and can clean up.
pub const NAME: &std::ffi::CStr = c"gaspi-agent";

pub fn main(socket: Option<RawFd>) -> Result<ExitCode> {
    let _ = rustix::thread::set_name(NAME);
    let mut uplink = Uplink::open(socket).map_err(failed("reaching the launcher"))?;
    if let Err(error) = serve(&mut uplink) {
        uplink.send(&Report::Fatal { reason: cause(&error) });
    }
    Ok(if uplink.close().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
