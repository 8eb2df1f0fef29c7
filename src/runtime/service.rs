//! The thread that serves peers while the program computes, and whose end shows the rank's death.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::coll::ContextTable;
use super::context::Context;
use crate::error::error;
use crate::failure_detector::{Order, die, exit_aborted};
use crate::sync::{epoch, lock};
use crate::transport::shm::node::WaitChannel;
use crate::{Result, log, os};

/// How often the thread frees retired memory.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// Arrivals wake it to advance collectives in which no thread waits. This is in case it misses one.
const PROGRESS_TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Service {
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The fences of the service thread's event count publish it.
    stop: Arc<AtomicBool>,
}

impl Service {
    pub(super) fn start(
        &self,
        context: &Arc<Context>,
        collectives: &Arc<ContextTable>,
    ) -> Result<()> {
        let (started, outcome) = mpsc::sync_channel(1);
        let (own, collectives, stop) =
            (Arc::clone(context), Arc::clone(collectives), Arc::clone(&self.stop));
        let thread = os::thread::spawn("gaspi-service", move || {
            own.transport.node.own().liveness.hold(|watched| {
                let _ = started.send(watched);
                serve(&own, &collectives, &stop);
            });
        })?;
        *lock(&self.thread) = Some(thread);
        let watched = outcome.recv().map_err(|_| error!(General, "the service thread ended"))?;
        if let Some(error) = watched.err().filter(|_| context.transport.node.size > 1) {
            log::line(format_args!(
                "this node's ranks will not notice my death: set_robust_list: {error}"
            ));
        }
        Ok(())
    }

    pub(super) fn stop(&self, context: &Context) {
        self.stop.store(true, Relaxed);
        context.transport.event(WaitChannel::Service).wake();
        if let Some(thread) = lock(&self.thread).take() {
            // A panic there has already aborted the process.
            let _ = thread.join();
        }
    }
}

fn serve(context: &Context, collectives: &ContextTable, stop: &AtomicBool) {
    let event = context.transport.event(WaitChannel::Service);
    let mut last_error = None;
    loop {
        os::lag::maybe_pause("the service thread");
        let key = event.prepare_wait();
        match context.transport.node.own().end_order() {
            Some(Order::Die) => die(),
            Some(Order::Abort { status }) => exit_aborted(status),
            None => {}
        }
        if stop.load(Relaxed) {
            return;
        }
        if !context.transport.is_open() {
            event.sleep(key, IDLE_TICK);
            continue;
        }
        let error = context.transport.poll_node().err();
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            log::line(format_args!("cannot serve the other ranks: {error}"));
        }
        last_error = error;
        let is_busy = collectives.progress();
        collectives.free_retired();
        epoch::collect();
        let tick = if is_busy { PROGRESS_TICK } else { IDLE_TICK };
        event.sleep(key, context.transport.node_rma.tend().unwrap_or(tick));
    }
}
