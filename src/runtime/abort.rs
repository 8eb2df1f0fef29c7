//! Ending the whole job at once.

use std::time::Duration;

use super::current::with;
use crate::failure_detector::{Order, exit_aborted};
use crate::sync::lock;
use crate::transport::Transport;
use crate::transport::shm::node::WaitChannel;
use crate::{bootstrap, log, os};

/// It is well below the time after which ranks that have heard of an abort exit by themselves.
const HEAD_START: Duration = Duration::from_millis(50);

/// Makes every rank exit with `status`, and run no exit handler. Outside a job it ends this process.
pub fn abort(status: u8) -> ! {
    log::line(format_args!("aborts the job with status {status}"));
    // A launcher may end this rank at once, which the others would take for a failure unless they
    // have heard of the abort by then. Telling them does not return on a network, so under MPI a
    // thread does it.
    let all_are_told = with(|runtime| Ok(tell_node(&runtime.context.transport, status)));
    if !all_are_told.unwrap_or(false)
        && bootstrap::mpi_is_running()
        && os::thread::spawn("gaspi-abort", move || tell_gaspi_run_and_network(status)).is_ok()
    {
        std::thread::sleep(HEAD_START);
    }
    bootstrap::abort_through_launcher(status);
    tell_gaspi_run_and_network(status);
    exit_aborted(status)
}

fn tell_gaspi_run_and_network(status: u8) {
    let _ = with(|runtime| {
        if let Some(launcher) = &*lock(&runtime.context.launcher) {
            launcher.abort(status);
        }
        if let Some(fabric) = runtime.context.transport.network() {
            fabric.abort(status);
        }
        Ok(())
    });
}

/// Gives false and does nothing in a job with a network, whose failure detector connects all ranks,
/// those of this node too.
fn tell_node(transport: &Transport, status: u8) -> bool {
    if transport.network().is_some() {
        return false;
    }
    // All get the status before any is woken.
    for rank in transport.node.ranks() {
        rank.order_end(Order::Abort { status });
    }
    for (local, rank) in transport.node.ranks().iter().enumerate() {
        rank.event(WaitChannel::Service).wake();
        // A stopped rank has to run to end. Its threads stop one by one, so no check would be safe.
        if let Some(thread) = transport.node.thread_of(local) {
            os::thread::continue_process_of(thread);
        }
    }
    true
}
