//! Handing a checked post to its transport.
//!
//! Segments may have changed since the checks, so every range is taken from a view afresh. One that
//! no longer fits fares like a late request to a deleted segment.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::{Post, Transfer};
use crate::runtime::requests::{REQUEST_BYTES_MAX, Request};
use crate::runtime::{Notification, Runtime};
use crate::sync::epoch::Pin;
use crate::transport::request::{Data, Direction, Failure, Span, Step};
use crate::transport::shm::foreign::{self, Copied};
use crate::transport::view::{Route, View};
use crate::{Rank, Result};

impl Runtime {
    /// Does a post to a rank of this node, at once.
    pub(super) fn deliver_near(
        &self,
        pin: &Pin,
        post: Post,
        member: usize,
        list: impl Iterator<Item = Transfer>,
    ) -> Result<Result<(), Failure>> {
        if self.node.members()[member].life.is_dead() {
            return Ok(Err(Failure::Dead(post.rank)));
        }
        for transfer in list {
            match self.copy_near(pin, post.direction, post.rank, &transfer)? {
                Err(Failure::Unserved(_)) if post.direction == Direction::Write => {}
                Err(failure) => return Ok(Err(failure)),
                Ok(()) => {}
            }
        }
        if let Some(Notification { segment, id, value }) = post.notification {
            let rank =
                if post.direction == Direction::Read { self.identity.rank } else { post.rank };
            let near = self.views.get(pin, segment, rank).and_then(View::near);
            if let Some(near) = near.filter(|near| near.state.is_live()) {
                near.cells.set(id, value);
            }
        }
        Ok(Ok(()))
    }

    #[inline]
    fn copy_near(
        &self,
        pin: &Pin,
        direction: Direction,
        rank: Rank,
        transfer: &Transfer,
    ) -> Result<Result<(), Failure>> {
        let local = self.views.own(pin, transfer.local_segment).and_then(View::near);
        let local = local.and_then(|near| near.bytes(transfer.local_offset, transfer.size));
        let view = self.views.get(pin, transfer.remote_segment, rank);
        let near = view.and_then(View::near).filter(|near| near.state.is_live());
        let (Some(local), Some(view), Some(near)) = (local, view, near) else {
            return Ok(Err(Failure::Unserved(rank)));
        };
        let Some(remote) = near.bytes(transfer.remote_offset, transfer.size) else {
            // SAFETY: `local` is a checked range of that size, which the pin keeps mapped.
            return unsafe {
                self.copy_foreign(
                    direction,
                    local.start(),
                    (rank, view),
                    transfer.remote_offset,
                    transfer.size,
                )
            };
        };
        local.transfer(direction, remote);
        let served = direction == Direction::Write || near.outlived_read();
        Ok(if served { Ok(()) } else { Err(Failure::Unserved(rank)) })
    }

    /// Copies to or from a segment in the private memory of a rank of this node.
    ///
    /// # Safety
    /// `local` must be mapped for `size` bytes, writably for a read.
    #[cold]
    unsafe fn copy_foreign(
        &self,
        direction: Direction,
        local: *mut u8,
        (rank, view): (Rank, &View),
        offset: u64,
        size: u64,
    ) -> Result<Result<(), Failure>> {
        let segment = &view.descriptor;
        let fits = offset.checked_add(size).is_some_and(|end| end <= segment.size);
        let (Route::Mapped(home, _), Data::User { address }, Some(member), true) =
            (&view.route, segment.data, self.map.member(rank), fits)
        else {
            return Ok(Err(Failure::Unserved(rank)));
        };
        if self.views.kernel_copies.load(Relaxed) {
            let ends = (local, address + offset);
            // SAFETY: the caller vouches for `local`, and the remote range fits the segment.
            match unsafe { foreign::copy(&self.node, (member, home), direction, ends, size) } {
                Copied::All => return Ok(Ok(())),
                Copied::TooLate => return Ok(Err(Failure::Unserved(rank))),
                Copied::Forbidden => self.views.kernel_copies.store(false, Relaxed),
                Copied::Failed => {}
            }
        }
        for done in (0..size).step_by(REQUEST_BYTES_MAX as usize) {
            let length = REQUEST_BYTES_MAX.min(size - done);
            let part = local.wrapping_add(done as usize);
            // SAFETY: the caller vouches for `local`, and the letter only copies the bytes.
            let source = || unsafe { std::slice::from_raw_parts(part, length as usize) };
            let (request, bytes) = match direction {
                Direction::Write => (Request::Store, source()),
                Direction::Read => (Request::Load { length }, &[][..]),
            };
            match self.request((rank, segment), offset + done, request, bytes)? {
                // SAFETY: as above, and no more than `length` bytes are copied.
                Ok(reply) if direction == Direction::Read => unsafe {
                    part.copy_from_nonoverlapping(reply.as_ptr(), reply.len().min(length as usize));
                },
                Ok(_) => {}
                Err(failure) => return Ok(Err(failure)),
            }
        }
        Ok(Ok(()))
    }

    /// Starts a post to a rank of another node. It is never inlined, since the steps of a list
    /// take a large stack frame.
    #[inline(never)]
    pub(super) fn deliver_far<const STEPS: usize>(
        &self,
        pin: &Pin,
        post: Post,
        list: impl Iterator<Item = Transfer>,
    ) {
        let span = |transfer: Transfer| {
            let Transfer { local_offset, remote_offset, size, .. } = transfer;
            let local = self.views.own(pin, transfer.local_segment)?.region()?;
            let remote = &self.views.get(pin, transfer.remote_segment, post.rank)?.descriptor;
            let fits = local_offset.checked_add(size)? <= local.size()
                && remote_offset.checked_add(size)? <= remote.size;
            fits.then_some(Span { local, local_offset, remote: remote.key, remote_offset, size })
        };
        let notify = |Notification { segment, id, value }| {
            Some(match post.direction {
                Direction::Write => {
                    let remote = self.views.get(pin, segment, post.rank)?.descriptor.key;
                    Step::Notify { remote, id, value }
                }
                Direction::Read => {
                    Step::NotifyHere { local: self.views.own(pin, segment)?.region()?, id }
                }
            })
        };
        let step = |span| match post.direction {
            Direction::Write => Step::Write(span),
            Direction::Read => Step::Read(span),
        };
        let mut steps = ArrayVec::<_, STEPS>::new();
        steps.extend(list.filter_map(span).map(step));
        steps.extend(post.notification.and_then(notify));
        self.fabric().post(post.queue.into(), post.rank, &steps);
    }
}
