//! The poster's end of one ring: appending records, and seeing each through to its end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::record::Record;
use super::ring::{Ring, Side, Slot, record_size};
use super::ring_memory::RingMemory;
use super::takeover;
use crate::memory::copy::copy;
use crate::peer_state::PeerState;
use crate::transport::local_segment::LocalSegment;
use crate::transport::remote_segment::SegmentLookup;
use crate::transport::request::Failure;
use crate::transport::shm::direct::Target;
use crate::transport::shm::node::WaitChannel;

/// How long a record waits for the target before the poster takes over: a few system calls' time if
/// the target served the last one, and else just enough for a waiting target to notice.
const GRACE: Duration = Duration::from_micros(8);
const SHORT_GRACE: Duration = Duration::from_nanos(400);

/// Far enough ahead that the target, which polls the next slot, does not take the line back.
const PREFETCH_DISTANCE: u64 = 512;

/// The bytes of ring that small writes fill before the target sees them. A target that read right
/// behind the poster would make it wait for a cache line at every post.
const BATCH_BYTES: u64 = 2048;

/// What the poster does once a record has been carried out.
pub enum Completion {
    Nothing,
    /// Copies the reply to an offset of a segment.
    Read {
        local: Arc<LocalSegment>,
        offset: u64,
    },
    /// Sets a notification, if the reads of the same post have succeeded.
    Notify {
        local: Arc<LocalSegment>,
        id: u32,
        value: u32,
    },
    /// Keeps the old value of an atomic.
    Atomic,
    /// Lets go of the source of a shared copy, whose pages the target may be reading until then.
    SharedCopy {
        _source: Arc<LocalSegment>,
    },
}

struct InFlight {
    post: u64,
    position: u64,
    /// The bytes of the payload.
    length: u64,
    completion: Completion,
}

/// By the number of their posts, the failures and the values of atomics that nobody has asked for yet.
pub type Results = VecDeque<(u64, Result<u64, Failure>)>;

/// Keeps a post's first failure. Posts mostly end in order, so the search is short.
pub fn note_failure(results: &mut Results, post: u64, failure: Failure) {
    if !has_failed(results, post) {
        results.push_back((post, Err(failure)));
    }
}

pub fn has_failed(results: &Results, post: u64) -> bool {
    results.iter().rev().any(|(other, _)| *other == post)
}

pub struct Sender {
    memory: RingMemory,
    tail: u64,
    /// The position of the first record of an open batch. It is not published yet, so the target
    /// does not get to the later ones either.
    batch: Option<u64>,
    /// The records from the oldest that has not been completed. Their bytes are not free.
    in_flight: VecDeque<InFlight>,
    /// Since when the oldest has been seen waiting.
    stalled_since: Option<Instant>,
    /// Whether the target carried out the last record, and so is probably waiting.
    pub target_serves: bool,
    /// How many of the records in flight end with work for the poster.
    completions: usize,
}

impl Sender {
    pub fn new(memory: RingMemory) -> Self {
        let in_flight = VecDeque::new();
        Self {
            memory,
            tail: 0,
            batch: None,
            in_flight,
            stalled_since: None,
            target_serves: true,
            completions: 0,
        }
    }

    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        self.memory.ring()
    }

    #[inline]
    pub fn oldest_post(&self) -> Option<u64> {
        self.in_flight.front().map(|record| record.post)
    }

    /// Whether something is left that the target cannot do.
    #[inline]
    pub fn needs_poster(&self) -> bool {
        self.completions > 0 || self.batch.is_some()
    }

    /// Whether a read that is in flight goes to `segment`.
    pub fn reads_into(&self, segment: &LocalSegment) -> bool {
        self.in_flight.iter().any(|record| {
            matches!(&record.completion, Completion::Read { local, .. } if std::ptr::eq(&**local, segment))
        })
    }

    pub fn is_stalled_for(&self, time: Duration) -> bool {
        self.stalled_since.is_some_and(|since| since.elapsed() > time)
    }

    #[inline]
    pub fn has_room(&self, payload: u64) -> bool {
        let oldest = self.in_flight.front().map_or(self.tail, |record| record.position);
        self.tail + record_size(payload) - oldest <= self.ring().capacity
    }

    /// Where the next record goes. The caller has checked for room, and fills in the payload.
    #[inline]
    pub fn next_slot(&self) -> Slot<'_> {
        self.ring().slot(self.tail)
    }

    /// Appends the next record, and gives its position. A small write behind an unfinished record
    /// may stay in a batch until the next [`Self::advance`].
    #[inline(always)]
    pub fn push(&mut self, post: u64, record: Record, completion: Completion) -> u64 {
        let (ring, position) = (self.memory.ring(), self.tail);
        let (slot, tail) = (ring.slot(position), position + record.size());
        slot.set_request(record.encode());
        let joins_batch = record.may_be_batched()
            && !self.in_flight.is_empty()
            && tail - self.batch.unwrap_or(position) < BATCH_BYTES;
        if joins_batch && self.batch.is_none() {
            self.batch = Some(position);
        } else {
            slot.publish();
        }
        if !joins_batch {
            self.publish_batch();
        }
        self.tail = tail;
        self.ring().slot(tail + PREFETCH_DISTANCE).prefetch_for_write();
        self.completions += usize::from(!matches!(completion, Completion::Nothing));
        self.in_flight.push_back(InFlight { post, position, length: record.length, completion });
        position
    }

    #[inline]
    fn publish_batch(&mut self) {
        if let Some(position) = self.batch.take() {
            self.ring().slot(position).publish();
        }
    }

    /// Completes what has been carried out. If the target has been slow, or `at_once`, it takes over.
    /// It waits for nothing, and says whether any record has ended.
    pub fn advance(
        &mut self,
        target: &Target,
        table: &dyn SegmentLookup,
        results: &mut Results,
        at_once: bool,
    ) -> bool {
        self.publish_batch();
        // Read first: all that the target did before it went is then found below.
        let target_words = &target.node.ranks()[target.local_rank];
        let state = target_words.liveness.peer_state();
        if self.reap(target, results) {
            self.target_serves = true;
            return true;
        }
        let Some(oldest) = self.in_flight.front() else { return false };
        if state != PeerState::Present {
            self.abandon(target, state, results);
            return true;
        }
        let (now, position) = (Instant::now(), oldest.position);
        let grace = if self.target_serves { GRACE } else { SHORT_GRACE };
        if now - *self.stalled_since.get_or_insert(now) < grace && !at_once {
            return false;
        }
        let ring = self.memory.ring();
        if ring.is_claimed_by(Side::Target) {
            return false;
        }
        if takeover::is_possible(target, &Record::decode(ring.slot(position).request()))
            && let Some(claim) = ring.claim(Side::Poster, position)
        {
            takeover::run(target, table, ring, claim, self.tail);
            self.target_serves = false;
        }
        let has_moved = self.reap(target, results);
        if !self.in_flight.is_empty() {
            target_words.event(WaitChannel::Service).wake();
        }
        has_moved
    }

    fn reap(&mut self, target: &Target, results: &mut Results) -> bool {
        let (ring, before, mut head) = (self.memory.ring(), self.in_flight.len(), 0);
        while let Some(&InFlight { post, position, length, ref completion }) =
            self.in_flight.front()
        {
            let slot = ring.slot(position);
            let mut is_served = true;
            if let Completion::Read { .. } | Completion::Atomic = completion {
                let Some(answer) = slot.is_served() else { break };
                is_served = answer;
            } else if head <= position {
                head = ring.head();
                if head <= position {
                    break;
                }
            }
            match completion {
                Completion::Read { local, offset } if is_served => {
                    // SAFETY: `payload` and `access` have each checked their range.
                    let store = |to| unsafe { copy(slot.payload(length), to, length as usize) };
                    is_served = local.access(*offset, length as usize, store).is_some();
                }
                Completion::Notify { local, id, value } if !has_failed(results, post) => {
                    local.notify(*id, *value);
                }
                Completion::Atomic if is_served => {
                    results.push_back((post, Ok(slot.operands(1)[0].load(Relaxed))));
                }
                _ => {}
            }
            if !is_served {
                note_failure(results, post, Failure::Unserved(target.rank));
            }
            self.completions -= usize::from(!matches!(completion, Completion::Nothing));
            self.in_flight.pop_front();
            self.stalled_since = None;
        }
        self.in_flight.len() < before
    }

    /// Ends every record, since the target has gone. One that has left drops late writes.
    #[cold]
    fn abandon(&mut self, target: &Target, state: PeerState, results: &mut Results) {
        for InFlight { post, completion, .. } in self.in_flight.drain(..) {
            match completion {
                Completion::Notify { local, id, value } if !has_failed(results, post) => {
                    local.notify(id, value);
                }
                _ if state == PeerState::Dead => {
                    note_failure(results, post, Failure::Dead(target.rank))
                }
                Completion::Read { .. } | Completion::Atomic => {
                    note_failure(results, post, Failure::Unserved(target.rank));
                }
                _ => {}
            }
        }
        (self.completions, self.stalled_since) = (0, None);
    }
}
