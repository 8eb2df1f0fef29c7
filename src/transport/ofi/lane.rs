//! The requests of one queue to one peer, from their post to their completion.
//!
//! Posts are numbered from 1 across all queues and peers, so a mark is just a number.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::backlog::Waiting;
use super::link::Link;
use super::port::Queue;
use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::{Failure, RmaRange};

/// How many unserved reads a lane remembers for their tickets.
const UNSERVED_MAX: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    DirectWrite,
    DirectRead,
    PackedRead { offset: u64, length: u16 },
    NotifyLocal { id: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    UnderWay,
    Done,
    Unserved,
}

/// Something that still needs local memory.
pub struct Transfer {
    number: u64,
    state: State,
    pub work: Work,
    pub local: Arc<LocalSegment>,
}

/// The posts whose writes and notifications one packet carries or follows.
struct Batch {
    first: u64,
    last: u64,
    sequence: u64,
}

/// The reads under way, which later steps must not overtake.
#[derive(Default)]
pub struct Reads {
    pub packed: u32,
    pub direct: u32,
    /// Encloses the local addresses of them all.
    destinations: Range<usize>,
}

impl Reads {
    #[inline]
    pub fn any(&self) -> bool {
        self.packed + self.direct > 0
    }

    /// Whether they may change the local side of `span`.
    #[inline]
    pub fn touch(&self, span: &RmaRange<'_>) -> bool {
        self.any() && {
            let range = local_range(span);
            range.start < self.destinations.end && self.destinations.start < range.end
        }
    }

    /// Call it before counting the read.
    pub fn enclose(&mut self, span: &RmaRange<'_>) {
        let (new, old) = (local_range(span), &self.destinations);
        self.destinations =
            if self.any() { new.start.min(old.start)..new.end.max(old.end) } else { new };
    }
}

fn local_range(span: &RmaRange<'_>) -> Range<usize> {
    let start = span.local.address() as usize + span.local_offset as usize;
    start..start + span.size as usize
}

#[derive(Default)]
pub struct Lane {
    pub queue: usize,
    /// Whether the peer is among the queue's active ones.
    pub listed: bool,
    /// The number of the latest post.
    pub posted: u64,
    /// Steps that could not start yet, in order.
    pub backlog: VecDeque<Waiting>,
    pub reads: Reads,
    /// The end of the packets that carry its accumulates.
    pub accumulates_end: u64,
    /// In order of issue. They leave from the front, and `retired` counts those that have.
    transfers: VecDeque<Transfer>,
    retired: u64,
    unacknowledged: VecDeque<Batch>,
    /// A notification follows the writes of all posts up to this one, so they need only leave.
    notified: u64,
    unserved: VecDeque<u64>,
    dead_from: Option<u64>,
}

impl Lane {
    pub fn new(queue: usize) -> Self {
        Self { queue, ..Self::default() }
    }

    /// Records that post `number` has an effect that packet `sequence` carries or follows.
    #[inline]
    pub fn track(&mut self, number: u64, sequence: u64, is_notification: bool) {
        self.notified = if is_notification { number } else { self.notified.min(number - 1) };
        match self.unacknowledged.back_mut() {
            Some(batch) if batch.sequence == sequence => batch.last = number,
            _ => self.unacknowledged.push_back(Batch { first: number, last: number, sequence }),
        }
    }

    /// Whether a post before `number` has an unacknowledged write that no notification follows.
    pub fn ends_in_earlier_write(&self, number: u64) -> bool {
        self.unacknowledged
            .back()
            .is_some_and(|last| last.last > self.notified && last.last < number)
    }

    /// Whether the peer may [hold](super::held) an accumulate of this lane, and all behind it.
    #[inline(always)]
    pub fn may_be_held(&self, link: &Link) -> bool {
        self.accumulates_end > link.applied
    }

    pub fn acknowledge(&mut self, link: &Link) {
        let end = if self.may_be_held(link) { link.applied } else { link.acknowledged };
        while self.unacknowledged.front().is_some_and(|batch| batch.sequence < end) {
            self.unacknowledged.pop_front();
        }
    }

    /// What the next transfer will be called.
    pub fn next_transfer(&self) -> u64 {
        self.retired + self.transfers.len() as u64
    }

    pub fn begin(&mut self, number: u64, work: Work, local: &Arc<LocalSegment>) -> u64 {
        self.reads.direct += u32::from(work == Work::DirectRead);
        self.reads.packed += u32::from(matches!(work, Work::PackedRead { .. }));
        let local = local.clone();
        self.transfers.push_back(Transfer { number, state: State::UnderWay, work, local });
        self.next_transfer() - 1
    }

    pub fn transfer(&self, id: u64) -> &Transfer {
        &self.transfers[(id - self.retired) as usize]
    }

    pub fn finish(&mut self, id: u64, served: bool, peer: Rank, queue: &mut Queue) {
        let transfer = &mut self.transfers[(id - self.retired) as usize];
        transfer.state = if served { State::Done } else { State::Unserved };
        self.reads.direct -= u32::from(transfer.work == Work::DirectRead);
        self.reads.packed -= u32::from(matches!(transfer.work, Work::PackedRead { .. }));
        while self.transfers.front().is_some_and(|front| front.state != State::UnderWay) {
            let Transfer { number, state, work, local } = self.transfers.pop_front().expect("seen");
            self.retired += 1;
            if state == State::Unserved {
                self.note_unserved(number, peer, queue);
            } else if let Work::NotifyLocal { id } = work
                && self.unserved.back() != Some(&number)
            {
                local.notify(id, 1);
            }
        }
    }

    fn note_unserved(&mut self, number: u64, peer: Rank, queue: &mut Queue) {
        queue.fail(number, Failure::Unserved(peer));
        if self.unserved.back() != Some(&number) {
            if self.unserved.len() == UNSERVED_MAX {
                self.unserved.pop_front();
            }
            self.unserved.push_back(number);
        }
    }

    /// All posts before this number are complete, given that all packets before `left` have left.
    pub fn first_incomplete(&self, left: u64) -> u64 {
        let in_packets = self.unacknowledged.iter().find_map(|batch| {
            let unnotified = batch.first.max(self.notified + 1);
            let unnotified = (unnotified <= batch.last).then_some(unnotified);
            if batch.sequence >= left { Some(batch.first) } else { unnotified }
        });
        let in_backlog = self.backlog.front().map(|waiting| waiting.number);
        let in_transfer = self.transfers.front().map(|transfer| transfer.number);
        [in_packets, in_backlog, in_transfer].into_iter().flatten().min().unwrap_or(u64::MAX)
    }

    /// Whether a post up to `mark` has not been issued in full.
    pub fn is_behind(&self, mark: u64) -> bool {
        self.backlog.front().is_some_and(|waiting| waiting.number <= mark)
    }

    /// The end of the packets that show that the writes up to `mark` have arrived, or 0. Without
    /// `all`, only those count that no notification follows.
    pub fn arrival_end(&self, mark: u64, all: bool) -> u64 {
        let last = self.unacknowledged.iter().rfind(|batch| batch.first <= mark);
        last.filter(|batch| all || batch.last > self.notified).map_or(0, |batch| batch.sequence + 1)
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.transfers.is_empty() && self.unacknowledged.is_empty()
    }

    pub fn uses(&self, region: &LocalSegment) -> bool {
        let is_it = |local: &Arc<LocalSegment>| std::ptr::eq(&**local, region);
        self.transfers.iter().any(|transfer| is_it(&transfer.local))
            || self.backlog.iter().any(|waiting| waiting.local().is_some_and(is_it))
    }

    /// How a complete post ended.
    pub fn result(&self, number: u64, peer: Rank) -> Result<(), Failure> {
        if self.unserved.binary_search(&number).is_ok() {
            Err(Failure::Unserved(peer))
        } else if self.dead_from.is_some_and(|first| first <= number) {
            Err(Failure::Dead(peer))
        } else {
            Ok(())
        }
    }

    /// Completes everything, because the peer has gone. Only reads fail if it left in good order.
    pub fn abandon(&mut self, peer_state: PeerState, left: u64, peer: Rank, queue: &mut Queue) {
        let first = self.first_incomplete(left);
        if peer_state == PeerState::Dead && first != u64::MAX {
            self.dead_from = Some(first);
            queue.fail(self.posted, Failure::Dead(peer));
        } else {
            while let Some(Transfer { work, .. }) = self.transfers.front() {
                let served = matches!(work, Work::DirectWrite);
                self.finish(self.retired, served, peer, queue);
            }
            for waiting in std::mem::take(&mut self.backlog).iter().filter(|step| step.reads()) {
                self.note_unserved(waiting.number, peer, queue);
            }
        }
        (self.backlog, self.transfers, self.unacknowledged) = Default::default();
    }
}
