//! One queue of the RMA path, across all peers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::resources::{Blocked, Resources};
use super::tx_queue::TxQueue;
use crate::peer_state::PeerState;
use crate::transport::ofi::completion::{self, Remaining, Ticket};
use crate::transport::ofi::segments::SegmentList;
use crate::transport::request::{Failure, RmaOp};
use crate::{Rank, log};

struct Peer {
    tx: TxQueue,
    /// Whether it is in the list of that name.
    is_active: bool,
    is_unconfirmed: bool,
    /// What had completed at the last health check, and for how long that has not changed.
    retired: u64,
    stalled_for: Duration,
}

/// Every list has indices into `peers`.
#[derive(Default)]
pub struct Queue {
    peers: Vec<(Rank, Peer)>,
    index_of: BTreeMap<Rank, usize>,
    /// The peers that may have requests outstanding.
    active: Vec<usize>,
    /// Those that may not have set all notifications.
    unconfirmed: Vec<usize>,
    /// The number of the latest post.
    posts: u64,
    /// Why a request needs `advance` even if the program never waits.
    needs_progress: Option<Blocked>,
    pub resources: Resources,
}

impl Queue {
    pub fn new(queue: usize) -> Self {
        Self { resources: Resources::new(queue), ..Self::default() }
    }

    #[inline(always)]
    pub fn post(&mut self, context: &Context, rank: Rank, ops: &[RmaOp<'_>]) -> Ticket {
        self.posts += 1;
        let (number, state) = (self.posts, context.directory.state(rank));
        if state != PeerState::Present {
            let outcome = completion::post_to_absent(rank, ops, state);
            return Ticket::Settled(
                outcome.inspect_err(|&failure| self.resources.status.fail(number, failure)),
            );
        }
        let index =
            self.index_of.get(&rank).copied().unwrap_or_else(|| self.add_peer(context, rank));
        self.peers[index].1.tx.post(context, &mut self.resources, number, ops);
        self.list(index);
        Ticket::Posted { rank, queue: self.resources.queue as u8, number }
    }

    #[cold]
    fn add_peer(&mut self, context: &Context, rank: Rank) -> usize {
        let (tx, stalled_for) = (TxQueue::new(context, &self.resources, rank), Duration::ZERO);
        self.peers.push((
            rank,
            Peer { tx, is_active: false, is_unconfirmed: false, retired: 0, stalled_for },
        ));
        self.index_of.insert(rank, self.peers.len() - 1);
        self.peers.len() - 1
    }

    /// Enters a peer in the lists that its state calls for.
    #[inline(always)]
    fn list(&mut self, index: usize) {
        let peer = &mut self.peers[index].1;
        self.needs_progress = self.needs_progress.max(peer.tx.needs_progress());
        if !peer.tx.is_idle() && !std::mem::replace(&mut peer.is_active, true) {
            self.active.push(index);
        }
        if peer.tx.has_unconfirmed_notifications()
            && !std::mem::replace(&mut peer.is_unconfirmed, true)
        {
            self.unconfirmed.push(index);
        }
    }

    /// Retires and starts what it can for every peer, and says whether anything moved.
    #[inline]
    pub fn advance(&mut self, context: &Context) -> bool {
        let (mut moved, mut needs_progress) = (false, None);
        self.active.retain(|&index| {
            let peer = &mut self.peers[index].1;
            moved |= peer.tx.advance(context, &mut self.resources);
            needs_progress = needs_progress.max(peer.tx.needs_progress());
            peer.is_active = !peer.tx.is_idle();
            peer.is_active
        });
        self.needs_progress = needs_progress;
        moved
    }

    #[inline(always)]
    pub fn needs_progress(&self) -> Option<Blocked> {
        self.needs_progress
    }

    /// Whether a wait or a collective has anything to do.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        !self.active.is_empty()
            || !self.unconfirmed.is_empty()
            || self.resources.status.has_failure()
    }

    #[inline(always)]
    pub fn latest_post(&self) -> u64 {
        self.posts
    }

    /// Whether the posts up to `number` are complete, as of the last `advance`. Only those to
    /// `targets` count, if it is given.
    #[inline]
    pub fn is_complete(&self, number: u64, targets: Option<&[Rank]>) -> bool {
        let mut peers = self.active.iter().map(|&index| &self.peers[index]);
        peers.all(|(rank, peer)| {
            peer.tx.first_incomplete() > number || !self.counts(*rank, peer, number, targets)
        })
    }

    /// Purged requests still travel, and must not land after a collective with their target.
    fn counts(&self, rank: Rank, peer: &Peer, number: u64, targets: Option<&[Rank]>) -> bool {
        match targets {
            Some(ranks) => ranks.binary_search(&rank).is_ok(),
            None => peer.tx.posted().min(number) > self.resources.status.purged(),
        }
    }

    /// Calls `missing` for each peer that may not have set the notifications of the posts up to
    /// `number`, and asks it to say when it has.
    pub fn await_notifications(
        &mut self,
        context: &Context,
        (number, targets): (u64, Option<&[Rank]>),
        mut missing: impl FnMut(Rank),
    ) {
        for position in (0..self.unconfirmed.len()).rev() {
            let index = self.unconfirmed[position];
            let (rank, ref peer) = self.peers[index];
            let is_present = context.directory.state(rank) == PeerState::Present;
            if !is_present || !peer.tx.has_unconfirmed_notifications() {
                self.peers[index].1.is_unconfirmed = false;
                self.unconfirmed.swap_remove(position);
            } else if self.counts(rank, peer, number, targets)
                && !self.peers[index].1.tx.await_notifications(context, &mut self.resources, number)
            {
                self.list(index);
                missing(rank);
            }
        }
    }

    /// Adds what term still has to wait for among the posts up to `number`, purged or not.
    pub fn remaining(&mut self, context: &Context, number: u64, remaining: &mut Remaining) {
        for (rank, peer) in self.active.iter().map(|&index| &self.peers[index]) {
            if peer.tx.first_incomplete() <= number {
                // A transfer in packets retires only at its end, however long it takes.
                let packets =
                    context.messenger.lock().map(|mut it| it.peer(*rank).sender.progress());
                remaining.progress += peer.tx.retired() + packets.unwrap_or(0);
                remaining.ranks.push((*rank, true));
            }
        }
        let all: Vec<Rank> = self.index_of.keys().copied().collect();
        self.await_notifications(context, (number, Some(&all)), |rank| {
            remaining.ranks.push((rank, false))
        });
    }

    fn tx(&mut self, rank: Rank) -> Option<&mut TxQueue> {
        Some(&mut self.peers[*self.index_of.get(&rank)?].1.tx)
    }

    /// `None` while the post is under way, as of the last `advance`.
    pub fn outcome(&mut self, rank: Rank, number: u64) -> Option<Result<(), Failure>> {
        let tx = self.tx(rank)?;
        (tx.first_incomplete() > number).then(|| tx.result(number))
    }

    pub fn purge(&mut self, context: &Context, discard: bool) {
        let earlier = self.resources.status.purge(self.posts);
        for &index in &self.active {
            let tx = &mut self.peers[index].1.tx;
            tx.drop_notifications_behind_puts(context);
            if discard {
                tx.limit_after_purge(earlier);
            }
        }
    }

    pub fn note_flushed(&mut self, rank: Rank, number: u64) {
        self.tx(rank).into_iter().for_each(|tx| tx.note_flushed(number));
    }

    /// Takes a list of a peer's segments, and says whether no RMA on a deleted one is in flight.
    pub fn apply_list(&mut self, rank: Rank, list: &Arc<SegmentList>) -> bool {
        self.tx(rank).is_none_or(|tx| tx.apply_list(list))
    }

    /// Lets go of one of this rank's segments, unless a request still needs it.
    pub fn release_segment(&mut self, generation: u64) -> bool {
        !self.active.iter().any(|&index| self.peers[index].1.tx.uses(generation))
            && self.resources.release_segment(generation)
    }

    /// Called once per `period`. It names a peer that the cards have not reached for `timeout`.
    pub fn check_health(&mut self, context: &Context, period: Duration, timeout: Duration) {
        for &index in &self.active {
            let (rank, peer) = &mut self.peers[index];
            let retired = std::mem::replace(&mut peer.retired, peer.tx.retired());
            let before = std::mem::take(&mut peer.stalled_for);
            if retired == peer.retired && peer.tx.waits_for_cards() {
                peer.stalled_for = before + period;
            }
            if before <= timeout && peer.stalled_for > timeout {
                let (who, network) =
                    (context.directory.describe(*rank), &context.directory.description);
                log::line(format_args!(
                    "{who} has not answered for {timeout:?} ({network}): it may be stopped, or \
                     unreachable on one of these cards; still waiting"
                ));
            }
        }
    }
}
