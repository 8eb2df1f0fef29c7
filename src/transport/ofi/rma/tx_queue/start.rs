//! Handing operations to the provider, as soon as the order and the limits allow.

use super::{InFlight, NO_POST, Pending, TxQueue, Waiting};
use crate::transport::ofi::libfabric::{PostError, RemoteBytes, SendMode, WriteMode};
use crate::transport::ofi::rma::context::Context;
use crate::transport::ofi::rma::notification::{Message, Request};
use crate::transport::ofi::rma::order::{Access, Effect};
use crate::transport::ofi::rma::resources::{Blocked, Resources};
use crate::transport::ofi::rma::slots::Slot;
use crate::transport::request::{RmaOp, RmaRange};

/// The most operations, and bytes, in flight. A notification of another queue may wait behind them.
const IN_FLIGHT_MAX: usize = 96;
const BYTES_IN_FLIGHT_MAX: u64 = 32 << 20;
/// Transfers from this size on are spread over all routes. A smaller write also waits for earlier
/// writes of this size, since a program may poll it as their flag.
const BULK_MIN: u64 = 128 << 10;

impl TxQueue {
    pub(super) fn start_backlog(&mut self, context: &Context, resources: &mut Resources) {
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
    pub(super) fn start(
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
                let pending =
                    Pending::Software { ticket, is_read: op.is_read(), is_put: op.is_put() };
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
        let count = self.in_flight.len();
        let may_start = self.has_room() && self.may_follow(context, resources, count, effect);
        may_start.then_some(()).ok_or(Blocked::Waiting)
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        self.in_flight.len() < IN_FLIGHT_MAX && self.bytes_in_flight < BYTES_IN_FLIGHT_MAX
    }

    /// Whether the order lets an operation start behind the first `count` of those in flight.
    #[inline(always)]
    fn may_follow(
        &mut self,
        context: &Context,
        resources: &Resources,
        count: usize,
        effect: &Effect,
    ) -> bool {
        // A provider may reconnect without a word, and nothing must follow an operation that failed.
        if resources.has_failed() && !self.is_broken {
            self.look_for_failure(context, resources);
        }
        let rules = &context.guarantees;
        let is_in_order = (self.unordered == 0 && rules.orders(effect))
            || self.in_flight.range(..count).all(|earlier| rules.allows(&earlier.effect, effect));
        is_in_order && !self.is_broken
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

    /// Starts a message, or holds it so that the transfers behind it need not wait as well.
    #[inline(always)]
    fn send(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        number: u64,
        request: Request,
    ) -> Result<(), Blocked> {
        if !self.has_room() {
            return Err(Blocked::Waiting);
        }
        let count = self.in_flight.len();
        let pending =
            if self.held == 0 && self.may_follow(context, resources, count, &Effect::Message) {
                self.start_message(context, resources, request)?
            } else {
                self.held += 1;
                Pending::Held(request)
            };
        self.push(context, number, Effect::Message, pending);
        Ok(())
    }

    /// Starts the held messages whose turn has come, in order.
    pub(super) fn start_held(&mut self, context: &Context, resources: &mut Resources) {
        self.is_held_refused = false;
        for index in 0..self.in_flight.len() {
            let Pending::Held(request) = self.in_flight[index].pending else { continue };
            if !self.may_follow(context, resources, index, &Effect::Message) {
                return;
            }
            match self.start_message(context, resources, request) {
                Ok(pending) => self.in_flight[index].pending = pending,
                Err(blocked) => {
                    self.is_held_refused = blocked == Blocked::Refused;
                    return;
                }
            }
            (self.held, self.attended) = (self.held - 1, self.attended - 1);
        }
    }

    #[inline(always)]
    fn start_message(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        request: Request,
    ) -> Result<Pending, Blocked> {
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
        Ok(Pending::Card(self.check_started(context, resources, started, slot)?, None))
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
}
