//! Broadcast, allgather, all-to-all and allreduce of any size, in bounded memory; and the fence.
//!
//! | Group | Size | Method |
//! |---|---|---|
//! | on one node | any | a round per chunk, read straight from the members' posts ([`chunks`]) |
//! | on several | small | one round, in logarithmically many steps ([`small`]) |
//! | on several | large | a pipelined chain, a ring or pairwise exchanges ([`streams`]) |

mod chunks;
mod schedule;
mod small;
mod streams;

pub(in crate::runtime) use streams::Streams;

use super::{Call, Collectives, LaneId, Rule};
use crate::config::QUEUE_MAX;
use crate::error::{ensure, error};
use crate::memory::copy::copy;
use crate::memory::reduce_op::{Combine, Datatype, Operation};
use crate::runtime::wait;
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::{Rank, Result, Timeout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Broadcast { root: Rank },
    Allgather,
    Alltoall,
    Allreduce(Combine),
    Fence,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Broadcast { .. } => "broadcast",
            Self::Allgather => "allgather",
            Self::Alltoall => "alltoall",
            Self::Allreduce(_) => "allreduce",
            Self::Fence => "fence",
        }
    }
}

/// A buffer of the program's, which it has lent until the collective succeeds.
#[derive(Clone, Copy)]
struct Lent {
    start: *mut u8,
    length: usize,
}

impl Lent {
    /// The address of a part. Panics unless it lies inside.
    #[inline]
    fn at(self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.wrapping_add(offset)
    }

    #[inline]
    fn overlaps(self, other: Self) -> bool {
        let (start, other_start) = (self.start.addr(), other.start.addr());
        start < other_start + other.length && other_start < start + self.length
    }

    /// Lends a part to `read`, which must not write to either buffer.
    #[inline]
    fn read<T>(self, offset: usize, length: usize, read: impl FnOnce(&[u8]) -> T) -> T {
        if length == 0 {
            return read(&[]);
        }
        // SAFETY: the part lies in a buffer that the caller of the collective vouched for.
        read(unsafe { std::slice::from_raw_parts(self.at(offset, length), length) })
    }

    #[inline]
    fn write(self, offset: usize, bytes: &[u8]) {
        // SAFETY: as in `read`; only receive buffers are written.
        unsafe { copy(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) }
    }

    #[inline]
    fn copy_from(self, offset: usize, (from, from_offset): (Self, usize), length: usize) {
        // SAFETY: as in `write`. The copy allows them to overlap.
        unsafe { copy(from.at(from_offset, length), self.at(offset, length), length) }
    }

    /// Sets a part to the combination of the same part of `own` and `other`, in the given order.
    #[inline]
    fn combine(self, offset: usize, how: Combine, own: Self, other: &[u8], own_first: bool) {
        let length = other.len();
        let (own, other) = (own.at(offset, length).cast_const(), other.as_ptr());
        let (left, right) = if own_first { (own, other) } else { (other, own) };
        // SAFETY: as in `write`.
        unsafe { how.run(self.at(offset, length), left, right, length) }
    }
}

/// One call's arguments.
#[derive(Clone, Copy)]
struct Task {
    kind: Kind,
    /// Bytes per member.
    size: usize,
    send: Lent,
    receive: Lent,
}

impl Task {
    #[inline]
    fn call(&self, rule: Rule) -> Call {
        Call { name: self.kind.name(), rule, subject: self.size as u64 }
    }

    #[inline]
    fn check_length(&self, length: usize, expected: usize) -> Result<()> {
        ensure!(
            length == expected,
            General,
            "the members' calls of {} differ in their arguments",
            self.kind.name()
        );
        Ok(())
    }
}

/// How far an unfinished collective has come.
pub(super) struct Progress {
    kind: Kind,
    size: usize,
    /// Rounds completed, or chunks received.
    done: usize,
    sent: usize,
}

impl Collectives {
    /// Copies `size` bytes from the buffer of `root` into those of the other members. Like all of
    /// these collectives, it carries on after a timeout.
    ///
    /// # Safety
    /// The buffer must be valid, and left alone, during every call.
    pub unsafe fn broadcast(
        &self,
        buffer: *mut u8,
        size: u64,
        root: Rank,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        self.bulk(Kind::Broadcast { root }, (buffer, buffer), size, group, &Deadline::new(timeout))
    }

    /// Gives every member the `size` bytes of each, by ascending rank.
    ///
    /// # Safety
    /// As for [`Self::broadcast`]. `send` may be this rank's block of `receive`.
    pub unsafe fn allgather(
        &self,
        send: *const u8,
        receive: *mut u8,
        size: u64,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        self.bulk(Kind::Allgather, (send, receive), size, group, &Deadline::new(timeout))
    }

    /// Sends each member its block of `size` bytes. Blocks are by ascending rank.
    ///
    /// # Safety
    /// As for [`Self::broadcast`].
    pub unsafe fn alltoall(
        &self,
        send: *const u8,
        receive: *mut u8,
        size: u64,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        self.bulk(Kind::Alltoall, (send, receive), size, group, &Deadline::new(timeout))
    }

    /// Combines any number of elements, and gives every member the same bits.
    ///
    /// # Safety
    /// As for [`Self::broadcast`]. The buffers may be the same.
    #[allow(clippy::too_many_arguments)]
    pub unsafe fn allreduce_unbounded(
        &self,
        send: *const u8,
        receive: *mut u8,
        count: u64,
        operation: Operation,
        datatype: Datatype,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let kind = Kind::Allreduce(Combine { operation, datatype, scale: None });
        let size = count.saturating_mul(datatype.size() as u64);
        self.bulk(kind, (send, receive), size, group, &Deadline::new(timeout))
    }

    /// Completes all of this rank's queues at their targets, then is a barrier.
    pub fn fence(&self, group: u8, timeout: Timeout) -> Result<()> {
        self.check_committed(group)?;
        let deadline = Deadline::new(timeout);
        if let Some(fabric) = self.context.transport.network() {
            let mut mark = fabric.mark_writes();
            wait::until(
                &self.context,
                self.context.transport.event(WaitChannel::Progress),
                &deadline,
                |poll| {
                    poll.describe(|| "fence: writes to other nodes are under way".into());
                    Ok(fabric.reached(&mut mark).then_some(()))
                },
            )?;
        }
        let exists = |id: &u8| self.queues.get(*id).is_some_and(|queue| queue.exists());
        (0..QUEUE_MAX as u8)
            .filter(exists)
            .try_for_each(|id| self.queues.complete(id, &deadline))?;
        self.bulk(Kind::Fence, (std::ptr::null(), std::ptr::null_mut()), 0, group, &deadline)
    }

    /// The callers' callers vouch for the buffers.
    fn bulk(
        &self,
        kind: Kind,
        (send, receive): (*const u8, *mut u8),
        size: u64,
        group: u8,
        deadline: &Deadline,
    ) -> Result<()> {
        let mut turn = self.take_turn(group, LaneId::Bulk, deadline)?;
        let lane = turn.lane();
        let members = &lane.team.members;
        let lend = |start: *mut u8, blocks: usize| {
            let length = usize::try_from(size).ok().and_then(|size| size.checked_mul(blocks));
            let fits = |length: &usize| {
                *length <= isize::MAX as usize && start.addr().checked_add(*length).is_some()
            };
            let length = length
                .filter(fits)
                .ok_or_else(|| error!(Size, "no buffer has {blocks} times {size} bytes"))?;
            Result::<_>::Ok(Lent { start, length })
        };
        let send = lend(send.cast_mut(), if kind == Kind::Alltoall { members.len() } else { 1 })?;
        let receive = lend(
            receive,
            if matches!(kind, Kind::Alltoall | Kind::Allgather) { members.len() } else { 1 },
        )?;
        let task = Task { kind, size: size as usize, send, receive };
        match kind {
            Kind::Broadcast { root } => {
                ensure!(
                    members.binary_search(&root).is_ok(),
                    Rank,
                    "rank {root} is not in group {group}"
                );
            }
            Kind::Alltoall => {
                ensure!(!send.overlaps(receive), General, "the send and receive buffers overlap");
            }
            Kind::Allgather if send.overlaps(receive) => {
                let own = lane.team.block_of(self.context.identity.rank) * task.size;
                ensure!(
                    send.start == receive.at(own, task.size),
                    General,
                    "the send buffer overlaps the receive buffer, and is not this rank's block"
                );
            }
            Kind::Allreduce(_) if send.overlaps(receive) => {
                let is_in_place = send.start == receive.start;
                ensure!(is_in_place, General, "the send and receive buffers overlap in part");
            }
            _ => {}
        }
        let progress =
            lane.bulk.get_or_insert(Progress { kind, size: task.size, done: 0, sent: 0 });
        let (name, bytes) = (progress.kind.name(), progress.size);
        let is_same = (progress.kind, bytes) == (kind, task.size);
        ensure!(
            is_same,
            ActiveCollective,
            "the {name} of {bytes} bytes on group {group} has to finish first"
        );

        let outcome = if !lane.team.spans_nodes() {
            chunks::run(&mut turn, &task, deadline)
        } else if small::suits(&task, members.len()) {
            small::run(&mut turn, &task, deadline)
        } else {
            streams::run(&mut turn, &task, deadline)
        };
        // A round that cannot complete stays pending, and so does its collective.
        if !outcome.as_ref().is_err_and(|error| error.is_timeout()) && turn.pending().is_none() {
            let lane = turn.lane();
            lane.bulk = None;
            lane.desk.finish(lane.number);
        }
        outcome
    }
}
