//! Operations that the poster carries out by itself, with no help from their target.

use std::iter;
use std::sync::Arc;

use super::accumulate_locks::IfLocked;
use super::cma::{Cma, Copied, Piece};
use super::node::Node;
use crate::Rank;
use crate::memory::copy::copy;
use crate::memory::strided::Shape;
use crate::transport::operation::{Action, Operation};
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::{Direction, Failure, Update};

/// How far a direct operation got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direct {
    Done,
    /// A segment has been deleted.
    TooLate,
    /// Another rank holds an accumulate lock. That many bytes at the end are left.
    Locked {
        left: u64,
    },
    /// It is on user memory, and only the owner can do it.
    NeedsOwner,
}

/// A rank of this node as the target of operations.
#[derive(Clone)]
pub struct Target {
    pub node: Arc<Node>,
    pub cma: Arc<Cma>,
    pub rank: Rank,
    pub local_rank: usize,
}

impl Target {
    /// Whether the segment's bytes are mapped in this process.
    #[inline]
    pub fn is_mapped(&self, segment: &RemoteSegment) -> bool {
        !segment.is_user_memory() || self.local_rank == self.node.me
    }

    #[inline]
    pub fn is_dead(&self) -> bool {
        self.node.ranks()[self.local_rank].liveness.is_dead()
    }

    /// The outcome of an operation that came after a delete or a term: a write is dropped.
    pub fn too_late(&self, is_read: bool) -> Result<(), Failure> {
        if is_read { Err(Failure::Unserved(self.rank)) } else { Ok(()) }
    }

    /// Moves an operation's bytes and sets its notification. It waits for no other rank, and gives
    /// false if some of the work is left in `operation`.
    #[inline]
    pub fn run(&self, operation: &mut Operation<'_>) -> Result<bool, Failure> {
        let Operation { action, remote, remote_offset: offset, size, .. } = *operation;
        // SAFETY: `with_local` gives the address of that many bytes of live memory.
        let transfer = |local| unsafe {
            self.transfer(action, remote, Piece { local, offset, length: size }, IfLocked::Stop)
        };
        match if size == 0 { Some(Direct::Done) } else { operation.with_local(size, transfer) } {
            Some(Direct::Done) => {}
            Some(Direct::TooLate) => return self.too_late(operation.is_read()).map(|()| true),
            Some(Direct::Locked { left }) => {
                operation.skip(size - left);
                return Ok(false);
            }
            Some(Direct::NeedsOwner) => return Ok(false),
            None => return Err(Failure::Unserved(self.rank)),
        }
        let mapped = remote.mapped_or_empty();
        match (operation.notification, operation.local) {
            (Some((id, value)), Some(local)) if operation.is_read() => _ = local.notify(id, value),
            (Some((id, value)), _) if mapped.state.is_live() => {
                _ = mapped.notifications.set(id, value)
            }
            _ => {}
        }
        Ok(true)
    }

    /// Copies all blocks of a shape, of which `first` describes the first. False unless both sides
    /// are mapped here and stay served: the caller then goes block by block, which tells why.
    pub fn copy_blocks(&self, first: &Operation<'_>, shape: &Shape) -> bool {
        let (mapped, extents) = (first.remote.mapped_or_empty(), shape.extents());
        let copy_rows = |local: *mut u8, remote: *mut u8| {
            for (here, there) in shape.rows((0, 0)) {
                let local = (local.wrapping_add(here.offset as usize), here.stride);
                let remote = (remote.wrapping_add(there.offset as usize), there.stride);
                let (from, to) = if first.is_read() { (remote, local) } else { (local, remote) };
                // SAFETY: every row lies within the extents, which were checked against both mappings.
                unsafe { here.copy((from.0, from.1), to) };
            }
        };
        let with_remote = |local| match first.remote.local() {
            Some(own) => {
                own.access(first.remote_offset, extents.1 as usize, |it| copy_rows(local, it))
            }
            None => {
                mapped.bytes(first.remote_offset, extents.1).map(|it| copy_rows(local, it.start()))
            }
        };
        mapped.is_served()
            && first.with_local(extents.0, with_remote).flatten().is_some()
            && (!first.is_read() || mapped.outlived_read())
    }

    /// Copies or accumulates between any memory of this process and one of the target's segments.
    ///
    /// # Safety
    /// The piece must be mapped here, writably for a read.
    #[inline]
    pub unsafe fn transfer(
        &self,
        action: Action,
        segment: &RemoteSegment,
        piece: Piece,
        if_locked: IfLocked,
    ) -> Direct {
        let (mapped, length) = (segment.mapped_or_empty(), piece.length as usize);
        let end = piece.offset.saturating_add(piece.length);
        if !mapped.state.is_live() || end > segment.descriptor.size {
            return Direct::TooLate;
        }
        let direction = if let Action::Read = action { Direction::Read } else { Direction::Write };
        let on_mapping = |remote: *mut u8| {
            if let Action::Accumulate(how) = action {
                let locks = match segment.local() {
                    Some(own) => own.accumulate_locks(),
                    None => &self.node.ranks()[self.local_rank].accumulate_locks,
                };
                let target = (remote, segment.descriptor.address + piece.offset);
                // SAFETY: the caller vouches for the piece, and the remote range fits its mapping.
                let left = unsafe {
                    locks.accumulate(&*self.node, how, target, (piece.local, length), if_locked)
                };
                return if left == 0 { Direct::Done } else { Direct::Locked { left: left as u64 } };
            }
            let (from, to) = direction.source_and_target(piece.local, remote);
            // SAFETY: as above.
            unsafe { copy(from, to, length) };
            let is_served = direction == Direction::Write || mapped.outlived_read();
            if is_served { Direct::Done } else { Direct::TooLate }
        };
        if let Some(own) = segment.local() {
            return own.access(piece.offset, length, on_mapping).unwrap_or(Direct::TooLate);
        }
        if let Some(remote) = mapped.bytes(piece.offset, piece.length) {
            return on_mapping(remote.start());
        }
        if let Action::Accumulate(_) = action {
            return Direct::NeedsOwner;
        }
        let owner = (self.local_rank, segment);
        // SAFETY: the caller vouches for the piece, and it fits the segment.
        match unsafe { self.cma.copy(&self.node, owner, direction, iter::once(piece)) } {
            Copied::All => Direct::Done,
            Copied::TooLate => Direct::TooLate,
            Copied::NeedsOwner => Direct::NeedsOwner,
        }
    }

    /// Runs an atomic and gives the old value. `None` if only the owner can run it.
    pub fn update(
        &self,
        segment: &RemoteSegment,
        offset: u64,
        update: Update,
    ) -> Option<Result<u64, Failure>> {
        let unserved = Failure::Unserved(self.rank);
        if let Some(own) = segment.local() {
            return Some(own.update(offset, update).ok_or(unserved));
        }
        let mapped = segment.mapped_or_empty();
        if self.is_dead() {
            return Some(Err(Failure::Dead(self.rank)));
        }
        if !mapped.state.is_live() {
            return Some(Err(unserved));
        }
        let word = mapped.word(offset)?;
        let old = update.apply(word);
        Some(if segment.outlived_update(word, update, old) { Ok(old) } else { Err(unserved) })
    }
}
