//! The common case of the hottest calls: a valid request to mapped memory of a live rank.
//!
//! These make no system call, take no shared lock and allocate nothing. When one gives false or
//! `None`, the caller goes on to the [`Runtime`] method of the same name, which handles the rest.

mod lists;
mod queued;
mod tagged;

pub use lists::list;
pub use queued::write_queued;
pub use tagged::{receive, send};

use super::current::CURRENT;
use super::parts::Runtime;
use super::rma::operation::{Notification, Transfer};
use super::rma::shaped::Remote;
use super::wait::SpinBudget;
use crate::memory::copy::copy;
use crate::memory::reduce_op::Combine;
use crate::sync::epoch::FastGuard;
use crate::transport::remote_segment::{Bytes, MappedSegment};
use crate::transport::request::{Direction, Update};
use crate::{Rank, Timeout};

/// The runtime, and the guard that keeps it and its mappings.
#[derive(Clone, Copy)]
struct FastPath<'a> {
    runtime: &'a Runtime,
    guard: &'a FastGuard,
}

#[inline(always)]
fn attempt<T>(call: impl FnOnce(FastPath<'_>) -> Option<T>) -> Option<T> {
    // SAFETY: the library does not call these, and runs no code of the program under a guard.
    let guard = unsafe { FastGuard::new() }?;
    call(FastPath { runtime: CURRENT.get(&guard)?, guard: &guard })
}

impl<'a> FastPath<'a> {
    #[inline(always)]
    fn own(self, segment: u8) -> Option<&'a MappedSegment<'a>> {
        Some(self.runtime.table.own(self.guard, segment)?.mapped_or_empty())
    }

    #[inline(always)]
    fn target(self, segment: u8, rank: Rank) -> Option<&'a MappedSegment<'a>> {
        Some(self.runtime.table.get(self.guard, segment, rank)?.mapped_or_empty())
            .filter(|mapped| mapped.is_served())
    }

    /// The local and remote bytes of a transfer that is not empty.
    #[inline(always)]
    fn bytes(
        self,
        own: &'a MappedSegment<'a>,
        target: &'a MappedSegment<'a>,
        transfer: &Transfer,
    ) -> Option<(Bytes<'a>, Bytes<'a>)> {
        let limit = self.runtime.fast_size_max;
        let size = Some(transfer.size).filter(|size| size.wrapping_sub(1) < limit)?;
        Some((own.bytes(transfer.local_offset, size)?, target.bytes(transfer.remote_offset, size)?))
    }

    /// The remote side of a put or a get that is not empty. No target can help with its copy, so
    /// it may have any size.
    #[inline(always)]
    fn remote_bytes(self, at: Remote, size: u64) -> Option<(&'a MappedSegment<'a>, Bytes<'a>)> {
        let (target, limit) =
            (self.target(at.segment, at.rank)?, self.runtime.config().transfer_size_max);
        Some((target, target.bytes(at.offset, size).filter(|_| size.wrapping_sub(1) < limit)?))
    }

    #[inline(always)]
    fn ends(
        self,
        rank: Rank,
        transfer: &Transfer,
    ) -> Option<(&'a MappedSegment<'a>, &'a MappedSegment<'a>)> {
        Some((self.own(transfer.local_segment)?, self.target(transfer.remote_segment, rank)?))
    }

    #[inline(always)]
    fn reserve(self, queue: u8, slots: u32) -> Option<()> {
        self.runtime.queues.get(queue)?.try_reserve_fast(self.guard, slots).then_some(())
    }

    /// After a read: `None`, with its slots given back, if the segment was deleted meanwhile. The
    /// general path then makes it fail.
    #[inline(always)]
    fn confirm_read(self, target: &MappedSegment<'_>, queue: u8, slots: u32) -> Option<()> {
        let queue = self.runtime.queues.get(queue)?;
        if target.outlived_read() {
            queue.count_reads(slots);
            return Some(());
        }
        queue.try_unreserve_fast(self.guard, slots);
        None
    }

    #[inline(always)]
    fn update(self, (segment, offset, rank): (u8, u64, Rank), update: Update) -> Option<u64> {
        let found = self.runtime.table.get(self.guard, segment, rank)?;
        let target = found.mapped_or_empty();
        let word =
            target.word(offset).filter(|_| target.is_served() && offset.is_multiple_of(8))?;
        let old = update.apply(word);
        // If the segment went first, the general path reports that.
        found.outlived_update(word, update, old).then_some(old)
    }
}

#[inline(always)]
fn accepts(target: &MappedSegment<'_>, id: u32, value: u32) -> Option<()> {
    (value != 0 && (id as usize) < target.notifications.len()).then_some(())
}

#[inline(always)]
pub fn write(rank: Rank, transfer: &Transfer, queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (own, target) = fast.ends(rank, transfer)?;
            let (local, remote) = fast.bytes(own, target, transfer)?;
            fast.reserve(queue, 1)?;
            local.transfer(Direction::Write, remote);
            Some(())
        },
    )
    .is_some()
}

#[inline(always)]
pub fn read(rank: Rank, transfer: &Transfer, queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (own, target) = fast.ends(rank, transfer)?;
            let (local, remote) = fast.bytes(own, target, transfer)?;
            fast.reserve(queue, 1)?;
            local.transfer(Direction::Read, remote);
            fast.confirm_read(target, queue, 1)
        },
    )
    .is_some()
}

#[inline(always)]
pub fn write_notify(rank: Rank, transfer: &Transfer, id: u32, value: u32, queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (own, target) = fast.ends(rank, transfer)?;
            let (local, remote) = fast.bytes(own, target, transfer)?;
            accepts(target, id, value)?;
            fast.reserve(queue, 1)?;
            local.transfer(Direction::Write, remote);
            target.notifications.set(id, value);
            Some(())
        },
    )
    .is_some()
}

#[inline(always)]
pub fn read_notify(rank: Rank, transfer: &Transfer, id: u32, queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (own, target) = fast.ends(rank, transfer)?;
            let (local, remote) = fast.bytes(own, target, transfer)?;
            accepts(own, id, 1)?;
            fast.reserve(queue, 1)?;
            local.transfer(Direction::Read, remote);
            fast.confirm_read(target, queue, 1)?;
            own.notifications.set(id, 1);
            Some(())
        },
    )
    .is_some()
}

/// # Safety
/// `source` is null, or has `size` readable bytes.
#[inline(always)]
pub unsafe fn put(
    (source, size): (*const u8, u64),
    to: Remote,
    (id, value): (u32, u32),
    queue: u8,
) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (target, remote) = fast.remote_bytes(to, size).filter(|_| !source.is_null())?;
            if value != 0 {
                accepts(target, id, value)?;
            }
            fast.reserve(queue, 1)?;
            // SAFETY: the caller vouches for the source, and the target's range has been checked.
            unsafe { copy(source, remote.start(), size as usize) };
            if value != 0 {
                target.notifications.set(id, value);
            }
            Some(())
        },
    )
    .is_some()
}

/// # Safety
/// `destination` is null, or has `size` writable bytes.
#[inline(always)]
pub unsafe fn get((destination, size): (*mut u8, u64), from: Remote, queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (target, remote) =
                fast.remote_bytes(from, size).filter(|_| !destination.is_null())?;
            fast.reserve(queue, 1)?;
            // SAFETY: the source's range has been checked, and the caller vouches for the other.
            unsafe { copy(remote.start(), destination, size as usize) };
            fast.confirm_read(target, queue, 1)
        },
    )
    .is_some()
}

#[inline(always)]
pub fn notify(rank: Rank, notification: Notification, queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let target = fast.target(notification.segment, rank)?;
            accepts(target, notification.id, notification.value)?;
            fast.reserve(queue, 1)?;
            target.notifications.set(notification.id, notification.value);
            Some(())
        },
    )
    .is_some()
}

#[inline(always)]
pub fn accumulate(rank: Rank, transfer: &Transfer, how: Combine, queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (FastPath { runtime, guard }, Transfer { remote_offset, size, .. }) =
                (fast, *transfer);
            let found = runtime.table.get(guard, transfer.remote_segment, rank)?;
            let (own, target) = (fast.own(transfer.local_segment)?, found.mapped_or_empty());
            let (local, remote) = fast.bytes(own, target, transfer)?;
            let is_shared = target.is_served() && !found.is_user_memory();
            (is_shared && transfer.is_aligned_for(how.datatype)).then_some(())?;
            let accumulate_locks = &runtime.context.transport.node.ranks()
                [runtime.context.transport.map.local_rank(rank)?]
            .accumulate_locks;
            let stripe = accumulate_locks.try_lock(
                &*runtime.context.transport.node,
                found.descriptor.address + remote_offset,
                size,
            )?;
            fast.reserve(queue, 1)?;
            // SAFETY: both ranges were checked against mappings that the guard keeps.
            unsafe { how.run(remote.start(), remote.start(), local.start(), size as usize) };
            drop(stripe);
            Some(())
        },
    )
    .is_some()
}

#[inline(always)]
pub fn wait(queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |fast| fast.runtime.queues.get(queue)?.try_wait_fast(fast.guard).then_some(()),
    )
    .is_some()
}

/// Looks once or, unless `at_once`, for a few microseconds.
#[inline(always)]
pub fn notify_waitsome(segment: u8, begin: u32, count: u32, at_once: bool) -> Option<u32> {
    attempt(
        #[inline(always)]
        |fast| {
            let local = fast.runtime.table.own(fast.guard, segment)?.local()?;
            let range = begin as usize..begin as usize + count as usize;
            (count > 0 && range.end <= local.notifications().len()).then_some(())?;
            let context = &fast.runtime.context;
            let mut pause =
                SpinBudget::new(context, if at_once { Timeout::TEST } else { Timeout::BLOCK });
            loop {
                if let Some(id) = local.find(range.clone()) {
                    return Some(id);
                }
                if context.transport.may_have_work() {
                    queued::serve_writes(fast).then_some(())?;
                    if let Some(id) = local.find(range.clone()) {
                        return Some(id);
                    }
                }
                pause.spin().then_some(())?;
            }
        },
    )
}

#[inline(always)]
pub fn notify_reset(segment: u8, id: u32) -> Option<u32> {
    attempt(
        #[inline(always)]
        |fast| {
            let value = fast.own(segment)?.notifications.reset(id)?;
            let context = &fast.runtime.context;
            (value != 0 || !context.oversubscribed && !context.transport.may_have_work())
                .then_some(value)
        },
    )
}

#[inline(always)]
pub fn fetch_add(segment: u8, offset: u64, rank: Rank, amount: u64) -> Option<u64> {
    attempt(
        #[inline(always)]
        |fast| fast.update((segment, offset, rank), Update::Add { amount }),
    )
}

#[inline(always)]
pub fn compare_swap(segment: u8, offset: u64, rank: Rank, expected: u64, new: u64) -> Option<u64> {
    attempt(
        #[inline(always)]
        |fast| {
            let old = fast.update((segment, offset, rank), Update::Swap { expected, new })?;
            (old == expected || !fast.runtime.context.oversubscribed).then_some(old)
        },
    )
}
