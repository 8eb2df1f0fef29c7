//! The program's collective calls. Each carries on where it was if it is repeated after a timeout.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::accumulator::{Callback, CollOp};
use super::commit_order::mix;
use super::context::Call;
use super::groups::Groups;
use super::large::{self, ChunkStore, Pattern, Request};
use super::signature::{Collective, Signature};
use super::topology::CollKind;
use crate::config::QUEUE_MAX;
use crate::error::ensure;
use crate::memory::reduce_op::{Combine, Datatype, Operation};
use crate::runtime::context::Context;
use crate::runtime::rma::queue::Queues;
use crate::runtime::wait;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::wire::Wire;
use crate::{Rank, Result, Timeout};

pub struct Collectives {
    context: Arc<Context>,
    groups: Arc<Groups>,
    queues: Arc<Queues>,
    pub chunks: ChunkStore,
    /// By the key of a group that is being split: the new group, whose commit has timed out.
    splits: Mutex<HashMap<u64, (u8, u64)>>,
}

#[inline(always)]
fn combine(operation: Operation, datatype: Datatype) -> Combine {
    Combine { operation, datatype, scale: None }
}

#[allow(clippy::too_many_arguments)]
impl Collectives {
    pub fn new(context: &Arc<Context>, groups: &Arc<Groups>, queues: &Arc<Queues>) -> Self {
        Self {
            context: Arc::clone(context),
            groups: Arc::clone(groups),
            queues: Arc::clone(queues),
            chunks: ChunkStore::new(context),
            splits: Mutex::default(),
        }
    }

    /// Returns once every member has entered.
    #[inline]
    pub fn barrier(&self, group: u8, timeout: Timeout) -> Result<()> {
        let deadline = Deadline::new(timeout);
        let mut guard = self.groups.enter(group, CollKind::Barrier, &deadline)?;
        if guard.pending().is_none() {
            guard.begin(Call::new(Signature::new(Collective::Barrier, 0), CollOp::Barrier), &[])?;
            if guard.state().suits_tree(0) {
                guard.state().use_tree(None);
            }
        }
        guard.wait(&deadline)
    }

    /// Combines `count` elements of all members, position by position. The input is taken at the
    /// first call, and the output is written on success only.
    ///
    /// # Safety
    /// `send` must be readable and `receive` writable for `count` elements. They may overlap.
    #[inline]
    pub unsafe fn allreduce(
        &self,
        send: *const u8,
        receive: *mut u8,
        count: u32,
        operation: Operation,
        datatype: Datatype,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let (how, size) = (combine(operation, datatype), u64::from(count) * datatype.size() as u64);
        let call = Call::new(
            Signature::new(Collective::Allreduce, size).reducing(how),
            CollOp::Reduce(how),
        );
        // SAFETY: the caller vouches for both buffers.
        unsafe {
            self.standard_reduction(call, (send, receive), (count, size), None, group, timeout)
        }
    }

    /// As [`Self::allreduce`]. `callback` runs in the calling thread.
    ///
    /// # Safety
    /// As for [`Self::allreduce`].
    pub unsafe fn allreduce_user(
        &self,
        send: *const u8,
        receive: *mut u8,
        count: u32,
        element_size: u64,
        callback: &mut Callback<'_>,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let size = u64::from(count).saturating_mul(element_size);
        let signature =
            Signature::new(Collective::AllreduceUser, size).with_element_size(element_size);
        let call = Call::new(signature, CollOp::User);
        // SAFETY: the caller vouches for both buffers.
        unsafe {
            self.standard_reduction(
                call,
                (send, receive),
                (count, size),
                Some(callback),
                group,
                timeout,
            )
        }
    }

    /// # Safety
    /// `send` must be readable and `receive` writable for `size` bytes.
    #[inline(always)]
    unsafe fn standard_reduction(
        &self,
        mut call: Call,
        (send, receive): (*const u8, *mut u8),
        (count, size): (u32, u64),
        callback: Option<&mut Callback<'_>>,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let count_max = self.context.config.allreduce_elem_max;
        let size_max = self.context.config.reduction_bytes_max().min(isize::MAX as u64);
        if count > count_max || size > size_max {
            self.groups.check_committed(group)?;
            ensure!(
                count <= count_max,
                Count,
                "{count} elements exceed allreduce_elem_max ({count_max})"
            );
            ensure!(size <= size_max, Size, "{size} bytes exceed allreduce_buf_size ({size_max})");
        }
        let (size, deadline) = (size as usize, Deadline::new(timeout));
        let mut guard = self.groups.enter(group, CollKind::Reduce, &deadline)?;
        // On one node the contributions go straight from shared memory to the result.
        let direct = match call.op {
            CollOp::Reduce(how) if !guard.state().topology().spans_nodes() => Some(how),
            _ => None,
        };
        if direct.is_some() {
            call.op = CollOp::InPlace;
        }
        match guard.pending() {
            None => {
                // SAFETY: the caller vouches for `send`, and the slice ends before `receive` is written.
                guard.begin(call, unsafe { std::slice::from_raw_parts(send, size) })?;
                if direct.is_some() && guard.state().suits_tree(size) {
                    guard.state().use_tree(direct);
                }
            }
            Some(Call { signature, .. }) => ensure!(
                signature == call.signature,
                ActiveCollective,
                "the {signature} on group {group} has to finish first"
            ),
        }
        if let Some(how) = direct {
            guard.wait(&deadline)?;
            // SAFETY: the caller vouches for `receive`.
            return unsafe { guard.state().reduce_into(call.signature, how, receive, size) };
        }
        let result = guard.complete(callback, &deadline)?;
        ensure!(
            result.len() == size,
            General,
            "the members reduce {} bytes, not {size}",
            result.len()
        );
        // SAFETY: the caller vouches for `receive`, and the result is the library's own memory.
        unsafe { crate::memory::copy::copy(result.as_ptr(), receive, size) };
        Ok(())
    }

    /// # Safety
    /// The buffers must have the sizes that the pattern needs, and be left alone during every call.
    #[inline]
    unsafe fn large(
        &self,
        pattern: Pattern<'_>,
        (send, receive): (*const u8, *mut u8),
        size: u64,
        group: u8,
        deadline: &Deadline,
    ) -> Result<()> {
        let mut guard = self.groups.enter(group, CollKind::Large, deadline)?;
        // SAFETY: the caller vouches for the buffers.
        let request =
            unsafe { Request::new(pattern, (send, receive), size, guard.state().topology()) }?;
        large::run(&mut guard, &self.chunks, &request, deadline)
    }

    /// Copies `size` bytes from the buffer of `root` into those of the other members.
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
        // SAFETY: the caller vouches for the buffer.
        unsafe {
            self.large(
                Pattern::Broadcast { root },
                (buffer, buffer),
                size,
                group,
                &Deadline::new(timeout),
            )
        }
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
        // SAFETY: the caller vouches for the buffers.
        unsafe {
            self.large(Pattern::Allgather, (send, receive), size, group, &Deadline::new(timeout))
        }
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
        // SAFETY: the caller vouches for the buffers.
        unsafe {
            self.large(Pattern::Alltoall, (send, receive), size, group, &Deadline::new(timeout))
        }
    }

    /// As `allgather`, with a size for each member.
    ///
    /// # Safety
    /// As for [`Self::allgather`]. `sizes` must have one entry for each member.
    pub unsafe fn allgatherv(
        &self,
        send: *const u8,
        receive: *mut u8,
        sizes: *const u64,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the sizes and the buffers.
        unsafe {
            let pattern = Pattern::Allgatherv { sizes: self.per_member(sizes, group)? };
            self.large(pattern, (send, receive), 0, group, &Deadline::new(timeout))
        }
    }

    /// As `alltoall`, with a size for each member in each direction.
    ///
    /// # Safety
    /// As for [`Self::broadcast`]. Both arrays of sizes must have one entry for each member.
    pub unsafe fn alltoallv(
        &self,
        send: *const u8,
        send_sizes: *const u64,
        receive: *mut u8,
        receive_sizes: *const u64,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the sizes and the buffers.
        unsafe {
            let send_sizes = self.per_member(send_sizes, group)?;
            let receive_sizes = std::slice::from_raw_parts(receive_sizes, send_sizes.len());
            self.large(
                Pattern::Alltoallv { send_sizes, receive_sizes },
                (send, receive),
                0,
                group,
                &Deadline::new(timeout),
            )
        }
    }

    /// # Safety
    /// `sizes` must have one entry for each member, and last for `'a`.
    unsafe fn per_member<'a>(&self, sizes: *const u64, group: u8) -> Result<&'a [u64]> {
        let members = self.groups.committed_size(group)?;
        // SAFETY: the caller vouches for that many.
        Ok(unsafe { std::slice::from_raw_parts(sizes, members) })
    }

    /// Combines any number of elements, and gives every member the same bits.
    ///
    /// # Safety
    /// As for [`Self::broadcast`]. The buffers may be the same.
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
        let (pattern, size) =
            (Pattern::Allreduce(combine(operation, datatype)), bytes(count, datatype));
        // SAFETY: the caller vouches for the buffers.
        unsafe { self.large(pattern, (send, receive), size, group, &Deadline::new(timeout)) }
    }

    /// As `allreduce_unbounded`, but only `root` gets the result and needs a `receive`.
    ///
    /// # Safety
    /// As for [`Self::allreduce_unbounded`].
    pub unsafe fn reduce(
        &self,
        send: *const u8,
        receive: *mut u8,
        count: u64,
        operation: Operation,
        datatype: Datatype,
        root: Rank,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let pattern = Pattern::Reduce { how: combine(operation, datatype), root };
        // SAFETY: the caller vouches for the buffers.
        unsafe {
            self.large(
                pattern,
                (send, receive),
                bytes(count, datatype),
                group,
                &Deadline::new(timeout),
            )
        }
    }

    /// Gives each member the combination of the elements of all members up to itself, by rank.
    ///
    /// # Safety
    /// As for [`Self::allreduce_unbounded`].
    pub unsafe fn scan(
        &self,
        send: *const u8,
        receive: *mut u8,
        count: u64,
        operation: Operation,
        datatype: Datatype,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let (pattern, size) = (Pattern::Scan(combine(operation, datatype)), bytes(count, datatype));
        // SAFETY: the caller vouches for the buffers.
        unsafe { self.large(pattern, (send, receive), size, group, &Deadline::new(timeout)) }
    }

    /// Completes all of this rank's queues at their targets, then is a barrier.
    pub fn fence(&self, group: u8, timeout: Timeout) -> Result<()> {
        self.groups.check_committed(group)?;
        let (deadline, transport) = (Deadline::new(timeout), &self.context.transport);
        if let Some(fabric) = transport.network() {
            let mut mark = fabric.mark_writes();
            wait::until(
                &self.context,
                transport.event(WaitChannel::Progress),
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
        // SAFETY: a fence has no buffers.
        unsafe {
            self.large(
                Pattern::Fence,
                (std::ptr::null(), std::ptr::null_mut()),
                0,
                group,
                &deadline,
            )
        }
    }

    /// Gives a committed group of the members with the same colour. `None` stands for this node.
    pub fn split(&self, group: u8, colour: Option<i32>, timeout: Timeout) -> Result<u8> {
        let deadline = Deadline::new(timeout);
        let mut guard = self.groups.enter(group, CollKind::Large, &deadline)?;
        let parent = guard.topology().key;
        let unfinished = lock(&self.splits).remove(&parent);
        let (id, key) = match unfinished {
            Some(unfinished) => unfinished,
            None => {
                let rank = self.context.identity.rank;
                let node = 1 << 32 | u64::from(self.context.transport.map.host[usize::from(rank)]);
                let colour = colour.map_or(node, |colour| u64::from(colour as u32));
                let signature = Signature::new(Collective::Split, 0);
                large::check_resumes(&mut guard, signature)?;
                if guard.pending().is_none() {
                    // A rank with no free id is refused before it has taken part.
                    self.groups.delete(self.groups.create()?)?;
                    let record = [rank.to_bytes(), colour.to_bytes()].concat();
                    guard.begin(Call::new(signature, CollOp::Gather), &record)?;
                }
                let mut records = guard.complete(None, &deadline)?;
                let id = self.groups.create()?;
                while let Some((member, other)) =
                    Rank::take(&mut records).zip(u64::take(&mut records))
                {
                    if other == colour {
                        self.groups.add(id, member)?;
                    }
                }
                (id, mix(mix(parent, guard.state().round.number), colour))
            }
        };
        let outcome = self.groups.commit_under(id, Some(key), &deadline);
        match &outcome {
            Err(error) if error.is_timeout() => _ = lock(&self.splits).insert(parent, (id, key)),
            Err(_) => self.groups.delete(id)?,
            Ok(()) => {}
        }
        outcome.map(|()| id)
    }
}

fn bytes(count: u64, datatype: Datatype) -> u64 {
    count.saturating_mul(datatype.size() as u64)
}
