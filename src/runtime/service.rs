//! The thread that serves peers while the program computes, and whose end shows the rank's death.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::coll::ContextTable;
use super::context::Context;
use crate::error::error;
use crate::failure_detector::{die, exit_aborted};
use crate::sync::{epoch, lock};
use crate::transport::shm::node::{ABORT, WaitChannel};
use crate::{Result, log, os};

/// How often the thread frees retired memory.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// Arrivals wake it to advance collectives in which no thread waits. This is in case it misses one.
const PROGRESS_TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Service {
    thread: Mutex<Option<JoinHandle<()>>>,
    orders: Arc<Orders>,
}

/// What other threads ask of the service thread.
#[derive(Default)]
struct Orders {
    /// The fences of the service thread's event count publish it.
    stop: AtomicBool,
    /// What a new thread is to run.
    work: Mutex<Option<fn()>>,
    /// The work that has been asked for and has not finished. Its Release decrement pairs with the
    /// Acquire load in [`Service::is_work_finished`].
    unfinished: AtomicU32,
}

impl Service {
    pub(super) fn start(
        &self,
        context: &Arc<Context>,
        collectives: &Arc<ContextTable>,
    ) -> Result<()> {
        let (started, outcome) = mpsc::sync_channel(1);
        let (own, collectives, orders) =
            (Arc::clone(context), Arc::clone(collectives), Arc::clone(&self.orders));
        let thread = os::thread::spawn("gaspi-service", move || {
            own.transport.node.own().liveness.hold(|watched| {
                let _ = started.send(watched);
                serve(&own, &collectives, &orders);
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

    /// Has a new thread run `work`. The service thread starts it, since that allocates, and the
    /// caller is a signal handler that may have interrupted the allocator.
    pub(super) fn start_work(&self, context: &Context, work: fn()) {
        self.orders.unfinished.fetch_add(1, Relaxed);
        *lock(&self.orders.work) = Some(work);
        context.transport.event(WaitChannel::Service).wake();
    }

    pub(super) fn is_work_finished(&self) -> bool {
        self.orders.unfinished.load(Acquire) == 0
    }

    pub(super) fn stop(&self, context: &Context) {
        self.orders.stop.store(true, Relaxed);
        context.transport.event(WaitChannel::Service).wake();
        if let Some(thread) = lock(&self.thread).take() {
            // A panic there has already aborted the process.
            let _ = thread.join();
        }
    }
}

fn start_ordered_work(orders: &Arc<Orders>) {
    let Some(work) = lock(&orders.work).take() else { return };
    let orders = Arc::clone(orders);
    // If no thread can start, the handler's wait times out.
    let _ = os::thread::spawn("gaspi-finalize", move || {
        work();
        orders.unfinished.fetch_sub(1, Release);
    });
}

fn serve(context: &Context, collectives: &ContextTable, orders: &Arc<Orders>) {
    let event = context.transport.event(WaitChannel::Service);
    let mut last_error = None;
    loop {
        let key = event.prepare_wait();
        match context.transport.node.own().kill_requested.load(Relaxed) {
            0 => {}
            request if request & ABORT != 0 => exit_aborted(request as u8),
            _ => die(),
        }
        start_ordered_work(orders);
        if orders.stop.load(Relaxed) {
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
