//! The thread that serves peers while the program computes, and whose end shows the rank's death.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Runtime;
use super::liveness::die;
use crate::error::error;
use crate::sync::{epoch, lock};
use crate::transport::shm::node::Topic;
use crate::{Result, os, report};

/// How often it frees what had to wait, and how often it moves collectives on that nobody waits in.
const IDLE_TICK: Duration = Duration::from_secs(1);
const TENDING_TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Service {
    thread: Mutex<Option<JoinHandle<()>>>,
    /// Published by the service bell's fences.
    stop: AtomicBool,
}

impl Runtime {
    pub(super) fn start_service(self: &Arc<Self>) -> Result<()> {
        let (started, outcome) = mpsc::sync_channel(1);
        let runtime = Arc::clone(self);
        let thread = os::thread::spawn("gaspi-service", move || {
            runtime.node.own().life.hold(|watched| {
                let _ = started.send(watched);
                runtime.serve();
            });
        })?;
        *lock(&self.service.thread) = Some(thread);
        let watched = outcome.recv().map_err(|_| error!(General, "the service thread ended"))?;
        if let Some(error) = watched.err().filter(|_| self.node.size > 1) {
            report::line(format_args!(
                "this node's ranks will not notice my death: set_robust_list: {error}"
            ));
        }
        Ok(())
    }

    pub(super) fn stop_service(&self) {
        self.service.stop.store(true, Relaxed);
        self.bell(Topic::Service).ring();
        if let Some(thread) = lock(&self.service.thread).take() {
            // A panic there has already aborted the process.
            let _ = thread.join();
        }
    }

    fn serve(&self) {
        let bell = self.bell(Topic::Service);
        let mut last_error = None;
        loop {
            let armed = bell.arm();
            if self.node.own().doomed.load(Relaxed) != 0 {
                die();
            }
            if self.service.stop.load(Relaxed) {
                return;
            }
            let error = self.read_mail().err();
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                report::line(format_args!("cannot serve the other ranks: {error}"));
            }
            last_error = error;
            let tending = self.tend_collectives();
            self.free_deleted_groups();
            epoch::collect();
            bell.sleep(armed, if tending { TENDING_TICK } else { IDLE_TICK });
        }
    }
}
