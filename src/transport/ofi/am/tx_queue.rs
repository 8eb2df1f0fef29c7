//! The requests of one queue to one peer, from their start to their completion.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::connection::Connection;
use super::item::Waiting;
use crate::Rank;
use crate::memory::strided::Row;
use crate::peer_state::PeerState;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::backlog::OwnedOp;
use crate::transport::ofi::completion::{FailedPosts, QueueStatus};
use crate::transport::ofi::segments::SegmentList;
use crate::transport::request::{Failure, RmaRange};

/// `target` is the generation of the peer's segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    RmaWrite {
        target: u64,
    },
    RmaRead {
        target: u64,
    },
    /// Where its bytes go.
    PackedRead(Row),
    NotifyLocal {
        id: u32,
    },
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

/// The reads under way, which later operations must not overtake.
#[derive(Default)]
pub struct Reads {
    pub packed: u32,
    pub by_rma: u32,
    /// Encloses the local addresses of them all.
    destinations: Range<usize>,
}

impl Reads {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.packed + self.by_rma > 0
    }

    /// Whether they may change the local side of `range`.
    #[inline(always)]
    pub fn touch(&self, range: &RmaRange<'_>) -> bool {
        self.any() && {
            let bytes = local_addresses(range);
            bytes.start < self.destinations.end && self.destinations.start < bytes.end
        }
    }
}

fn local_addresses(range: &RmaRange<'_>) -> Range<usize> {
    let start = range.local.address() as usize + range.local_offset as usize;
    start..start + range.size as usize
}

#[derive(Default)]
pub struct TxQueue {
    pub queue: usize,
    /// Items that could not start yet, in order.
    pub backlog: VecDeque<Waiting>,
    /// The number of the latest post.
    posted: u64,
    /// Whether the worker lists the peer among the queue's active ones.
    is_listed: bool,
    reads: Reads,
    /// The end of the packets that carry its accumulates.
    accumulates_end: u64,
    /// In order of issue. They leave from the front, and `retired` counts those that have.
    transfers: VecDeque<Transfer>,
    retired: u64,
    unacknowledged: VecDeque<Batch>,
    /// A notification follows the writes of all posts up to this one, so they need only leave.
    notified: u64,
    failed: FailedPosts,
}

impl TxQueue {
    pub fn new(queue: usize) -> Self {
        Self { queue, ..Self::default() }
    }

    /// Says whether the worker has to add the peer to the queue's active ones.
    #[inline(always)]
    pub fn note_post(&mut self, number: u64) -> bool {
        self.posted = number;
        !std::mem::replace(&mut self.is_listed, true)
    }

    pub fn retired(&self) -> u64 {
        self.retired
    }

    #[inline(always)]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// Says whether it is idle, in which case the worker must drop it from the active ones.
    #[inline(always)]
    pub fn unlist_if_idle(&mut self) -> bool {
        self.is_listed = !(self.backlog.is_empty()
            && self.transfers.is_empty()
            && self.unacknowledged.is_empty());
        !self.is_listed
    }

    #[inline(always)]
    pub fn reads(&self) -> &Reads {
        &self.reads
    }

    /// Records that post `number` has an effect that packet `sequence` carries or follows.
    #[inline(always)]
    pub fn track(&mut self, number: u64, sequence: u64, is_notification: bool) {
        self.notified = if is_notification { number } else { self.notified.min(number - 1) };
        match self.unacknowledged.back_mut() {
            Some(batch) if batch.sequence == sequence => batch.last = number,
            _ => self.unacknowledged.push_back(Batch { first: number, last: number, sequence }),
        }
    }

    /// Whether a post before `number` has an unacknowledged write that no notification follows.
    #[inline(always)]
    pub fn ends_in_earlier_write(&self, number: u64) -> bool {
        let last = self.unacknowledged.back();
        last.is_some_and(|batch| batch.last > self.notified && batch.last < number)
    }

    pub fn note_accumulate(&mut self, connection: &Connection) {
        self.accumulates_end = connection.next() + 1;
    }

    /// Whether the peer may be deferring an accumulate of this queue, and all behind it.
    #[inline(always)]
    pub fn may_be_deferred(&self, connection: &Connection) -> bool {
        self.accumulates_end > connection.applied()
    }

    /// Whether the accumulates have taken effect. If not, it asks the peer to say when.
    #[inline]
    pub fn await_accumulates(&self, connection: &mut Connection) -> bool {
        connection.await_acknowledgement(self.accumulates_end) && !self.may_be_deferred(connection)
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, connection: &Connection) {
        let deferred = self.may_be_deferred(connection);
        let end = if deferred { connection.applied() } else { connection.acknowledged() };
        while self.unacknowledged.front().is_some_and(|batch| batch.sequence < end) {
            self.unacknowledged.pop_front();
        }
    }

    /// What the next transfer will be called.
    pub fn next_transfer(&self) -> u64 {
        self.retired + self.transfers.len() as u64
    }

    pub fn begin_read(&mut self, number: u64, work: Work, range: &RmaRange<'_>) -> u64 {
        let (new, old) = (local_addresses(range), &self.reads.destinations);
        self.reads.destinations =
            if self.reads.any() { new.start.min(old.start)..new.end.max(old.end) } else { new };
        self.reads.by_rma += u32::from(matches!(work, Work::RmaRead { .. }));
        self.reads.packed += u32::from(matches!(work, Work::PackedRead(_)));
        self.begin(number, work, range.local)
    }

    /// For all work but reads.
    pub fn begin(&mut self, number: u64, work: Work, local: &Arc<LocalSegment>) -> u64 {
        let local = local.clone();
        self.transfers.push_back(Transfer { number, state: State::UnderWay, work, local });
        self.next_transfer() - 1
    }

    pub fn transfer(&self, id: u64) -> &Transfer {
        &self.transfers[(id - self.retired) as usize]
    }

    pub fn finish(&mut self, id: u64, served: bool, peer: Rank, status: &mut QueueStatus) {
        let transfer = &mut self.transfers[(id - self.retired) as usize];
        if transfer.state == State::UnderWay {
            transfer.state = if served { State::Done } else { State::Unserved };
            self.reads.by_rma -= u32::from(matches!(transfer.work, Work::RmaRead { .. }));
            self.reads.packed -= u32::from(matches!(transfer.work, Work::PackedRead(_)));
        }
        while self.transfers.front().is_some_and(|front| front.state != State::UnderWay) {
            let Transfer { number, state, work, local } = self.transfers.pop_front().expect("seen");
            self.retired += 1;
            if state == State::Unserved {
                self.failed.note_unserved(number, peer, status);
            } else if let Work::NotifyLocal { id } = work
                && !self.failed.is_latest_unserved(number)
            {
                local.notify(id, 1);
            }
        }
    }

    /// All posts before this number are complete, given that all packets before `left` have left.
    #[inline]
    pub fn first_incomplete(&self, left: u64) -> u64 {
        let in_packets = self.unacknowledged.iter().find_map(|batch| {
            let unnotified = batch.first.max(self.notified + 1);
            let unnotified = (unnotified <= batch.last).then_some(unnotified);
            if batch.sequence >= left { Some(batch.first) } else { unnotified }
        });
        let in_backlog = self.backlog.front().map_or(u64::MAX, |waiting| waiting.number);
        let in_transfer = self.transfers.front().map_or(u64::MAX, |transfer| transfer.number);
        in_packets.unwrap_or(u64::MAX).min(in_backlog).min(in_transfer)
    }

    /// Whether a post up to `number` has not been issued in full.
    #[inline(always)]
    pub fn is_behind(&self, number: u64) -> bool {
        self.backlog.front().is_some_and(|waiting| waiting.number <= number)
    }

    /// The end of the packets that show that the writes up to `number` have arrived, or 0. Without
    /// `all`, only those count that no notification follows.
    #[inline]
    pub fn arrival_end(&self, number: u64, all: bool) -> u64 {
        let last = self.unacknowledged.iter().rfind(|batch| batch.first <= number);
        last.filter(|batch| all || batch.last > self.notified).map_or(0, |batch| batch.sequence + 1)
    }

    /// Whether a request still needs this rank's segment `generation`.
    pub fn uses(&self, generation: u64) -> bool {
        self.transfers.iter().any(|transfer| transfer.local.generation() == generation)
            || self.backlog.iter().filter_map(Waiting::op).any(|op| op.uses(generation))
    }

    /// Whether RMA is under way on a segment that the peer has deleted.
    pub fn reaches_deleted(&self, list: &SegmentList) -> bool {
        self.transfers.iter().filter(|it| it.state == State::UnderWay).any(|transfer| {
            matches!(transfer.work, Work::RmaWrite { target } | Work::RmaRead { target }
                if list.is_deleted(target))
        })
    }

    /// How a complete post ended.
    pub fn result(&self, number: u64, peer: Rank) -> Result<(), Failure> {
        self.failed.result(number, peer)
    }

    /// Completes everything, because the peer has gone. Only reads fail if it left in good order.
    pub fn abandon(&mut self, state: PeerState, left: u64, peer: Rank, status: &mut QueueStatus) {
        let first = self.first_incomplete(left);
        if state == PeerState::Dead && first != u64::MAX {
            self.failed.note_death((first, self.posted), peer, status);
        } else {
            while let Some(Transfer { work, .. }) = self.transfers.front() {
                let served = matches!(work, Work::RmaWrite { .. });
                self.finish(self.retired, served, peer, status);
            }
            for waiting in self.backlog.iter().filter(|it| it.op().is_some_and(OwnedOp::is_read)) {
                self.failed.note_unserved(waiting.number, peer, status);
            }
        }
        (self.backlog, self.transfers, self.unacknowledged) = Default::default();
    }
}
