//! Ending the whole job at once.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use super::current::with;
use crate::failure_detector::exit_aborted;
use crate::sync::lock;
use crate::transport::Transport;
use crate::transport::shm::node::{ABORT, WaitChannel};
use crate::{bootstrap, log, os};

/// It is well below the time after which ranks that have heard of an abort exit by themselves.
const HEAD_START: Duration = Duration::from_millis(50);

/// Makes every rank exit with `status`, and run no exit handler. Outside a job it ends this process.
pub fn abort(status: u8) -> ! {
    log::line(format_args!("aborts the job with status {status}"));
    // MPI_Abort ends this rank at once, which the others would take for a failure unless they have
    // heard of the abort by then. Telling them does not return on a network, so a thread does it.
    if bootstrap::mpi_is_running() {
        if !with(|runtime| Ok(runtime.context.transport.network().is_some())).unwrap_or(false) {
            tell_ranks(status);
        } else if os::thread::spawn("gaspi-abort", move || tell_ranks(status)).is_ok() {
            std::thread::sleep(HEAD_START);
        }
    }
    bootstrap::abort_through_launcher(status);
    tell_ranks(status);
    exit_aborted(status)
}

fn tell_ranks(status: u8) {
    let _ = with(|runtime| {
        if let Some(launcher) = &*lock(&runtime.context.launcher) {
            launcher.abort(status);
        }
        let transport = &runtime.context.transport;
        match transport.network() {
            // The failure detector connects all ranks, those of this node too.
            Some(fabric) => fabric.abort(status),
            None => abort_node(transport, status),
        }
        Ok(())
    });
}

fn abort_node(transport: &Transport, status: u8) {
    for (local, rank) in transport.node.ranks().iter().enumerate() {
        // The fence in `wake` publishes this store.
        rank.kill_requested.store(ABORT | u32::from(status), Relaxed);
        rank.event(WaitChannel::Service).wake();
        // A stopped rank has to run to end. One that is only about to stop still looks as if it ran.
        if let Some(thread) = transport.node.thread_of(local) {
            let _ = kill_process(thread, Signal::CONT);
        }
    }
}
