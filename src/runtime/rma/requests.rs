//! Completion of single requests, for task-aware runtimes.

use std::sync::Arc;

use super::queue::{Queue, Queues};
use crate::observe::{check, is_checking};
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::{ErrorKind, Result, Timeout};

/// One finished request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// 0 for a request that had none.
    pub tag: u64,
    pub succeeded: bool,
}

/// The calls of `GASPI_Lowlevel.h`.
pub struct Requests {
    context: Arc<Context>,
    queues: Arc<Queues>,
}

impl Requests {
    pub fn new(context: &Arc<Context>, queues: &Arc<Queues>) -> Self {
        Self { context: Arc::clone(context), queues: Arc::clone(queues) }
    }

    /// Runs a post that gives `QueueFull` on `queue`, and under `BLOCK` repeats it when a slot is free.
    pub(crate) fn submit(
        &self,
        queue: u8,
        timeout: Timeout,
        post: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.queue_silently(queue)?.expect_submitters();
        loop {
            match post() {
                Err(error) if error.kind() == ErrorKind::QueueFull && timeout == Timeout::BLOCK => {
                }
                outcome => return outcome,
            }
            wait::until(
                &self.context,
                self.context.transport.event(WaitChannel::Progress),
                &Deadline::new(timeout),
                |poll| {
                    poll.describe(|| format!("operation_submit: queue {queue} is full"));
                    Ok(self.queue_silently(queue)?.has_room().then_some(()))
                },
            )?;
        }
    }

    fn queue_silently(&self, id: u8) -> Result<&Queue> {
        self.queues.get(id).filter(|queue| queue.exists()).ok_or(ErrorKind::Queue.into())
    }

    /// Hands out up to `limit` finished requests and frees their slots. It succeeds once it has that
    /// many or the queue is empty.
    pub fn wait(
        &self,
        id: u8,
        limit: u32,
        timeout: Timeout,
        mut hand_out: impl FnMut(Completion),
    ) -> Result<()> {
        if is_checking() {
            check::stop_watching(id);
        }
        let mut wanted = limit;
        wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            &Deadline::new(timeout),
            |poll| {
                let (queue, transport) = (self.queue_silently(id)?, &self.context.transport);
                let (before, mut has_failed) = (wanted, false);
                let mut hand_out = |tag, succeeded: bool| {
                    has_failed |= !succeeded;
                    hand_out(Completion { tag, succeeded });
                };
                let is_empty = queue.with_log(|log| {
                    let tagged = log.take_tagged(transport, wanted, &mut hand_out);
                    queue.release_tagged(log, tagged);
                    wanted -= tagged;
                    while wanted > 0 && queue.untagged() > 0 {
                        let (slots, succeeded) =
                            log.take_untagged(transport, queue.untagged(), wanted);
                        if slots == 0 {
                            break;
                        }
                        let slots = queue.release(log, slots);
                        (0..slots).for_each(|_| hand_out(0, succeeded));
                        wanted -= slots;
                    }
                    log.tagged_slots == 0 && queue.untagged() == 0
                });
                if has_failed {
                    transport.take_marked_failure(id);
                    queue.with_log(|log| log.recount_failures(transport));
                }
                if wanted != before {
                    // The fence in this also keeps later loads behind the completed writes.
                    transport.event(WaitChannel::Progress).wake();
                }
                poll.describe_transfer(|| format!("request_wait on queue {id}"));
                Ok((wanted == 0 || is_empty).then_some(()))
            },
        )
    }
}
