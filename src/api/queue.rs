//! Posting requests between segments, and waiting for them.

use bytemuck::Pod;

use super::job::Job;
use super::number::{Number, Operation};
use super::observed::{observed, observed_hot};
use super::segment::{Notification, Remote, Segment, Span};
use crate::memory::reduce_op::Combine;
use crate::observe::{Event, Kind, function};
use crate::runtime::{self, fast_path};
use crate::{Rank, Result, Timeout};

/// A stream of requests between segments. Those to one rank take effect in order.
///
/// Posting never waits. By default a queue takes 1,024 requests between two [waits](Queue::wait), and then
/// gives [`ErrorKind::QueueFull`](crate::ErrorKind::QueueFull). Threads may share one, but are
/// faster with one each. Requests still arrive after their queue is dropped.
#[derive(Debug)]
pub struct Queue<'job> {
    job: &'job Job,
    id: u8,
}

impl<'job> Queue<'job> {
    /// Makes a queue. By default a rank can have 13 at a time. One that it has dropped counts until its
    /// requests are complete, so this may wait for those.
    pub fn new(job: &'job Job) -> Result<Self> {
        Ok(Self { job, id: runtime::with(|runtime| job.state.queues.take(runtime))? })
    }

    /// Copies to another rank. The source may change again after [`Queue::wait`].
    #[inline]
    pub fn write<T: Pod>(&self, from: Span<'_, T>, to: Remote<'_, T>) -> Result<()> {
        let transfer = from.paired_with(to)?;
        observed_hot(
            function!("Queue::write"),
            |_| Event::transfer(Kind::Write, to.rank, transfer.size, self.id),
            || fast_path::write(to.rank, &transfer, self.id).then_some(()),
            |runtime| runtime.transfers.write(to.rank, &transfer, self.id),
        )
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
        observed_hot(
            function!("Queue::write_notify"),
            |_| {
                Event::transfer(Kind::WriteNotify, to.rank, transfer.size, self.id)
                    .notifying(transfer.remote_segment, id)
            },
            || fast_path::write_notify(to.rank, &transfer, id, value, self.id).then_some(()),
            |runtime| runtime.transfers.write_notify(to.rank, &transfer, id, value, self.id),
        )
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
        let notification = runtime::Notification { segment: segment.memory.segment.id, id, value };
        observed_hot(
            function!("Queue::notify"),
            |_| Event::transfer(Kind::Other, rank, 0, self.id).notifying(notification.segment, id),
            || fast_path::notify(rank, notification, self.id).then_some(()),
            |runtime| runtime.transfers.notify(rank, notification, self.id),
        )
    }

    /// Copies from another rank. The elements are in place after [`Queue::wait`].
    #[inline]
    pub fn read<T: Pod>(&self, from: Remote<'_, T>, to: Span<'_, T>) -> Result<()> {
        let transfer = to.paired_with(from)?;
        observed_hot(
            function!("Queue::read"),
            |_| Event::transfer(Kind::Read, from.rank, transfer.size, self.id),
            || fast_path::read(from.rank, &transfer, self.id).then_some(()),
            |runtime| runtime.transfers.read(from.rank, &transfer, self.id),
        )
    }

    /// Reads, then sets the notification `id` of the segment of `to` to 1.
    pub fn read_notify<T: Pod>(&self, from: Remote<'_, T>, to: Span<'_, T>, id: u32) -> Result<()> {
        let transfer = to.paired_with(from)?;
        observed(
            function!("Queue::read_notify"),
            |_| {
                Event::transfer(Kind::ReadNotify, from.rank, transfer.size, self.id)
                    .notifying(transfer.local_segment, id)
            },
            |runtime| runtime.transfers.read_notify(from.rank, &transfer, id, self.id),
        )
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
    fn combine<T: Pod>(
        &self,
        from: Span<'_, T>,
        to: Remote<'_, T>,
        combine: Combine,
    ) -> Result<()> {
        let transfer = from.paired_with(to)?;
        observed(
            function!("Queue::accumulate"),
            |_| Event::transfer(Kind::WriteList, to.rank, transfer.size, self.id),
            |runtime| runtime.transfers.accumulate(to.rank, &transfer, combine, self.id),
        )
    }

    /// Completes the requests, and frees their slots. It fails once if any of them has failed.
    #[inline]
    pub fn wait(&self, timeout: impl Into<Timeout>) -> Result<()> {
        observed_hot(
            function!("Queue::wait"),
            |_| Event::new(Kind::Wait).detail("queue", self.id),
            || fast_path::wait(self.id).then_some(()),
            |runtime| runtime.queues.wait(self.id, timeout.into()),
        )
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        self.job.state.queues.give_back(self.id);
    }
}
