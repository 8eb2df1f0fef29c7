//! Taking posts and messages, and seeing to it that they leave.

use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use super::Worker;
use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::ofi::am::item::{Item, MESSAGES};
use crate::transport::ofi::am::packet::Record;
use crate::transport::ofi::completion::{self, Ticket};
use crate::transport::request::{Direction, Failure, RmaOp};

/// The longest that a packed notification, read or message waits for more to share its packet, if
/// the caller makes no further call. Plain writes, which nobody can be waiting for, wait for the
/// progress thread's next check, since setting a timer costs a virtual machine as much as a send.
const PACKING_DELAY: Duration = Duration::from_micros(100);

impl Worker {
    #[inline(always)]
    pub fn post(&mut self, queue: usize, rank: Rank, ops: &[RmaOp<'_>]) -> Ticket {
        match self.directory.state(rank) {
            PeerState::Present => {
                let is_urgent = matches!(ops.last(), Some(RmaOp::Notify { .. }));
                let is_awaited = !matches!(
                    ops.last(),
                    Some(
                        RmaOp::Write(_)
                            | RmaOp::Accumulate(..)
                            | RmaOp::Packed(Direction::Write, ..)
                    )
                );
                self.submit(queue, rank, ops.iter().map(Item::Op), (is_urgent, is_awaited))
            }
            gone => self.post_to_absent(queue, rank, ops, gone),
        }
    }

    #[cold]
    fn post_to_absent(
        &mut self,
        queue: usize,
        rank: Rank,
        ops: &[RmaOp<'_>],
        gone: PeerState,
    ) -> Ticket {
        self.posts += 1;
        let outcome = completion::post_to_absent(rank, ops, gone);
        if let Err(failure) = outcome {
            self.resources.status[queue].fail(self.posts, failure);
            self.busy.0.fetch_or(1 << queue, Release);
        }
        Ticket::Settled(outcome)
    }

    pub fn send(&mut self, rank: Rank, parts: &[&[u8]], confirmed: bool) -> Ticket {
        match self.directory.state(rank) {
            PeerState::Present => {
                let message = std::iter::once(Item::ActiveMessage { parts, confirmed });
                self.submit(MESSAGES, rank, message, (true, true))
            }
            PeerState::Left => Ticket::Settled(Ok(())),
            PeerState::Dead => Ticket::Settled(Err(Failure::Dead(rank))),
        }
    }

    /// The peer may be waiting for a post that `is_urgent`, and either side for one that `is_awaited`.
    #[inline(always)]
    pub(super) fn submit<'a>(
        &mut self,
        queue: usize,
        rank: Rank,
        items: impl Iterator<Item = Item<'a>>,
        (is_urgent, is_awaited): (bool, bool),
    ) -> Ticket {
        self.posts += 1;
        let (number, resources) = (self.posts, &mut self.resources);
        let peer = self.peers.get(resources, rank);
        let (is_packing, sender) = (peer.is_packing(), &mut peer.sender);
        let was_flowing = sender.tx(queue).backlog.is_empty();
        if sender.submit(resources, (queue, number), items) {
            sender.send_unless_packing(resources, self.waits, is_urgent, is_packing);
        } else if was_flowing {
            // An item that has just got stuck may have a question for the peer.
            sender.flush(resources, false);
        }
        if sender.tx(queue).note_post(number) {
            self.active[queue].push(rank);
            self.busy.0.fetch_or(1 << queue, Release);
        }
        if !is_packing || (is_awaited && !self.has_short_timer) {
            self.follow_up(rank, is_awaited);
        }
        Ticket::Posted { rank, queue: queue as u8, number }
    }

    /// Sends what is due to a peer, and sees to it that the rest follows with no further call.
    pub fn flush(&mut self, rank: Rank) {
        self.peers.get(&mut self.resources, rank).sender.flush(&mut self.resources, false);
        self.follow_up(rank, true);
    }

    #[inline]
    pub(super) fn follow_up(&mut self, rank: Rank, is_awaited: bool) {
        let connection = &self.peer(rank).sender.connection;
        let must_retry = connection.must_retry() && connection.closed().is_none();
        let has_work = must_retry || (connection.has_data() && connection.may_transmit());
        if has_work {
            self.peers.flush_later(rank);
        }
        let has_work = self.peers.acknowledge_later(rank) | has_work;
        // A poll ends by flushing.
        if !has_work || self.is_polling() {
            return;
        }
        if !(is_awaited || must_retry) || !self.peer(rank).is_packing() {
            self.alarm.request_progress();
        } else if !std::mem::replace(&mut self.has_short_timer, true) {
            self.alarm.request_progress_within(PACKING_DELAY);
        }
    }

    /// Sends a record of the transport's own.
    pub fn send_control(&mut self, rank: Rank, record: Record) {
        if self.directory.state(rank) == PeerState::Present {
            let peer = self.peers.get(&mut self.resources, rank);
            peer.sender.send_control(&mut self.resources, record, &[]);
            self.flush(rank);
        }
    }

    /// Tells the peers that this rank leaves in good order.
    pub fn send_fin(&mut self) {
        self.resources.endpoint.stop_injecting();
        for rank in self.contacted().to_vec() {
            if self.peer(rank).sender.connection.closed().is_none() {
                self.send_control(rank, Record::Fin {});
            }
        }
    }

    pub fn has_sent_everything(&self) -> bool {
        !self.resources.endpoint.has_sends_in_flight() && !self.peers.needs_retry()
    }
}
