//! An agent's life: it gets a plan, checks it, runs the ranks and cleans up after them.

use std::io;

use super::setup::Setup;
use super::supervisor::Supervisor;
use super::uplink::Uplink;
use crate::Result;
use crate::tools::cause;
use crate::tools::messages::{Order, Report};

/// The agent has a name of its own, so that it outlives a `killall gaspi_run` and can clean up.
pub const NAME: &std::ffi::CStr = c"gaspi-agent";

/// Fails only if the launcher has gone. Every other failure is reported to the launcher.
pub fn run(mut uplink: Uplink) -> io::Result<()> {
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
    supervisor.clean_up(outcome.is_ok());
    outcome
}
