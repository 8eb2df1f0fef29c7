//! Posting requests between segments, and waiting for them.

use arrayvec::ArrayVec;
use bytemuck::Pod;

use super::job::Job;
use super::number::{Number, Operation};
use super::observed::{observed, observed_hot};
use super::segment::{Notification, Remote, Segment, Span};
use crate::error::ensure;
use crate::memory::reduce_op::Combine;
use crate::memory::snapshot::settle;
use crate::observe::{Event, Kind, function};
use crate::runtime::{self, LEVELS_MAX, Level, Runtime, fast_path};
use crate::{ErrorKind, Rank, Result, Timeout};

/// One dimension of a strided transfer: `count` repetitions, which lie these numbers of elements
/// apart on each side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stride {
    /// How many times the block, or the level before this one, is repeated.
    pub count: usize,
    /// The distance in this rank's segment.
    pub local: usize,
    /// The distance in the other rank's segment.
    pub remote: usize,
}

/// A stream of requests between segments. Those to one rank take effect in order.
///
/// Only [`Queue::put`] and [`Queue::get`] may wait as they post. By default a queue takes 1,024
/// requests between two [waits](Queue::wait), and then gives [`ErrorKind::QueueFull`]. Threads may
/// share one, but are faster with one each. Requests still arrive after their queue is dropped.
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

    /// Writes a grid of blocks as one request, then sets the notification, if there is one. `from`
    /// and `to` are the first block, and `levels`, at most 8, start with the innermost.
    ///
    /// ```
    /// # use gaspi_rs::{Job, Queue, Segment, Stride, Timeout};
    /// # let job = Job::init(Timeout::BLOCK)?;
    /// # let (queue, next) = (Queue::new(&job)?, job.rank());
    /// // The first column of a matrix with 2 rows of 3 becomes the last column on `next`.
    /// let matrix = Segment::<u32>::new(&job.world(), 2 * 3, Timeout::BLOCK)?;
    /// matrix.local().write(0, &[1, 2, 3, 4, 5, 6])?;
    /// let rows = Stride { count: 2, local: 3, remote: 3 };
    /// queue.write_strided(matrix.span(..1), matrix.at(next, 2), &[rows], None)?;
    /// job.world().fence(Timeout::BLOCK)?;
    /// assert_eq!(matrix.local().to_vec(), [1, 2, 1, 4, 5, 4]);
    /// # Ok::<(), gaspi_rs::Error>(())
    /// ```
    pub fn write_strided<T: Pod>(
        &self,
        from: Span<'_, T>,
        to: Remote<'_, T>,
        levels: &[Stride],
        notification: Option<Notification>,
    ) -> Result<()> {
        let (first, levels) = (from.paired_with(to)?, in_bytes::<T>(levels)?);
        let notification = id_and_value(notification)?;
        observed(
            function!("Queue::write_strided"),
            |size| {
                Event::write(
                    (to.rank, first.remote_segment),
                    size.copied().unwrap_or(0),
                    notification,
                    self.id,
                )
            },
            |runtime| runtime.shaped.write_strided(to.rank, &first, &levels, notification, self.id),
        )
        .map(drop)
    }

    /// The reverse of [`Queue::write_strided`]. The elements are in place after [`Queue::wait`].
    pub fn read_strided<T: Pod>(
        &self,
        from: Remote<'_, T>,
        to: Span<'_, T>,
        levels: &[Stride],
    ) -> Result<()> {
        let (first, levels) = (to.paired_with(from)?, in_bytes::<T>(levels)?);
        observed(
            function!("Queue::read_strided"),
            |size| Event::transfer(Kind::Read, from.rank, size.copied().unwrap_or(0), self.id),
            |runtime| runtime.shaped.read_strided(from.rank, &first, &levels, self.id),
        )
        .map(drop)
    }

    /// Writes from a slice, then sets the notification, if there is one. Unless it is a plain copy
    /// within the node, it ends with a [`Queue::wait`] that has no timeout, which frees the slice.
    #[inline]
    pub fn put<T: Pod>(
        &self,
        values: &[T],
        to: Remote<'_, T>,
        notification: Option<Notification>,
    ) -> Result<()> {
        let (to, notification) = (to.holding(values.len())?, id_and_value(notification)?);
        let bytes = (values.as_ptr().cast(), size_of_val(values) as u64);
        observed_hot(
            function!("Queue::put"),
            |_| Event::write((to.rank, to.segment), bytes.1, notification, self.id),
            // SAFETY: the slice has that many bytes.
            || unsafe { fast_path::put(bytes, to, notification, self.id) }.then_some(()),
            |runtime| {
                // SAFETY: the slice is borrowed until `reclaim_slices` has returned.
                unsafe { runtime.shaped.put(bytes, to, notification, self.id) }?;
                self.reclaim_slices(runtime)
            },
        )
    }

    /// Reads into a slice, and returns with the elements. It waits as [`Queue::put`] does.
    #[inline]
    pub fn get<T: Pod>(&self, from: Remote<'_, T>, values: &mut [T]) -> Result<()> {
        let from = from.holding(values.len())?;
        let bytes = (values.as_mut_ptr().cast(), size_of_val(values) as u64);
        let outcome = observed_hot(
            function!("Queue::get"),
            |_| Event::transfer(Kind::Read, from.rank, bytes.1, self.id),
            // SAFETY: the slice has that many bytes, and any bytes are valid in it.
            || unsafe { fast_path::get(bytes, from, self.id) }.then_some(()),
            |runtime| {
                // SAFETY: as above, and it is borrowed until `reclaim_slices` has returned.
                unsafe { runtime.shaped.get(bytes, from, self.id) }?;
                self.reclaim_slices(runtime)
            },
        );
        settle(values);
        outcome
    }

    /// Whatever it gives, no earlier put or get of this queue uses its slice afterwards.
    fn reclaim_slices(&self, runtime: &Runtime) -> Result<()> {
        let outcome = runtime.queues.wait(self.id, Timeout::BLOCK);
        // A wait that reports a failed request has completed the others. Any other error, such as
        // a term by C code, has cut it short.
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::General) {
            let _ = runtime.queues.purge(self.id);
        }
        outcome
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

/// A stride that overflows stays too large, so the runtime refuses it.
fn in_bytes<T>(levels: &[Stride]) -> Result<ArrayVec<Level, LEVELS_MAX>> {
    ensure!(
        levels.len() <= LEVELS_MAX,
        Count,
        "{} levels are more than {LEVELS_MAX}",
        levels.len()
    );
    let bytes = |elements: usize| elements.saturating_mul(size_of::<T>()) as u64;
    let level = |it: &Stride| Level {
        count: it.count as u64,
        local_stride: bytes(it.local),
        remote_stride: bytes(it.remote),
    };
    Ok(levels.iter().map(level).collect())
}

/// The runtime takes the value 0 for no notification.
#[inline]
fn id_and_value(notification: Option<Notification>) -> Result<(u32, u32)> {
    let Some(Notification { id, value }) = notification else { return Ok((0, 0)) };
    ensure!(value != 0, NotificationValue, "a notification's value must not be 0");
    Ok((id, value))
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        self.job.state.queues.give_back(self.id);
    }
}
