//! Copies within a node that take no queue and are over when their call returns.

use std::sync::Arc;

use crate::memory::reduce_op::Combine;
use crate::memory::snapshot::with_snapshot;
use crate::runtime::am::message::Request;
use crate::runtime::am::rpc::{REQUEST_BYTES_MAX, Rpc};
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::sync::epoch::Guard;
use crate::transport::operation::Action;
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::{Descriptor, Direction, Failure};
use crate::transport::shm::accumulate_locks::IfLocked;
use crate::transport::shm::cma::Piece;
use crate::transport::shm::direct::Direct;
use crate::{Rank, Result};

/// Serves the blocking calls: a window's put and get, and the receive of a large tagged message.
pub struct Delivery {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    rpc: Arc<Rpc>,
}

impl Delivery {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>, rpc: &Arc<Rpc>) -> Self {
        Self { context: Arc::clone(context), table: Arc::clone(table), rpc: Arc::clone(rpc) }
    }

    /// Copies between any memory and a segment of this node. A write with `how` accumulates. False,
    /// with nothing done, if the rank is on another node.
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
        let Some(target) = self.context.transport.intra_node(rank) else { return Ok(false) };
        if target.is_dead() {
            return Err(Failure::Dead(rank).into());
        }
        let guard = Guard::new();
        let remote = self.table.check_remote(&guard, (segment, rank), offset, size)?;
        let (remote, piece) =
            (remote.ok_or(Failure::Unserved(rank))?, Piece { local, offset, length: size });
        // SAFETY: the caller vouches for `local`.
        unsafe {
            self.transfer(how.map_or(direction.into(), Action::Accumulate), (rank, remote), piece)
        }??;
        Ok(true)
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
        remote: (Rank, &RemoteSegment),
        offset: u64,
        size: u64,
    ) -> Result<Result<(), Failure>> {
        // SAFETY: the caller vouches for `local`.
        unsafe { self.transfer(direction.into(), remote, Piece { local, offset, length: size }) }
    }

    /// # Safety
    /// The piece must be mapped here, writably for a read.
    #[inline]
    unsafe fn transfer(
        &self,
        action: Action,
        (rank, remote): (Rank, &RemoteSegment),
        piece: Piece,
    ) -> Result<Result<(), Failure>> {
        let target = self.context.transport.intra_node(rank).expect("a rank of this node");
        // SAFETY: the caller vouches for the piece.
        match unsafe { target.transfer(action, remote, piece, IfLocked::Wait) } {
            Direct::Done => Ok(Ok(())),
            // SAFETY: as above.
            Direct::NeedsOwner => unsafe {
                self.ask_owner(action, (rank, &remote.descriptor), piece)
            },
            Direct::TooLate | Direct::Locked { .. } => Ok(Err(Failure::Unserved(rank))),
        }
    }

    /// Has the segment's owner do it, one active message at a time.
    ///
    /// # Safety
    /// The piece must be mapped here, writably for a read.
    #[cold]
    unsafe fn ask_owner(
        &self,
        action: Action,
        segment: (Rank, &Descriptor),
        piece: Piece,
    ) -> Result<Result<(), Failure>> {
        for done in (0..piece.length).step_by(REQUEST_BYTES_MAX as usize) {
            let length = REQUEST_BYTES_MAX.min(piece.length - done);
            let part = piece.local.wrapping_add(done as usize);
            let (request, sent) = match action {
                Action::Write => (Request::Store, length),
                Action::Read => (Request::Load { length }, 0),
                Action::Accumulate(how) => (Request::Accumulate { how: how.encode() }, length),
            };
            let ask = |bytes: &[u8]| self.rpc.call(segment, piece.offset + done, request, bytes);
            // SAFETY: the caller vouches for the piece.
            match unsafe { with_snapshot(part, sent as usize, ask) }? {
                // SAFETY: as above, and no more than `length` bytes are copied.
                Ok(reply) if sent == 0 => unsafe {
                    part.copy_from_nonoverlapping(reply.as_ptr(), reply.len().min(length as usize));
                },
                Ok(_) => {}
                Err(failure) => return Ok(Err(failure)),
            }
        }
        Ok(Ok(()))
    }
}
