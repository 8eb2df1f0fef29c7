//! The poster carries out its own queued requests, many per system call, when the target does not.

use arrayvec::ArrayVec;

use super::record::{Record, Request};
use super::ring::{Claim, Ring, Slot};
use crate::sync::epoch::Guard;
use crate::transport::remote_segment::SegmentLookup;
use crate::transport::request::Direction;
use crate::transport::shm::cma::{Copied, Piece, RANGES_MAX};
use crate::transport::shm::direct::Target;

/// Carries out the records from the claim's position up to `tail`, or to one that needs the target.
pub fn run(
    target: &Target,
    table: &dyn SegmentLookup,
    ring: Ring<'_>,
    mut claim: Claim<'_>,
    tail: u64,
) {
    let guard = Guard::new();
    while claim.position < tail {
        let first = Record::decode(ring.slot(claim.position).request());
        let Some(direction) = direction_of(&first) else {
            // The poster has copied every chunk that the target did not take.
            let Request::SharedCopy { .. } = first.request else { return };
            claim.position += first.size();
            continue;
        };
        let (mut batch, mut end) =
            (ArrayVec::<(Record, Slot<'_>), RANGES_MAX>::new(), claim.position);
        while end < tail && !batch.is_full() {
            let record = Record::decode(ring.slot(end).request());
            if record.segment != first.segment || direction_of(&record) != Some(direction) {
                break;
            }
            batch.push((record, ring.slot(end)));
            end += record.size();
        }

        let segment = table.find(&guard, target.rank, first.segment);
        let pieces =
            batch.iter().filter(|(record, _)| record.length > 0).map(|(record, slot)| Piece {
                local: slot.payload(record.length),
                offset: record.offset,
                length: record.length,
            });
        let copied = match segment.filter(|it| it.mapped_or_empty().state.is_live()) {
            None => Copied::TooLate,
            Some(_) if pieces.clone().next().is_none() => Copied::All,
            // SAFETY: the payloads lie in the ring, and the posts were checked against this segment.
            Some(segment) => unsafe {
                target.cma.copy(&target.node, (target.local_rank, segment), direction, pieces)
            },
        };
        if copied == Copied::NeedsOwner {
            return;
        }
        let segment = segment.filter(|_| copied == Copied::All);
        for (record, slot) in &batch {
            match (record.request, segment) {
                (Request::Read, _) => slot.answer(segment.is_some()),
                (Request::Write { notification: Some((id, value)) }, Some(segment)) => {
                    segment.mapped_or_empty().notifications.set(id, value);
                }
                _ => {}
            }
        }
        claim.position = end;
    }
}

/// Whether the poster may be able to carry a record out.
pub fn is_possible(target: &Target, record: &Record) -> bool {
    match record.request {
        Request::SharedCopy { .. } => true,
        _ => direction_of(record).is_some() && (record.length == 0 || target.cma.is_allowed()),
    }
}

fn direction_of(record: &Record) -> Option<Direction> {
    match record.request {
        Request::Write { .. } => Some(Direction::Write),
        Request::Read => Some(Direction::Read),
        _ => None,
    }
}
