//! The requests of one queue to one peer. They [`start`] in order, and [`retire`] in order.

mod retire;
mod start;

use std::collections::VecDeque;
use std::sync::Arc;

use super::context::Context;
use super::notification::Request;
use super::order::Effect;
use super::resources::{Blocked, QueueSegment, Resources};
use super::route::Routes;
use super::slots::Slot;
use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::backlog::{OwnedOp, PutWatch, limit_after_purge};
use crate::transport::ofi::completion::{FailedPosts, Ticket};
use crate::transport::ofi::segments::SegmentList;
use crate::transport::request::{Failure, RmaOp};

/// The number of a flush, which belongs to no post.
const NO_POST: u64 = 0;

/// What an operation in flight waits for.
enum Pending {
    /// The provider's completion. A transfer keeps its segment registered until then.
    Card(Slot, Option<Arc<QueueSegment>>),
    /// Earlier operations, before this message may start. Later transfers pass it meanwhile.
    Held(Request),
    /// The target's software, for an accumulate or a packed transfer.
    Software {
        ticket: Ticket,
        is_read: bool,
        is_put: bool,
    },
    NotifyLocal(Arc<LocalSegment>, u32),
    /// Nothing: it is a read of a deleted segment.
    Unserved,
}

struct InFlight {
    number: u64,
    effect: Effect,
    pending: Pending,
}

struct Waiting {
    number: u64,
    /// The bytes that have started, or the post that a flush asks about.
    done: u64,
    /// `None` for a flush.
    op: Option<OwnedOp>,
}

#[derive(Default)]
pub struct TxQueue {
    rank: Rank,
    routes: Routes,
    /// `None` until the peer has answered the subscription.
    segments: Option<Arc<SegmentList>>,
    in_flight: VecDeque<InFlight>,
    bytes_in_flight: u64,
    /// Those in flight that the provider does not order, and those that need this rank's software.
    unordered: u32,
    attended: u32,
    /// The messages among them that are held, and whether the provider has refused the first.
    held: u32,
    is_held_refused: bool,
    backlog: VecDeque<Waiting>,
    blocked: Option<Blocked>,
    retired: u64,
    /// The numbers of the latest post, of the latest with a notification, of the latest that a
    /// flush has asked about, and of the latest that the peer has confirmed.
    posted: u64,
    notified: u64,
    flush_requested: u64,
    flushed: u64,
    /// An operation has failed. Nothing starts or retires until the peer counts as gone.
    is_broken: bool,
    failed: FailedPosts,
}

impl TxQueue {
    pub fn new(context: &Context, resources: &Resources, rank: Rank) -> Self {
        let mut tx = Self { rank, ..Self::default() };
        let peer = context.directory.address(rank);
        match peer.and_then(|peer| Routes::new(&context.cards, resources.endpoints(), &peer)) {
            Ok(routes) => tx.routes = routes,
            Err(error) => tx.break_off(context, error.to_string()),
        }
        tx.segments = context.messenger.lock().and_then(|mut worker| worker.segment_list(rank));
        tx
    }

    /// Starts as much of a post as can start, and keeps the rest.
    #[inline(always)]
    pub fn post(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        number: u64,
        ops: &[RmaOp<'_>],
    ) {
        self.posted = number;
        self.advance(context, resources);
        for op in ops {
            if let RmaOp::Notify { .. } = op {
                self.notified = number;
            }
            let mut done = 0;
            if self.backlog.is_empty() {
                self.blocked = self.start(context, resources, (number, op), &mut done).err();
            }
            if self.blocked.is_some() {
                self.backlog.push_back(Waiting { number, done, op: Some(OwnedOp::new(op)) });
            }
        }
    }

    /// Retires what is complete, and starts what that has unblocked. Says whether anything moved.
    #[inline]
    pub fn advance(&mut self, context: &Context, resources: &mut Resources) -> bool {
        let before = (self.retired, self.in_flight.len(), self.held);
        // It is read first, so that all that completed before the peer went counts as complete.
        let state = context.directory.state(self.rank);
        self.retire(context, resources);
        if state != PeerState::Present {
            return self.abandon(context, resources, state);
        }
        if self.held > 0 {
            self.start_held(context, resources);
        }
        if !self.backlog.is_empty() {
            self.start_backlog(context, resources);
        }
        (self.retired, self.in_flight.len(), self.held) != before
    }

    /// All posts before this number are complete.
    #[inline]
    pub fn first_incomplete(&self) -> u64 {
        let in_flight = self.in_flight.iter().map(|earlier| earlier.number);
        let waiting = self.backlog.iter().map(|waiting| waiting.number);
        in_flight.chain(waiting).find(|&number| number != NO_POST).unwrap_or(u64::MAX)
    }

    /// Whether the peer has set the notifications of the posts up to `number`. If not, it is asked.
    pub fn await_notifications(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        number: u64,
    ) -> bool {
        let needed = self.notified.min(number);
        if self.flush_requested.max(self.flushed) < needed {
            self.flush_requested = self.notified;
            self.backlog.push_back(Waiting { number: NO_POST, done: self.notified, op: None });
            self.advance(context, resources);
        }
        self.flushed >= needed
    }

    pub fn note_flushed(&mut self, number: u64) {
        self.flushed = self.flushed.max(number);
    }

    /// Takes a list of the peer's segments, and says whether no RMA on a deleted one is in flight.
    pub fn apply_list(&mut self, list: &Arc<SegmentList>) -> bool {
        if self.segments.as_ref().is_none_or(|known| known.version < list.version) {
            self.segments = Some(list.clone());
        }
        !self.in_flight.iter().any(|earlier| {
            matches!(earlier.effect, Effect::Write(access) | Effect::Read(access)
                if list.is_deleted(access.generation))
        })
    }

    /// Whether a request still needs this rank's segment `generation`.
    pub fn uses(&self, generation: u64) -> bool {
        let is_it = |segment: &QueueSegment| segment.0.segment.generation() == generation;
        self.in_flight
            .iter()
            .any(|it| matches!(&it.pending, Pending::Card(_, Some(used)) if is_it(used)))
            || self.backlog.iter().flat_map(|waiting| &waiting.op).any(|op| op.uses(generation))
    }

    /// See [`PutWatch`].
    pub fn drop_notifications_behind_puts(&mut self, context: &Context) {
        let (mut watch, count) = (PutWatch::default(), self.in_flight.len());
        self.in_flight.retain(|earlier| {
            watch.has_seen_put |= matches!(earlier.pending, Pending::Software { is_put: true, .. });
            !(watch.has_seen_put
                && matches!(earlier.pending, Pending::Held(Request::Notify { .. })))
        });
        let dropped = (count - self.in_flight.len()) as u32;
        (self.held, self.attended) = (self.held - dropped, self.attended - dropped);
        self.unordered -= dropped * u32::from(!context.guarantees.orders(&Effect::Message));
        self.backlog.retain(|waiting| watch.keeps(waiting.op.as_ref()));
        self.blocked = self.blocked.filter(|_| !self.backlog.is_empty());
        self.is_held_refused &= self.held > 0;
    }

    pub fn limit_after_purge(&mut self, earlier_purge: u64) {
        limit_after_purge(&mut self.backlog, self.rank, |waiting| waiting.number > earlier_purge);
    }

    /// How a complete post ended.
    pub fn result(&self, number: u64) -> Result<(), Failure> {
        self.failed.result(number, self.rank)
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.backlog.is_empty()
    }

    #[inline(always)]
    pub fn has_unconfirmed_notifications(&self) -> bool {
        self.flushed < self.notified
    }

    /// Why it needs `advance` even if the program never waits.
    #[inline(always)]
    pub fn needs_progress(&self) -> Option<Blocked> {
        if self.is_held_refused {
            return Some(Blocked::Refused);
        }
        self.blocked.or((self.attended > 0).then_some(Blocked::Waiting))
    }

    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// Grows whenever an operation completes.
    pub fn retired(&self) -> u64 {
        self.retired
    }

    /// Whether it waits for the cards, and not for a packet or for the peer to count as gone.
    pub fn waits_for_cards(&self) -> bool {
        let is_card = |front: &InFlight| matches!(front.pending, Pending::Card(..));
        !self.is_broken
            && (self.needs_progress() == Some(Blocked::Refused)
                || self.in_flight.front().is_some_and(is_card))
    }
}
