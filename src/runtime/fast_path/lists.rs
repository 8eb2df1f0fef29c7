//! Lists whose elements all use the same two segments, as most do.
//!
//! The checks are passes with no branch, which the compiler vectorises. In them a flaw is a set top
//! bit, from a huge or a negative number. The list is the caller's memory and may change after
//! them, so each copy takes its ranges afresh.

use super::{FastPath, accepts, attempt};
use crate::Rank;
use crate::runtime::rma::operation::{Notification, Transfer};
use crate::transport::remote_segment::MappedSegment;
use crate::transport::request::Direction;

pub trait List: ExactSizeIterator<Item = Transfer> + Clone {}
impl<T: ExactSizeIterator<Item = Transfer> + Clone> List for T {}

/// A read sets its notification here, and a write at `rank`.
#[inline(always)]
pub fn list(
    direction: Direction,
    rank: Rank,
    list: impl List,
    notification: Option<Notification>,
    queue: u8,
) -> bool {
    attempt(
        #[inline(always)]
        |fast| post(fast, direction, rank, list, notification, queue),
    )
    .is_some()
}

#[inline(always)]
fn post(
    fast: FastPath<'_>,
    direction: Direction,
    rank: Rank,
    list: impl List,
    notification: Option<Notification>,
    queue: u8,
) -> Option<()> {
    let config = &fast.runtime.context.config;
    (list.len() <= config.rw_list_elem_max as usize).then_some(())?;
    let first = list.clone().next()?;
    let (own, target) = fast.ends(rank, &first)?;
    fast.bytes(own, target, &first)?;
    share_segments(list.clone(), &first).then_some(())?;
    // Copies of the mappings stay in registers, whatever the pieces overwrite.
    let ends = Ends { direction, own: *own, target: *target };
    let is_even = list.clone().fold(0, |other, piece| other | (piece.size ^ first.size)) == 0;
    let fits = match is_even {
        true => ends.fit_evenly(list.clone(), first.size),
        false => ends.fit(list.clone(), config.transfer_size_max),
    };
    fits.then_some(())?;
    let notified = match notification {
        Some(Notification { segment, id, value }) => {
            let mapped = match direction {
                Direction::Write => fast.target(segment, rank)?,
                Direction::Read => fast.own(segment)?,
            };
            accepts(mapped, id, value).map(|()| Some((mapped, id, value)))?
        }
        None => None,
    };
    let slots = list.len() as u32 + u32::from(notified.is_some());
    fast.reserve(queue, slots)?;
    // A constant size makes the copy of one or two numbers a single load and store.
    match is_even.then_some(first.size) {
        Some(4) => ends.copy_evenly(list, 4),
        Some(8) => ends.copy_evenly(list, 8),
        Some(16) => ends.copy_evenly(list, 16),
        Some(size) => ends.copy_evenly(list, size),
        None => ends.copy(list),
    }
    if direction == Direction::Read {
        fast.confirm_read(target, queue, slots)?;
    }
    if let Some((mapped, id, value)) = notified {
        mapped.notifications.set(id, value);
    }
    Some(())
}

#[inline(always)]
fn share_segments(list: impl List, first: &Transfer) -> bool {
    let differences = list.map(|piece| {
        (piece.local_segment ^ first.local_segment) | (piece.remote_segment ^ first.remote_segment)
    });
    differences.fold(0, |any, difference| any | difference) == 0
}

#[inline(always)]
fn are_flawless(flaws: impl Iterator<Item = u64>) -> bool {
    flaws.fold(0, |any, flaw| any | flaw) >> 63 == 0
}

/// The two segments of a list, which are both mapped.
struct Ends<'a> {
    direction: Direction,
    own: MappedSegment<'a>,
    target: MappedSegment<'a>,
}

impl Ends<'_> {
    /// Whether all pieces fit, and have between 1 and `size_max` bytes.
    #[inline(always)]
    fn fit(&self, list: impl List, size_max: u64) -> bool {
        let (local_size, remote_size) = (self.own.size(), self.target.size());
        are_flawless(list.map(move |Transfer { local_offset, remote_offset, size, .. }| {
            let spare = |bytes: u64, offset: u64| {
                let rest = bytes.wrapping_sub(offset);
                offset | rest | rest.wrapping_sub(size)
            };
            size.wrapping_sub(1)
                | size_max.wrapping_sub(size)
                | spare(local_size, local_offset)
                | spare(remote_size, remote_offset)
        }))
    }

    /// For pieces of `size` bytes, which both segments can hold.
    #[inline(always)]
    fn fit_evenly(&self, list: impl List, size: u64) -> bool {
        let (local_last, remote_last) = (self.own.size() - size, self.target.size() - size);
        let spare = |last: u64, offset: u64| offset | last.wrapping_sub(offset);
        are_flawless(list.map(move |piece| {
            spare(local_last, piece.local_offset) | spare(remote_last, piece.remote_offset)
        }))
    }

    #[inline(always)]
    fn copy(&self, list: impl List) {
        for Transfer { local_offset, remote_offset, size, .. } in list {
            let local = self.own.bytes(local_offset, size);
            if let Some((local, remote)) = local.zip(self.target.bytes(remote_offset, size)) {
                local.transfer_piece(self.direction, remote);
            }
        }
    }

    #[inline(always)]
    fn copy_evenly(&self, list: impl List, size: u64) {
        let (local, remote) = (self.own.pieces(size), self.target.pieces(size));
        for piece in list {
            if let Some(local) = local(piece.local_offset)
                && let Some(remote) = remote(piece.remote_offset)
            {
                local.transfer_piece(self.direction, remote);
            }
        }
    }
}
