//! Hands the runtime's queues to [`Queue`](crate::Queue) handles, and reuses them.

use std::sync::Mutex;

use super::time_left::time_left;
use crate::config::QUEUE_MAX;
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::{Result, Timeout};

/// The state of each queue id. A queue whose handle is dropped is kept, not deleted, because a
/// fence still has to wait for its requests.
#[derive(Default)]
pub(super) struct QueuePool(Mutex<[Use; QUEUE_MAX]>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Use {
    #[default]
    NotOurs,
    Held,
    Dropped,
}

impl QueuePool {
    /// Gives a queue that has no pending request and no unreported failure.
    pub fn take(&self, runtime: &Runtime) -> Result<u8> {
        let mut uses = lock(&self.0);
        let dropped = || (0..QUEUE_MAX as u8).filter(|id| uses[usize::from(*id)] == Use::Dropped);
        let id = match dropped()
            .find(|id| wait_ignoring_failures(runtime, *id, Timeout::TEST).is_ok())
        {
            Some(id) => id,
            None => runtime.queues.create().or_else(|error| dropped().next().ok_or(error))?,
        };
        uses[usize::from(id)] = Use::Held;
        drop(uses);
        wait_ignoring_failures(runtime, id, Timeout::BLOCK).map(|()| id)
    }

    pub fn give_back(&self, id: u8) {
        lock(&self.0)[usize::from(id)] = Use::Dropped;
    }

    pub fn wait_for_all(&self, runtime: &Runtime, deadline: &Deadline) -> Result<()> {
        let uses = *lock(&self.0);
        (0..).zip(uses).try_for_each(|(id, state)| match state {
            Use::NotOurs => Ok(()),
            Use::Held => runtime.queues.wait(id, time_left(deadline)),
            Use::Dropped => wait_ignoring_failures(runtime, id, time_left(deadline)),
        })
    }
}

/// Waits on a queue whose handle was dropped, so that nobody is left to report a failure to.
fn wait_ignoring_failures(runtime: &Runtime, id: u8, timeout: Timeout) -> Result<()> {
    runtime
        .queues
        .wait(id, timeout)
        .or_else(|error| if error.is_timeout() { Err(error) } else { Ok(()) })
}
