//! Completion of single requests, for task-aware runtimes.

use std::collections::VecDeque;

use super::Runtime;
use super::queues::Queue;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::fabric::{Mark, Ticket};
use crate::transport::shm::node::Topic;
use crate::{ErrorKind, Result, Timeout};

/// One finished request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// 0 for a request that had none.
    pub tag: u64,
    pub succeeded: bool,
}

/// The requests of one queue that have yet to be handed out.
#[derive(Default)]
pub(super) struct Tracked {
    pub tagged: VecDeque<(u64, Ticket)>,
    /// Slots that belong to tagged requests, some of which may still be on their way into the list.
    pub slots: u32,
    /// How many untagged requests are complete once the mark is reached.
    untagged: Option<(u32, Option<Mark>)>,
}

impl Tracked {
    /// After a wait or a purge has freed the untagged slots.
    pub fn forget_untagged(&mut self) {
        self.untagged = None;
    }
}

impl Runtime {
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
            self.wait_for(self.bell(Topic::Progress), &Deadline::new(timeout), |look| {
                look.describe(|| format!("operation_submit: queue {queue} is full"));
                Ok(self.queue_silently(queue)?.has_room().then_some(()))
            })?;
        }
    }

    fn queue_silently(&self, id: u8) -> Result<&Queue> {
        self.queues.get(id).filter(|queue| queue.exists()).ok_or(ErrorKind::Queue.into())
    }

    /// Hands out up to `limit` finished requests and frees their slots. It succeeds once it has that
    /// many or the queue is empty.
    pub fn request_wait(
        &self,
        id: u8,
        limit: u32,
        timeout: Timeout,
        mut hand_out: impl FnMut(Completion),
    ) -> Result<()> {
        // A wait that frees the slots must also drop what this call has noted about them.
        self.queue_silently(id)?.track();
        let mut wanted = limit;
        self.wait_for(self.bell(Topic::Progress), &Deadline::new(timeout), |look| {
            let queue = self.queue_silently(id)?;
            let before = wanted;
            let mut tracked = lock(&queue.tracked);
            self.harvest_tagged((id, queue), &mut tracked, &mut wanted, &mut hand_out);
            self.harvest_untagged((id, queue), &mut tracked, &mut wanted, &mut hand_out);
            let is_empty = tracked.slots == 0 && queue.untagged() == 0;
            drop(tracked);
            if wanted != before {
                self.bell(Topic::Progress).ring();
            }
            look.describe(|| format!("request_wait on queue {id}"));
            Ok((wanted == 0 || is_empty).then_some(()))
        })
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
                _ => self.fabric().outcome(ticket),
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
            self.take_queue_failure(id, queue);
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
            let fresh =
                || (queue.untagged(), self.fabric.get().map(|fabric| fabric.mark_queue(id.into())));
            let (complete, mark) = tracked.untagged.get_or_insert_with(fresh);
            if mark.as_mut().is_some_and(|mark| !self.fabric().reached(mark)) {
                return;
            }
            let count = queue.release((*complete).min(*wanted));
            let failed = count > 0 && self.take_queue_failure(id, queue).is_some();
            (0..count)
                .for_each(|index| hand_out(Completion { tag: 0, succeeded: !failed || index > 0 }));
            (*wanted, *complete) = (*wanted - count, *complete - count);
            if *complete == 0 || count == 0 {
                tracked.untagged = None;
            }
        }
    }
}
