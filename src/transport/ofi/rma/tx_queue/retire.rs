//! Ending operations in order: when they complete, when one fails, and when the peer goes.

use std::ffi::c_int;

use super::{InFlight, Pending, TxQueue};
use crate::peer_state::PeerState;
use crate::transport::ofi::rma::context::Context;
use crate::transport::ofi::rma::order::Effect;
use crate::transport::ofi::rma::resources::Resources;
use crate::transport::request::Failure;

impl TxQueue {
    #[inline]
    pub(super) fn retire(&mut self, context: &Context, resources: &mut Resources) {
        while let Some(front) = self.in_flight.front() {
            let is_complete = match &front.pending {
                Pending::Card(slot, _) => match slot.outcome() {
                    Some(Err(code)) => return self.fail(context, resources, code),
                    outcome => outcome.is_some(),
                },
                Pending::Held(_) => false,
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
            Pending::NotifyLocal(..) | Pending::Held(_) | Pending::Software { .. } => {}
        }
    }

    #[cold]
    pub(super) fn look_for_failure(&mut self, context: &Context, resources: &Resources) {
        let code = self.in_flight.iter().find_map(|earlier| match &earlier.pending {
            Pending::Card(slot, _) => slot.outcome()?.err(),
            _ => None,
        });
        code.inspect(|&code| self.fail(context, resources, code));
    }

    #[cold]
    pub(super) fn fail(&mut self, context: &Context, resources: &Resources, code: c_int) {
        if !self.is_broken {
            let cause = resources.endpoint(0).domain.explain(code);
            self.break_off(context, format!("the connection failed: {cause}"));
        }
    }

    /// The peer has usually gone. If not, the health check of its connection gives up on it.
    pub(super) fn break_off(&mut self, context: &Context, cause: String) {
        self.is_broken = true;
        if let Some(mut worker) = context.messenger.lock() {
            worker.peer(self.rank).sender.connection.fail(cause);
        }
    }

    /// Completes everything, because the peer has gone. Only reads fail if it left in good order.
    #[cold]
    pub(super) fn abandon(
        &mut self,
        context: &Context,
        resources: &mut Resources,
        state: PeerState,
    ) -> bool {
        let (first, rank) = (self.first_incomplete(), self.rank);
        let has_left = state == PeerState::Left;
        if !has_left && first != u64::MAX {
            self.failed.note_death((first, self.posted), rank, &mut resources.status);
        }
        for InFlight { number, effect, pending } in std::mem::take(&mut self.in_flight) {
            match pending {
                Pending::Card(slot, segment) => {
                    let is_read = matches!(effect, Effect::Read(_));
                    if has_left && is_read && slot.outcome() != Some(Ok(())) {
                        self.finish(resources, number, Pending::Unserved);
                    }
                    resources.free_when_complete(slot, segment, is_read);
                }
                Pending::Software { ticket, is_read: true, .. }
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
        (self.held, self.is_held_refused, self.flushed) = (0, false, self.notified);
        first != u64::MAX
    }
}
