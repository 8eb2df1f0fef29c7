//! Handing a checked post to its transport.
//!
//! Segments may have changed since the checks, so every range is taken from a view afresh. One that
//! no longer fits fares like a late request to a deleted segment.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::operation::{Mode, Notification, Post, Transfer};
use super::queue::Queues;
use crate::memory::copy::copy;
use crate::memory::reduce_op::Combine;
use crate::memory::snapshot::with_snapshot;
use crate::runtime::am::message::Request;
use crate::runtime::am::rpc::{REQUEST_BYTES_MAX, Rpc};
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::sync::epoch::Guard;
use crate::transport::ofi::Ticket;
use crate::transport::remote_segment::{Bytes, RemoteSegment, Route};
use crate::transport::request::{DataLocation, Descriptor, Direction, Failure, RmaOp, RmaRange};
use crate::transport::shm::accumulate_locks::IfLocked;
use crate::transport::shm::cma::{self, Copied};
use crate::{Rank, Result};

/// Hands checked posts to their transport.
pub struct Delivery {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    queues: Arc<Queues>,
    rpc: Arc<Rpc>,
    /// Cleared when the system refuses `process_vm_writev`. It orders nothing.
    use_cma: AtomicBool,
}

impl Delivery {
    pub fn new(
        context: &Arc<Context>,
        table: &Arc<SegmentTable>,
        queues: &Arc<Queues>,
        rpc: &Arc<Rpc>,
        use_cma: bool,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            table: Arc::clone(table),
            queues: Arc::clone(queues),
            rpc: Arc::clone(rpc),
            use_cma: AtomicBool::new(use_cma),
        }
    }

    /// Copies between any memory and a segment of this node, at once and with no queue. A write
    /// with `how` accumulates. False, with nothing done, if the rank is on another node.
    ///
    /// # Safety
    /// `local` must be mapped for `size` bytes, writably for a read.
    #[inline]
    pub unsafe fn move_direct(
        &self,
        (direction, how): (Direction, Option<Combine>),
        (local, size): (*mut u8, u64),
        (segment, rank): (u8, Rank),
        offset: u64,
    ) -> Result<bool> {
        self.context.check_rank(rank)?;
        let Some(member) = self.context.transport.map.local_rank(rank) else { return Ok(false) };
        if self.context.transport.node.ranks()[member].liveness.is_dead() {
            return Err(Failure::Dead(rank).into());
        }
        let guard = Guard::new();
        let view = self.table.check_remote(&guard, (segment, rank), offset, size)?;
        let target = (rank, view.ok_or(Failure::Unserved(rank))?);
        // SAFETY: the caller vouches for `local`.
        unsafe { self.move_mapped((direction, how), local, (target, member), offset, size) }??;
        Ok(true)
    }

    /// Does a post to a rank of this node, at once.
    pub fn deliver_near(
        &self,
        guard: &Guard,
        post: Post,
        member: usize,
        list: impl Iterator<Item = Transfer>,
    ) -> Result<Result<(), Failure>> {
        if self.context.transport.node.ranks()[member].liveness.is_dead() {
            return Ok(Err(Failure::Dead(post.rank)));
        }
        for transfer in list {
            match self.move_near(guard, post, member, &transfer)? {
                Err(Failure::Unserved(_)) if post.direction == Direction::Write => {}
                Err(failure) => return Ok(Err(failure)),
                Ok(()) => {}
            }
        }
        if let Some(Notification { segment, id, value }) = post.notification {
            let rank = if post.direction == Direction::Read {
                self.context.identity.rank
            } else {
                post.rank
            };
            let near = self.table.get(guard, segment, rank).and_then(RemoteSegment::mapped);
            if let Some(near) = near.filter(|near| near.state.is_live()) {
                near.cells.set(id, value);
            }
        }
        Ok(Ok(()))
    }

    #[inline]
    fn move_near(
        &self,
        guard: &Guard,
        post: Post,
        member: usize,
        transfer: &Transfer,
    ) -> Result<Result<(), Failure>> {
        let Transfer { local_offset, remote_offset: offset, size, .. } = *transfer;
        let local = self.table.own(guard, transfer.local_segment).and_then(RemoteSegment::mapped);
        let local = local.and_then(|near| near.bytes(local_offset, size));
        let Some((local, view)) =
            local.zip(self.table.get(guard, transfer.remote_segment, post.rank))
        else {
            return Ok(Err(Failure::Unserved(post.rank)));
        };
        let (local, target) = (local.start(), (post.rank, view));
        let how = if let Mode::Accumulate(how) = post.mode { Some(how) } else { None };
        // SAFETY: `local` is a checked range of that size, which the guard keeps mapped.
        unsafe { self.move_mapped((post.direction, how), local, (target, member), offset, size) }
    }

    /// Accumulates with `how`, or else copies.
    ///
    /// # Safety
    /// As for `copy_mapped`.
    #[inline]
    unsafe fn move_mapped(
        &self,
        (direction, how): (Direction, Option<Combine>),
        local: *mut u8,
        (target, member): ((Rank, &RemoteSegment), usize),
        offset: u64,
        size: u64,
    ) -> Result<Result<(), Failure>> {
        // SAFETY: the caller vouches for `local`.
        unsafe {
            match how {
                Some(how) => self.accumulate_mapped(how, local, (target, member), offset, size),
                None => self.copy_mapped(direction, local, target, offset, size),
            }
        }
    }

    /// Copies to or from a segment of this node.
    ///
    /// # Safety
    /// `local` must be mapped for `size` bytes, writably for a read.
    #[inline]
    pub unsafe fn copy_mapped(
        &self,
        direction: Direction,
        local: *mut u8,
        (rank, view): (Rank, &RemoteSegment),
        offset: u64,
        size: u64,
    ) -> Result<Result<(), Failure>> {
        let Some(near) = view.mapped().filter(|near| near.state.is_live()) else {
            return Ok(Err(Failure::Unserved(rank)));
        };
        let Some(remote) = near.bytes(offset, size).map(Bytes::start) else {
            // SAFETY: the caller vouches for `local`.
            return unsafe { self.copy_foreign(direction, local, (rank, view), offset, size) };
        };
        let (from, to) = direction.source_and_target(local, remote);
        // SAFETY: the caller vouches for `local`, and the view for `remote`.
        unsafe { copy(from, to, size as usize) };
        let served = direction == Direction::Write || near.outlived_read();
        Ok(if served { Ok(()) } else { Err(Failure::Unserved(rank)) })
    }

    /// # Safety
    /// `local` must be mapped for `size` bytes.
    #[inline]
    unsafe fn accumulate_mapped(
        &self,
        how: Combine,
        local: *mut u8,
        ((rank, view), member): ((Rank, &RemoteSegment), usize),
        offset: u64,
        size: u64,
    ) -> Result<Result<(), Failure>> {
        let segment = &view.descriptor;
        if segment.location == DataLocation::User {
            let request = Request::Accumulate { how: how.encode() };
            // SAFETY: the caller vouches for `local`.
            return unsafe {
                self.copy_by_owner(Some(request), local, (rank, segment), offset, size)
            };
        }
        let near = view.mapped().filter(|near| near.state.is_live());
        let Some(remote) = near.and_then(|near| near.bytes(offset, size)) else {
            return Ok(Err(Failure::Unserved(rank)));
        };
        let (accumulate_locks, target) = (
            &self.context.transport.node.ranks()[member].accumulate_locks,
            (remote.start(), segment.address + offset),
        );
        // SAFETY: the caller vouches for `local`, and the view for `remote`.
        unsafe {
            accumulate_locks.accumulate(
                &self.context.transport.node,
                how,
                target,
                (local, size as usize),
                IfLocked::Wait,
            )
        };
        Ok(Ok(()))
    }

    /// Copies to or from a segment in the private memory of a rank of this node.
    ///
    /// # Safety
    /// As for `copy_mapped`.
    #[cold]
    unsafe fn copy_foreign(
        &self,
        direction: Direction,
        local: *mut u8,
        (rank, view): (Rank, &RemoteSegment),
        offset: u64,
        size: u64,
    ) -> Result<Result<(), Failure>> {
        let segment = &view.descriptor;
        let fits = offset.checked_add(size).is_some_and(|end| end <= segment.size);
        let (Route::Mapped(home, _), Some(member), true) =
            (&view.route, self.context.transport.map.local_rank(rank), fits)
        else {
            return Ok(Err(Failure::Unserved(rank)));
        };
        if self.use_cma.load(Relaxed) {
            let ends = (local, segment.address + offset);
            // SAFETY: the caller vouches for `local`, and the remote range fits the segment.
            match unsafe {
                cma::copy(&self.context.transport.node, (member, home), direction, ends, size)
            } {
                Copied::All => return Ok(Ok(())),
                Copied::TooLate => return Ok(Err(Failure::Unserved(rank))),
                Copied::Forbidden => self.use_cma.store(false, Relaxed),
                Copied::Failed => {}
            }
        }
        let request = (direction == Direction::Write).then_some(Request::Store);
        // SAFETY: the caller vouches for `local`.
        unsafe { self.copy_by_owner(request, local, (rank, segment), offset, size) }
    }

    /// Sends the bytes at `local` with `request`, or with none loads them, piece by piece.
    ///
    /// # Safety
    /// `local` must be mapped for `size` bytes, writably for a load.
    #[cold]
    unsafe fn copy_by_owner(
        &self,
        request: Option<Request>,
        local: *mut u8,
        (rank, segment): (Rank, &Descriptor),
        offset: u64,
        size: u64,
    ) -> Result<Result<(), Failure>> {
        for done in (0..size).step_by(REQUEST_BYTES_MAX as usize) {
            let length = REQUEST_BYTES_MAX.min(size - done);
            let part = local.wrapping_add(done as usize);
            let sent = if request.is_some() { length as usize } else { 0 };
            let asked = request.unwrap_or(Request::Load { length });
            let ask = |bytes: &[u8]| self.rpc.call((rank, segment), offset + done, asked, bytes);
            // SAFETY: the caller vouches for `local`.
            match unsafe { with_snapshot(part, sent, ask) }? {
                // SAFETY: as above, and no more than `length` bytes are copied.
                Ok(reply) if request.is_none() => unsafe {
                    part.copy_from_nonoverlapping(reply.as_ptr(), reply.len().min(length as usize));
                },
                Ok(_) => {}
                Err(failure) => return Ok(Err(failure)),
            }
        }
        Ok(Ok(()))
    }

    /// A valid plain transfer with another node, with one poll at each view. `None` for all else.
    #[inline(always)]
    pub fn try_post_inter_node_fast(
        &self,
        guard: &Guard,
        post: Post,
        transfer: &Transfer,
    ) -> Option<()> {
        let is_plain = matches!(post.mode, Mode::Plain)
            && self.context.transport.map.local_rank(post.rank).is_none();
        (is_plain && (1..=self.context.config.transfer_size_max).contains(&transfer.size))
            .then_some(())?;
        let (span, remote) = self.far_span(guard, post.rank, transfer)?;
        let queue = self.queues.get(post.queue)?;
        let start = |steps: &[RmaOp<'_>]| {
            queue.reserve(1).then(|| {
                queue.use_network();
                self.context.transport.fabric().post(post.queue.into(), post.rank, steps);
            })
        };
        match (post.direction, post.notification) {
            (Direction::Write, None) => start(&[RmaOp::Write(span)]),
            (Direction::Read, None) => start(&[RmaOp::Read(span)]),
            (Direction::Write, Some(Notification { id, value, .. }))
                if id < remote.notifications && value != 0 =>
            {
                start(&[RmaOp::Write(span), RmaOp::Notify { remote: remote.key, id, value }])
            }
            _ => None,
        }
    }

    /// Both ends of a transfer and the remote segment, if they fit.
    #[inline(always)]
    fn far_span<'a>(
        &'a self,
        guard: &'a Guard,
        rank: Rank,
        transfer: &Transfer,
    ) -> Option<(RmaRange<'a>, &'a Descriptor)> {
        let Transfer { local_offset, remote_offset, size, .. } = *transfer;
        let local = self.table.own(guard, transfer.local_segment)?.local()?;
        let remote = &self.table.get(guard, transfer.remote_segment, rank)?.descriptor;
        let fits = local_offset.checked_add(size)? <= local.size()
            && remote_offset.checked_add(size)? <= remote.size;
        fits.then_some((
            RmaRange { local, local_offset, remote: remote.key, remote_offset, size },
            remote,
        ))
    }

    /// Starts a post to a rank of another node. It is never inlined, since the steps of a list
    /// take a large stack frame.
    #[inline(never)]
    pub fn deliver_far<const STEPS: usize>(
        &self,
        guard: &Guard,
        post: Post,
        list: impl Iterator<Item = Transfer>,
    ) -> Ticket {
        let span = |transfer| Some(self.far_span(guard, post.rank, &transfer)?.0);
        let notify = |Notification { segment, id, value }| {
            Some(match post.direction {
                Direction::Write => {
                    let remote = self.table.get(guard, segment, post.rank)?.descriptor.key;
                    RmaOp::Notify { remote, id, value }
                }
                Direction::Read => {
                    RmaOp::NotifyLocal { local: self.table.own(guard, segment)?.local()?, id }
                }
            })
        };
        let step = |span| match (post.mode, post.direction) {
            (Mode::Accumulate(how), _) => RmaOp::Accumulate(span, how.encode()),
            (_, Direction::Write) => RmaOp::Write(span),
            (_, Direction::Read) => RmaOp::Read(span),
        };
        let mut steps = ArrayVec::<_, STEPS>::new();
        steps.extend(list.filter_map(span).map(step));
        steps.extend(post.notification.and_then(notify));
        self.context.transport.fabric().post(post.queue.into(), post.rank, &steps)
    }
}
