//! Groups and their collectives.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::number::{Number, Operation};
use super::observed::observed;
use super::state::JobState;
use super::time_left::time_left;
use crate::error::{ensure, error};
use crate::memory::reduce_op::Combine;
use crate::observe::{Event, Kind, function};
use crate::runtime::{self};
use crate::timeout::Deadline;
use crate::{Rank, Result, Timeout};

const WORLD: u8 = 0;

/// Ranks that run collectives together: [`Job::world`](crate::Job::world), or one from
/// [`Job::group`](crate::Job::group).
///
/// All members make the same calls in the same order. After a timeout, repeat the call with the
/// same buffers, unchanged; they hold the result only once it has succeeded.
///
/// ```
/// use gaspi_rs::{Job, Operation, Timeout};
///
/// let job = Job::init(Timeout::BLOCK)?;
/// let mut count = [1u32];
/// job.world().allreduce(&mut count, Operation::Sum, Timeout::BLOCK)?;
/// assert_eq!(count, [u32::from(job.size())]);
/// # Ok::<(), gaspi_rs::Error>(())
/// ```
#[derive(Debug)]
pub struct Group<'job> {
    pub(super) job: &'job JobState,
    pub(super) id: u8,
    pub(super) members: Arc<[Rank]>,
}

impl<'job> Group<'job> {
    pub(super) fn world(job: &'job JobState) -> Self {
        Self { job, id: WORLD, members: Arc::clone(&job.everyone) }
    }

    /// The members, ascending. Blocks of [`Group::allgather`] and [`Group::alltoall`] are in this
    /// order. Everywhere else a member goes by its rank in the job.
    pub fn ranks(&self) -> &[Rank] {
        &self.members
    }

    /// Collective: makes a group of the members that pass the same `colour`.
    pub fn split(&self, colour: i32, timeout: impl Into<Timeout>) -> Result<Self> {
        self.split_by(Some(colour), timeout.into())
    }

    /// Collective: makes a group of the members on this rank's node.
    pub fn split_by_node(&self, timeout: impl Into<Timeout>) -> Result<Self> {
        self.split_by(None, timeout.into())
    }

    fn split_by(&self, colour: Option<i32>, timeout: Timeout) -> Result<Self> {
        observed(
            function!("Group::split"),
            |_| Event::collective(self.id, 0),
            |runtime| {
                let id = runtime.collectives.split(self.id, colour, timeout)?;
                Ok(Self { job: self.job, id, members: runtime.groups.ranks(id)? })
            },
        )
    }

    /// Returns once every member has entered.
    #[inline]
    pub fn barrier(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        observed(
            function!("Group::barrier"),
            |_| Event::new(Kind::Barrier).detail("group", self.id),
            |runtime| runtime.collectives.barrier(self.id, timeout),
        )
    }

    /// Waits on every [`Queue`](super::Queue) of this rank, then is a barrier. Afterwards all that
    /// the members had posted to each other has arrived, also on queues that they have dropped.
    pub fn fence(&self, timeout: impl Into<Timeout>) -> Result<()> {
        let deadline = Deadline::new(timeout.into());
        // The runtime's fence would also wait on the windows' queue, and consume its failures.
        observed(
            function!("Group::fence"),
            |_| Event::collective(self.id, 0),
            |runtime| {
                self.job.queues.wait_for_all(runtime, &deadline)?;
                runtime.collectives.barrier(self.id, time_left(&deadline))
            },
        )
    }

    /// Copies the `values` of the rank `root` into those of the other members.
    pub fn broadcast<T: Pod>(
        &self,
        values: &mut [T],
        root: Rank,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let (start, size) = (values.as_mut_ptr().cast(), size_of_val(values) as u64);
        let timeout = timeout.into();
        // SAFETY: the slice is borrowed for the call, and any bytes are valid in it.
        observed(
            function!("Group::broadcast"),
            |_| Event::collective(self.id, size),
            |runtime| unsafe { runtime.collectives.broadcast(start, size, root, self.id, timeout) },
        )
    }

    /// Fills `all` with the `own` of each member, one after the other.
    pub fn allgather<T: Pod>(
        &self,
        own: &[T],
        all: &mut [T],
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let (block, members, room) = (own.len(), self.members.len(), all.len());
        ensure!(
            block.checked_mul(members) == Some(room),
            Size,
            "{members} blocks of {block} elements do not make {room}"
        );
        let (from, to, size) = (own.as_ptr().cast(), all.as_mut_ptr().cast(), size_of_val(own));
        let timeout = timeout.into();
        // SAFETY: as in `broadcast`, and `all` has a block for each member.
        observed(
            function!("Group::allgather"),
            |_| Event::collective(self.id, size as u64),
            |runtime| unsafe {
                runtime.collectives.allgather(from, to, size as u64, self.id, timeout)
            },
        )
    }

    /// Sends each member its block of `send`, and puts what each sends into its block of `receive`.
    pub fn alltoall<T: Pod>(
        &self,
        send: &[T],
        receive: &mut [T],
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let (sent, members, room) = (send.len(), self.members.len(), receive.len());
        ensure!(
            sent == room && sent.is_multiple_of(members),
            Size,
            "{sent} and {room} elements are not the same multiple of {members}"
        );
        let (from, to) = (send.as_ptr().cast(), receive.as_mut_ptr().cast());
        let (size, timeout) = ((size_of_val(send) / members) as u64, timeout.into());
        // SAFETY: as in `broadcast`, and both slices have a block for each member.
        observed(
            function!("Group::alltoall"),
            |_| Event::collective(self.id, size),
            |runtime| unsafe { runtime.collectives.alltoall(from, to, size, self.id, timeout) },
        )
    }

    /// As [`Group::allgather`], with each member's number of elements in `counts`.
    pub fn allgatherv<T: Pod>(
        &self,
        own: &[T],
        all: &mut [T],
        counts: &[usize],
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let (sizes, rank) = (self.block_sizes(counts, all)?, self.job.identity.rank);
        let count = counts[self.members.partition_point(|member| *member < rank)];
        ensure!(
            count == own.len(),
            Size,
            "this rank has {} elements, not its count of {count}",
            own.len()
        );
        let (from, to, timeout) = (own.as_ptr().cast(), all.as_mut_ptr().cast(), timeout.into());
        // SAFETY: as in `broadcast`. There is a size for each member, and the slices have those sizes.
        observed(
            function!("Group::allgatherv"),
            |_| Event::collective(self.id, size_of_val(own) as u64),
            |runtime| unsafe {
                runtime.collectives.allgatherv(from, to, sizes.as_ptr(), self.id, timeout)
            },
        )
    }

    /// As [`Group::alltoall`], with the number of elements that go to and come from each member.
    /// With counts of 0 for all members but one, it is a gather or a scatter.
    pub fn alltoallv<T: Pod>(
        &self,
        send: &[T],
        send_counts: &[usize],
        receive: &mut [T],
        receive_counts: &[usize],
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let sent = self.block_sizes(send_counts, send)?;
        let expected = self.block_sizes(receive_counts, receive)?;
        let (from, to, timeout) =
            (send.as_ptr().cast(), receive.as_mut_ptr().cast(), timeout.into());
        // SAFETY: as in `allgatherv`.
        observed(
            function!("Group::alltoallv"),
            |_| Event::collective(self.id, size_of_val(send) as u64),
            |runtime| unsafe {
                runtime.collectives.alltoallv(
                    from,
                    sent.as_ptr(),
                    to,
                    expected.as_ptr(),
                    self.id,
                    timeout,
                )
            },
        )
    }

    /// The bytes of each member's block, if the blocks make up `values`.
    fn block_sizes<T>(&self, counts: &[usize], values: &[T]) -> Result<Vec<u64>> {
        let total = counts.iter().try_fold(0_usize, |sum, count| sum.checked_add(*count));
        let (members, len) = (self.members.len(), values.len());
        ensure!(
            counts.len() == members && total == Some(len),
            Size,
            "{counts:?} are not {members} counts that add up to {len}"
        );
        Ok(counts.iter().map(|count| (count * size_of::<T>()) as u64).collect())
    }

    /// Combines the `values` of all members, position by position. All get the same bits.
    pub fn allreduce<T: Number>(
        &self,
        values: &mut [T],
        operation: Operation,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let Combine { operation, datatype, .. } = operation.on::<T>();
        let (start, count) = (values.as_mut_ptr().cast::<u8>(), values.len() as u64);
        let timeout = timeout.into();
        // SAFETY: as in `broadcast`, and the datatype is that of `T`.
        observed(
            function!("Group::allreduce"),
            |_| Event::collective(self.id, count * size_of::<T>() as u64),
            |runtime| unsafe {
                runtime
                    .collectives
                    .allreduce_unbounded(start, start, count, operation, datatype, self.id, timeout)
            },
        )
    }

    /// As [`Group::allreduce`], but only the `values` of the rank `root` change.
    pub fn reduce<T: Number>(
        &self,
        values: &mut [T],
        operation: Operation,
        root: Rank,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let Combine { operation, datatype, .. } = operation.on::<T>();
        let (start, count) = (values.as_mut_ptr().cast::<u8>(), values.len() as u64);
        let timeout = timeout.into();
        // SAFETY: as in `allreduce`.
        observed(
            function!("Group::reduce"),
            |_| Event::collective(self.id, count * size_of::<T>() as u64),
            |runtime| unsafe {
                runtime
                    .collectives
                    .reduce(start, start, count, operation, datatype, root, self.id, timeout)
            },
        )
    }

    /// Combines this member's `values` with those of all members of lower rank.
    pub fn scan<T: Number>(
        &self,
        values: &mut [T],
        operation: Operation,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let Combine { operation, datatype, .. } = operation.on::<T>();
        let (start, count) = (values.as_mut_ptr().cast::<u8>(), values.len() as u64);
        let timeout = timeout.into();
        // SAFETY: as in `allreduce`.
        observed(
            function!("Group::scan"),
            |_| Event::collective(self.id, count * size_of::<T>() as u64),
            |runtime| unsafe {
                runtime.collectives.scan(start, start, count, operation, datatype, self.id, timeout)
            },
        )
    }

    /// As [`Group::allreduce`], for up to 64 KiB of any elements. `combine` must be associative and
    /// commutative, and must not call this group. It runs in the calling thread.
    ///
    /// ```
    /// # use gaspi_rs::{Job, Timeout};
    /// # let job = Job::init(Timeout::BLOCK)?;
    /// // The smallest residual, and the rank that has it.
    /// let mut best = [[0.25, f64::from(job.rank())]];
    /// job.world().allreduce_with(&mut best, |a, b| if a < b { a } else { b }, Timeout::BLOCK)?;
    /// assert_eq!(best, [[0.25, 0.0]]);
    /// # Ok::<(), gaspi_rs::Error>(())
    /// ```
    pub fn allreduce_with<T: Pod>(
        &self,
        values: &mut [T],
        mut combine: impl FnMut(T, T) -> T,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let mut panicked = None;
        let mut step = |left: &mut [u8], right: &mut [u8], result: &mut [u8]| {
            let element = size_of::<T>();
            let fold = AssertUnwindSafe(|| {
                let pairs = left.chunks_exact(element).zip(right.chunks_exact(element));
                for ((left, right), result) in pairs.zip(result.chunks_exact_mut(element)) {
                    let value = combine(pod_read_unaligned(left), pod_read_unaligned(right));
                    result.copy_from_slice(bytes_of(&value));
                }
            });
            panic::catch_unwind(fold).map_err(|payload| {
                panicked = Some(payload);
                error!(General, "the reduction panicked")
            })
        };
        let (start, size) = (values.as_mut_ptr().cast::<u8>(), size_of_val(values) as u64);
        let timeout = timeout.into();
        // SAFETY: as in `broadcast`; the slice goes as one element.
        let outcome = observed(
            function!("Group::allreduce_with"),
            |_| Event::collective(self.id, size),
            |runtime| unsafe {
                runtime
                    .collectives
                    .allreduce_user(start, start, 1, size, &mut step, self.id, timeout)
            },
        );
        panicked.map_or(outcome, |payload| panic::resume_unwind(payload))
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        if self.id != WORLD {
            // It fails only if C code has ended the job.
            let _ = runtime::with(|runtime| runtime.groups.delete(self.id));
        }
    }
}
