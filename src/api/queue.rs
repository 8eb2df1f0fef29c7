//! WaitEntry requests between segments, and waiting for them.

use std::sync::Mutex;

use bytemuck::Pod;

use super::{Job, Number, Operation, Remote, Segment, Span, time_left};
use crate::config::QUEUE_MAX;
use crate::memory::reduce_op::Combine;
use crate::runtime::{self, Runtime, fast_path};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::{Rank, Result, Timeout};

/// A flag of a segment, which tells its owner that something has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Notification {
    /// Which one: below 65,536.
    pub id: u32,
    /// Anything but 0. It replaces a value that has not been taken yet.
    pub value: u32,
}

/// A stream of requests between segments. Those to one rank take effect in order.
///
/// WaitEntry never waits. A queue takes 1,024 requests between two [waits](Queue::wait), and then
/// gives [`ErrorKind::QueueFull`](crate::ErrorKind::QueueFull). Threads may share one, but are
/// faster with one each. Requests still arrive after their queue is dropped.
#[derive(Debug)]
pub struct Queue<'job> {
    job: &'job Job,
    id: u8,
}

impl<'job> Queue<'job> {
    /// Makes a queue. A rank can have 13 at a time, and one that it has dropped counts until its
    /// requests are complete, so this may wait for those.
    pub fn new(job: &'job Job) -> Result<Self> {
        Ok(Self { job, id: runtime::with(|runtime| job.queues.take(runtime))? })
    }

    /// Copies to another rank. The source may change again after [`Queue::wait`].
    #[inline]
    pub fn write<T: Pod>(&self, from: Span<'_, T>, to: Remote<'_, T>) -> Result<()> {
        let transfer = from.paired_with(to)?;
        if fast_path::write(to.rank, &transfer, self.id) {
            return Ok(());
        }
        runtime::with(|runtime| runtime.transfers.write(to.rank, &transfer, self.id))
    }

    /// Writes, then sets a notification of the target's segment.
    #[inline]
    pub fn write_notify<T: Pod>(
        &self,
        from: Span<'_, T>,
        to: Remote<'_, T>,
        Notification { id, value }: Notification,
    ) -> Result<()> {
        let transfer = from.paired_with(to)?;
        if fast_path::write_notify(to.rank, &transfer, id, value, self.id) {
            return Ok(());
        }
        runtime::with(|runtime| {
            runtime.transfers.write_notify(to.rank, &transfer, id, value, self.id)
        })
    }

    /// Sets a notification of `rank`, after this queue's earlier writes and accumulates to it.
    #[inline]
    pub fn notify<T: Pod>(
        &self,
        segment: &Segment<'_, T>,
        rank: Rank,
        Notification { id, value }: Notification,
    ) -> Result<()> {
        segment.len_of(rank)?;
        let notification = runtime::Notification { segment: segment.memory.own.id, id, value };
        if fast_path::notify(rank, notification, self.id) {
            return Ok(());
        }
        runtime::with(|runtime| runtime.transfers.notify(rank, notification, self.id))
    }

    /// Copies from another rank. The elements are in place after [`Queue::wait`].
    #[inline]
    pub fn read<T: Pod>(&self, from: Remote<'_, T>, to: Span<'_, T>) -> Result<()> {
        let transfer = to.paired_with(from)?;
        if fast_path::read(from.rank, &transfer, self.id) {
            return Ok(());
        }
        runtime::with(|runtime| runtime.transfers.read(from.rank, &transfer, self.id))
    }

    /// Reads, then sets the notification `id` of the segment of `to` to 1.
    pub fn read_notify<T: Pod>(&self, from: Remote<'_, T>, to: Span<'_, T>, id: u32) -> Result<()> {
        let transfer = to.paired_with(from)?;
        runtime::with(|runtime| runtime.transfers.read_notify(from.rank, &transfer, id, self.id))
    }

    /// Combines elements into those of another rank, each one atomically against all other
    /// accumulates. Otherwise it is a write.
    #[inline]
    pub fn accumulate<T: Number>(
        &self,
        from: Span<'_, T>,
        to: Remote<'_, T>,
        operation: Operation,
    ) -> Result<()> {
        self.combine(from, to, operation.on::<T>())
    }

    /// As [`Queue::accumulate`], with each element of `from` multiplied by `scale`.
    #[inline]
    pub fn accumulate_scaled<T: Number>(
        &self,
        from: Span<'_, T>,
        to: Remote<'_, T>,
        operation: Operation,
        scale: T,
    ) -> Result<()> {
        self.combine(from, to, Combine { scale: Some(scale.bits()), ..operation.on::<T>() })
    }

    #[inline]
    fn combine<T: Pod>(&self, from: Span<'_, T>, to: Remote<'_, T>, how: Combine) -> Result<()> {
        let transfer = from.paired_with(to)?;
        runtime::with(|runtime| runtime.transfers.accumulate(to.rank, &transfer, how, self.id))
    }

    /// Completes the requests, and frees their slots. It fails once if any of them has failed.
    #[inline]
    pub fn wait(&self, timeout: impl Into<Timeout>) -> Result<()> {
        if fast_path::wait(self.id) {
            return Ok(());
        }
        let timeout = timeout.into();
        runtime::with(|runtime| runtime.queues.wait(self.id, timeout))
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        lock(&self.job.queues.0)[usize::from(self.id)] = Use::Dropped;
    }
}

/// What has become of each of the core's queues. None is ever deleted, since a fence could not
/// wait for its requests afterwards.
#[derive(Default)]
pub(super) struct Queues(Mutex<[Use; QUEUE_MAX]>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Use {
    #[default]
    NotOurs,
    Held,
    Dropped,
}

impl Queues {
    /// A queue with no requests and no failure.
    fn take(&self, runtime: &Runtime) -> Result<u8> {
        let mut uses = lock(&self.0);
        let dropped = || (0..QUEUE_MAX as u8).filter(|id| uses[usize::from(*id)] == Use::Dropped);
        let id = match dropped().find(|id| outwait(runtime, *id, Timeout::TEST).is_ok()) {
            Some(id) => id,
            None => runtime.queues.create().or_else(|error| dropped().next().ok_or(error))?,
        };
        uses[usize::from(id)] = Use::Held;
        drop(uses);
        outwait(runtime, id, Timeout::BLOCK).map(|()| id)
    }

    pub fn wait_for_all(&self, runtime: &Runtime, deadline: &Deadline) -> Result<()> {
        let uses = *lock(&self.0);
        (0..).zip(uses).try_for_each(|(id, state)| match state {
            Use::NotOurs => Ok(()),
            Use::Held => runtime.queues.wait(id, time_left(deadline)),
            Use::Dropped => outwait(runtime, id, time_left(deadline)),
        })
    }
}

/// Waits on a dropped queue, whose failures nobody wants to hear of.
fn outwait(runtime: &Runtime, id: u8, timeout: Timeout) -> Result<()> {
    runtime
        .queues
        .wait(id, timeout)
        .or_else(|error| if error.is_timeout() { Err(error) } else { Ok(()) })
}
