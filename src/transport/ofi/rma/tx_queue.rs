//! The requests of one queue to one peer: starting them in order, and retiring them in order.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Arc;

use super::context::Context;
use super::notification::{Message, Request};
use super::order::{Access, Effect};
use super::resources::{Blocked, QueueSegment, Resources};
use super::route::Routes;
use super::slots::Slot;
use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::backlog::{OwnedOp, limit_after_purge};
use crate::transport::ofi::completion::{FailedPosts, Ticket};
use crate::transport::ofi::libfabric::{PostError, RemoteBytes, SendMode, WriteMode};
use crate::transport::ofi::segments::SegmentList;
use crate::transport::request::{Failure, RmaOp, RmaRange};

/// The most operations, and bytes, in flight. A notification of another queue may wait behind them.
const IN_FLIGHT_MAX: usize = 96;
const BYTES_IN_FLIGHT_MAX: u64 = 32 << 20;
/// Transfers from this size on are spread over all routes.
const BULK_MIN: u64 = 128 << 10;
/// The number of a flush, which belongs to no post.
const NO_POST: u64 = 0;

/// What an operation in flight waits for.
enum Pending {
    /// The provider's completion. A transfer keeps its segment registered until then.
    Card(Slot, Option<Arc<QueueSegment>>),
    /// The target's software, for an accumulate or a packed transfer.
    Software {
        ticket: Ticket,
        is_read: bool,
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
        let before = (self.retired, self.in_flight.len());
        // It is read first, so that all that completed before the peer went counts as complete.
        let state = context.directory.state(self.rank);
        self.retire(context, resources);
        if state != PeerState::Present {
            return self.abandon(context, resources, state);
        }
        if !self.backlog.is_empty() {
            self.start_backlog(context, resources);
        }
        (self.retired, self.in_flight.len()) != before
    }

    fn start_backlog(&mut self, context: &Context, resources: &mut Resources) {
        while let Some(mut waiting) = self.backlog.pop_front() {
            let Waiting { number, ref mut done, ref op } = waiting;
            let started = match op {
                Some(op) => self.start(context, resources, (number, &op.borrow()), done),
                None => {
                    let flush = Request::Flush { queue: resources.queue as u8, number: *done };
                    self.send(context, resources, NO_POST, flush)
                }
            };
            self.blocked = started.err();
            if self.blocked.is_some() {
                self.backlog.push_front(waiting);
                break;
            }
        }
        self.retire(context, resources);
    }

    #[inline(always)]
    fn start(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        (number, op): (u64, &RmaOp<'_>),
        done: &mut u64,
    ) -> Result<(), Blocked> {
        match *op {
            RmaOp::Write(ref range) => {
                self.transfer(context, resources, (number, range, true), done)
            }
            RmaOp::Read(ref range) => {
                self.transfer(context, resources, (number, range, false), done)
            }
            RmaOp::Notify { remote, id, value } => {
                let request = Request::Notify { generation: remote.generation, id, value };
                self.send(context, resources, number, request)
            }
            RmaOp::Accumulate(..) | RmaOp::Packed(..) => {
                self.admit(context, resources, &Effect::Packets)?;
                let mut worker = context.messenger.lock().ok_or(Blocked::Waiting)?;
                let ticket = worker.post(resources.queue, self.rank, std::slice::from_ref(op));
                let pending = Pending::Software { ticket, is_read: op.is_read() };
                self.push(context, number, Effect::Packets, pending);
                Ok(())
            }
            RmaOp::NotifyLocal { local, id } => {
                self.push(context, number, Effect::Local, Pending::NotifyLocal(local.clone(), id));
                Ok(())
            }
        }
    }

    /// Whether an operation may start now.
    #[inline(always)]
    fn admit(
        &mut self,
        context: &Context,
        resources: &Resources,
        effect: &Effect,
    ) -> Result<(), Blocked> {
        // A provider may reconnect without a word, and nothing must follow an operation that failed.
        if resources.has_failed() && !self.is_broken {
            self.look_for_failure(context, resources);
        }
        let rules = &context.guarantees;
        let has_room =
            self.in_flight.len() < IN_FLIGHT_MAX && self.bytes_in_flight < BYTES_IN_FLIGHT_MAX;
        let is_in_order = || {
            (self.unordered == 0 && rules.orders(effect))
                || self.in_flight.iter().all(|earlier| rules.allows(&earlier.effect, effect))
        };
        (has_room && !self.is_broken && is_in_order()).then_some(()).ok_or(Blocked::Waiting)
    }

    #[inline(always)]
    fn transfer(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        (number, range, is_write): (u64, &RmaRange<'_>, bool),
        done: &mut u64,
    ) -> Result<(), Blocked> {
        let list = self.segments.as_ref().filter(|_| !self.is_broken).ok_or(Blocked::Waiting)?;
        if list.is_deleted(range.remote.generation) {
            if !is_write {
                self.push(context, number, Effect::Local, Pending::Unserved);
            }
            return Ok(());
        }
        if !is_write && list.version < context.list_version(self.rank) {
            return Err(Blocked::Waiting);
        }
        let is_bulk = range.size >= BULK_MIN;
        let ways = if is_bulk { self.routes.routes.len() as u64 } else { 1 };
        let share =
            if ways > 1 { range.size.div_ceil(ways).next_multiple_of(4096) } else { range.size };
        let piece = share.min(context.chunk_size);
        while *done < range.size {
            let (local_offset, remote_offset) =
                (range.local_offset + *done, range.remote_offset + *done);
            let access = Access {
                local: range.local.address().addr() as u64 + local_offset,
                remote: range.remote.base + remote_offset,
                size: piece.min(range.size - *done),
                generation: range.remote.generation,
                route: if ways > 1 { (*done / piece % ways) as u8 } else { 0 },
                is_bulk,
            };
            let effect = if is_write { Effect::Write(access) } else { Effect::Read(access) };
            self.admit(context, resources, &effect)?;
            // It is missing only if the program deleted the segment while it posted.
            let Some(segment) = resources.segment(range.local.generation()) else { return Ok(()) };
            let (slot, route) =
                (resources.take_slot()?, self.routes.routes[usize::from(access.route)]);
            let (key, address) =
                self.routes.keys.locate(range.remote, route.peer_rail, remote_offset);
            let local = segment.0.bytes(route.rail, local_offset, access.size);
            let remote = RemoteBytes { peer: route.address, address, key };
            let (endpoint, mode) =
                (resources.endpoint(route.rail), is_write.then_some(WriteMode::Delivered));
            // SAFETY: the slot and the segment are kept until the completion or the endpoint's end.
            let started = unsafe { endpoint.transfer(mode, local, remote, slot.begin()) };
            let slot = self.check_started(context, resources, started, slot)?;
            self.push(context, number, effect, Pending::Card(slot, Some(segment)));
            *done += access.size;
        }
        Ok(())
    }

    #[inline(always)]
    fn send(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        number: u64,
        request: Request,
    ) -> Result<(), Blocked> {
        self.admit(context, resources, &Effect::Message)?;
        let (mut slot, route, rules) =
            (resources.take_slot()?, self.routes.routes[0], &context.guarantees);
        let (token, from) = (self.routes.token, context.directory.own_rank());
        let message = Message { token, from, list_version: context.list_version(from), request };
        // A fence holds up the endpoint's later operations to this peer too, so it is used sparingly.
        let is_write = |earlier: &InFlight| matches!(earlier.effect, Effect::Write(_));
        let fenced = rules.needs_fence && self.in_flight.iter().any(is_write);
        let mode = SendMode { delivered: !rules.message_after_message, fenced };
        // SAFETY: the slot is free, and is then kept until the completion or the endpoint's end.
        let started = unsafe {
            *slot.message() = message.encode();
            resources.endpoint(route.rail).send_with(
                slot.buffer(route.rail),
                route.address,
                mode,
                slot.begin(),
            )
        };
        let slot = self.check_started(context, resources, started, slot)?;
        self.push(context, number, Effect::Message, Pending::Card(slot, None));
        Ok(())
    }

    #[inline(always)]
    fn check_started(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        started: Result<(), PostError>,
        slot: Slot,
    ) -> Result<Slot, Blocked> {
        let Err(error) = started else { return Ok(slot) };
        resources.free_slot(slot);
        let PostError::Failed(code) = error else { return Err(Blocked::Refused) };
        self.fail(context, resources, code);
        Err(Blocked::Waiting)
    }

    #[inline(always)]
    fn push(&mut self, context: &Context, number: u64, effect: Effect, pending: Pending) {
        self.bytes_in_flight += effect.size();
        self.unordered += u32::from(!context.guarantees.orders(&effect));
        self.attended += u32::from(!matches!(pending, Pending::Card(..)));
        self.in_flight.push_back(InFlight { number, effect, pending });
    }

    #[inline]
    fn retire(&mut self, context: &Context, resources: &mut Resources) {
        while let Some(front) = self.in_flight.front() {
            let is_complete = match &front.pending {
                Pending::Card(slot, _) => match slot.outcome() {
                    Some(Err(code)) => return self.fail(context, resources, code),
                    outcome => outcome.is_some(),
                },
                Pending::Software { ticket, .. } => match context.messenger.outcome(*ticket) {
                    Some(Err(Failure::Unserved(_))) => {
                        self.failed.note_unserved(front.number, self.rank, &mut resources.status);
                        true
                    }
                    outcome => outcome == Some(Ok(())),
                },
                Pending::NotifyLocal(..) | Pending::Unserved => true,
            };
            if !is_complete {
                return;
            }
            let InFlight { number, effect, pending } = self.in_flight.pop_front().expect("seen");
            self.retired += 1;
            self.bytes_in_flight -= effect.size();
            self.unordered -= u32::from(!context.guarantees.orders(&effect));
            self.attended -= u32::from(!matches!(pending, Pending::Card(..)));
            self.finish(resources, number, pending);
        }
    }

    #[inline(always)]
    fn finish(&mut self, resources: &mut Resources, number: u64, pending: Pending) {
        match pending {
            Pending::Card(slot, _) => resources.free_slot(slot),
            Pending::Unserved => {
                self.failed.note_unserved(number, self.rank, &mut resources.status)
            }
            Pending::NotifyLocal(local, id) if !self.failed.is_latest_unserved(number) => {
                local.notify(id, 1);
            }
            Pending::NotifyLocal(..) | Pending::Software { .. } => {}
        }
    }

    #[cold]
    fn look_for_failure(&mut self, context: &Context, resources: &Resources) {
        let code = self.in_flight.iter().find_map(|earlier| match &earlier.pending {
            Pending::Card(slot, _) => slot.outcome()?.err(),
            _ => None,
        });
        code.inspect(|&code| self.fail(context, resources, code));
    }

    #[cold]
    fn fail(&mut self, context: &Context, resources: &Resources, code: c_int) {
        if !self.is_broken {
            let cause = resources.endpoint(0).domain.explain(code);
            self.break_off(context, format!("the connection failed: {cause}"));
        }
    }

    /// The peer has usually gone. If not, the health check of its connection gives up on it.
    fn break_off(&mut self, context: &Context, cause: String) {
        self.is_broken = true;
        if let Some(mut worker) = context.messenger.lock() {
            worker.peer(self.rank).sender.connection.fail(cause);
        }
    }

    /// Completes everything, because the peer has gone. Only reads fail if it left in good order.
    #[cold]
    fn abandon(&mut self, context: &Context, resources: &mut Resources, state: PeerState) -> bool {
        let (first, rank) = (self.first_incomplete(), self.rank);
        let has_left = state == PeerState::Left;
        if !has_left && first != u64::MAX {
            self.failed.note_death((first, self.posted), rank, &mut resources.status);
        }
        for InFlight { number, effect, pending } in std::mem::take(&mut self.in_flight) {
            match pending {
                Pending::Card(slot, segment) => {
                    if has_left
                        && matches!(effect, Effect::Read(_))
                        && slot.outcome() != Some(Ok(()))
                    {
                        self.finish(resources, number, Pending::Unserved);
                    }
                    resources.free_when_complete(slot, segment);
                }
                Pending::Software { ticket, is_read: true }
                    if has_left && context.messenger.outcome(ticket) != Some(Ok(())) =>
                {
                    self.finish(resources, number, Pending::Unserved);
                }
                other if has_left => self.finish(resources, number, other),
                _ => {}
            }
        }
        for waiting in std::mem::take(&mut self.backlog) {
            if has_left && waiting.op.is_some_and(|op| op.is_read()) {
                self.finish(resources, waiting.number, Pending::Unserved);
            }
        }
        (self.bytes_in_flight, self.unordered, self.attended, self.blocked) = (0, 0, 0, None);
        self.flushed = self.notified;
        first != u64::MAX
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
            && (self.blocked == Some(Blocked::Refused)
                || self.in_flight.front().is_some_and(is_card))
    }
}
