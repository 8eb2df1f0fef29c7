//! The common case of the hottest calls: a valid request to mapped memory of a live rank.
//!
//! These make no system call, take no lock and allocate nothing. When one gives false or `None`,
//! the caller goes on to the [`Runtime`] method of the same name, which handles everything else.

use super::lifecycle::CURRENT;
use super::{Notification, Runtime, Transfer};
use crate::Rank;
use crate::sync::epoch::Pin;
use crate::transport::request::{Direction, Failure, Update};
use crate::transport::view::{Bytes, Near};

#[inline(always)]
fn attempt<T>(call: impl FnOnce(&Runtime, &Pin) -> Option<T>) -> Option<T> {
    // SAFETY: the library does not call these, and runs no code of the program under a pin.
    let pin = unsafe { Pin::outermost() }?;
    call(CURRENT.get(&pin)?, &pin)
}

#[inline(always)]
fn target<'a>(runtime: &'a Runtime, pin: &'a Pin, segment: u8, rank: Rank) -> Option<&'a Near<'a>> {
    runtime.views.get(pin, segment, rank)?.near().filter(|near| near.is_served())
}

/// The target of a transfer that is not empty, and its local and remote bytes.
#[inline(always)]
fn ends<'a>(
    runtime: &'a Runtime,
    pin: &'a Pin,
    rank: Rank,
    transfer: &Transfer,
) -> Option<(&'a Near<'a>, Bytes<'a>, Bytes<'a>)> {
    let size = Some(transfer.size)
        .filter(|size| size.wrapping_sub(1) < runtime.config.transfer_size_max)?;
    let target = target(runtime, pin, transfer.remote_segment, rank)?;
    let local = runtime.views.own(pin, transfer.local_segment)?.near()?;
    Some((
        target,
        local.bytes(transfer.local_offset, size)?,
        target.bytes(transfer.remote_offset, size)?,
    ))
}

#[inline(always)]
fn reserve(runtime: &Runtime, queue: u8) -> Option<()> {
    runtime.queues.get(queue)?.reserve(1).then_some(())
}

#[inline(always)]
fn accepts(target: &Near<'_>, id: u32, value: u32) -> Option<()> {
    (value != 0 && (id as usize) < target.cells.cells.len()).then_some(())
}

#[inline(always)]
pub fn write(rank: Rank, transfer: &Transfer, queue: u8) -> bool {
    let done = attempt(
        #[inline(always)]
        |runtime, pin| {
            let (_, local, remote) = ends(runtime, pin, rank, transfer)?;
            reserve(runtime, queue)?;
            local.transfer(Direction::Write, remote);
            Some(())
        },
    );
    done.is_some()
}

#[inline(always)]
pub fn read(rank: Rank, transfer: &Transfer, queue: u8) -> bool {
    let done = attempt(
        #[inline(always)]
        |runtime, pin| {
            let (target, local, remote) = ends(runtime, pin, rank, transfer)?;
            reserve(runtime, queue)?;
            local.transfer(Direction::Read, remote);
            if !target.outlived_read() {
                runtime.queues.get(queue)?.fail(Failure::Unserved(rank));
            }
            Some(())
        },
    );
    done.is_some()
}

#[inline(always)]
pub fn write_notify(rank: Rank, transfer: &Transfer, id: u32, value: u32, queue: u8) -> bool {
    let done = attempt(
        #[inline(always)]
        |runtime, pin| {
            let (target, local, remote) = ends(runtime, pin, rank, transfer)?;
            accepts(target, id, value)?;
            reserve(runtime, queue)?;
            local.transfer(Direction::Write, remote);
            Some(target.cells.set(id, value))
        },
    );
    done.is_some()
}

#[inline(always)]
pub fn notify(rank: Rank, Notification { segment, id, value }: Notification, queue: u8) -> bool {
    let done = attempt(
        #[inline(always)]
        |runtime, pin| {
            let target = target(runtime, pin, segment, rank)?;
            accepts(target, id, value)?;
            reserve(runtime, queue)?;
            Some(target.cells.set(id, value))
        },
    );
    done.is_some()
}

#[inline(always)]
pub fn wait(queue: u8) -> bool {
    attempt(
        #[inline(always)]
        |runtime, _| runtime.queues.get(queue)?.try_wait().then_some(()),
    )
    .is_some()
}

#[inline(always)]
pub fn notify_reset(segment: u8, id: u32) -> Option<u32> {
    attempt(
        #[inline(always)]
        |runtime, pin| {
            let value = runtime.views.own(pin, segment)?.near()?.cells.reset(id)?;
            (value != 0 || !runtime.crowded).then_some(value)
        },
    )
}

#[inline(always)]
pub fn fetch_add(segment: u8, offset: u64, rank: Rank, amount: u64) -> Option<u64> {
    attempt(
        #[inline(always)]
        |runtime, pin| update(runtime, pin, (segment, offset, rank), Update::Add { amount }),
    )
}

#[inline(always)]
pub fn compare_swap(segment: u8, offset: u64, rank: Rank, expected: u64, new: u64) -> Option<u64> {
    attempt(
        #[inline(always)]
        |runtime, pin| {
            let old =
                update(runtime, pin, (segment, offset, rank), Update::Swap { expected, new })?;
            (old == expected || !runtime.crowded).then_some(old)
        },
    )
}

#[inline(always)]
fn update(
    runtime: &Runtime,
    pin: &Pin,
    (segment, offset, rank): (u8, u64, Rank),
    update: Update,
) -> Option<u64> {
    let target = target(runtime, pin, segment, rank).filter(|_| offset.is_multiple_of(8))?;
    let old = update.apply(target.word(offset)?);
    // If the segment went meanwhile, the general path reports that.
    target.outlived_read().then_some(old)
}
