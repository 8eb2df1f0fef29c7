//! Completion of single requests, for task-aware runtimes.

use std::sync::Arc;

use super::queue::{Queue, Queues, Tracked};
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::ofi::Ticket;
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
        self.queue_silently(queue)?.track();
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
        // A wait that frees the slots must also drop what this call has noted about them.
        self.queue_silently(id)?.track();
        let mut wanted = limit;
        wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            &Deadline::new(timeout),
            |poll| {
                let queue = self.queue_silently(id)?;
                let before = wanted;
                let mut tracked = lock(&queue.tracked);
                self.harvest_tagged((id, queue), &mut tracked, &mut wanted, &mut hand_out);
                self.harvest_untagged((id, queue), &mut tracked, &mut wanted, &mut hand_out);
                let is_empty = tracked.slots == 0 && queue.untagged() == 0;
                drop(tracked);
                if wanted != before {
                    self.context.transport.event(WaitChannel::Progress).wake();
                }
                poll.describe(|| format!("request_wait on queue {id}"));
                Ok((wanted == 0 || is_empty).then_some(()))
            },
        )
    }

    fn harvest_tagged(
        &self,
        (id, queue): (u8, &Queue),
        tracked: &mut Tracked,
        wanted: &mut u32,
        hand_out: &mut impl FnMut(Completion),
    ) {
        let (mut index, mut failed) = (0, false);
        while let Some(&(tag, ticket)) = tracked.tagged.get(index).filter(|_| *wanted > 0) {
            let outcome = match ticket {
                Ticket::Settled(outcome) => Some(outcome),
                _ => self.context.transport.fabric().outcome(ticket),
            };
            let Some(outcome) = outcome else {
                index += 1;
                continue;
            };
            tracked.tagged.remove(index);
            queue.release_tagged(tracked, 1);
            failed |= outcome.is_err();
            hand_out(Completion { tag, succeeded: outcome.is_ok() });
            *wanted -= 1;
        }
        if failed && queue.untagged() == 0 {
            // The program has been told, so no later request must get the blame.
            self.queues.take_failure(id, queue);
        }
    }

    fn harvest_untagged(
        &self,
        (id, queue): (u8, &Queue),
        tracked: &mut Tracked,
        wanted: &mut u32,
        hand_out: &mut impl FnMut(Completion),
    ) {
        while *wanted > 0 && queue.untagged() > 0 {
            let fresh = || {
                (
                    queue.untagged(),
                    self.context.transport.network().map(|fabric| fabric.mark_queue(id.into())),
                )
            };
            let (complete, mark) = tracked.untagged.get_or_insert_with(fresh);
            if mark.as_mut().is_some_and(|mark| !self.context.transport.fabric().reached(mark)) {
                return;
            }
            let count = queue.release((*complete).min(*wanted));
            let failed = count > 0 && self.queues.take_failure(id, queue).is_some();
            (0..count)
                .for_each(|index| hand_out(Completion { tag: 0, succeeded: !failed || index > 0 }));
            (*wanted, *complete) = (*wanted - count, *complete - count);
            if *complete == 0 || count == 0 {
                tracked.untagged = None;
            }
        }
    }
}
