//! The transport's state, all under one lock, and the calls that post to it.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::Ticket;
use super::backlog::Item;
use super::departure::Departure;
use super::descriptors::Sockets;
use super::libfabric::{Buffer, Completion};
use super::link::{Breakage, Link};
use super::open::Directory;
use super::peer::Peer;
use super::port::{LETTERS, Port, Tag};
use super::schedule::{POLLING_LEASE, Schedule};
use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::request::{AmHandler, Failure, RmaOp};

/// The longest that a packed post waits for company if the caller neither polls nor waits.
const HOLD_MAX: Duration = Duration::from_micros(100);
/// The same for plain writes, which nobody can be waiting for. The alarm of a caller that has just
/// polled is early enough, and setting a timer costs a virtual machine as much as a send.
const WRITE_HOLD_MAX: Duration = POLLING_LEASE;
/// How long an acknowledgement that nobody waits for may poll for a packet to ride on.
const ACKNOWLEDGEMENT_DELAY: Duration = Duration::from_millis(1);

/// What callers read without the lock. It is written under the lock.
pub struct Published {
    /// Each rank's [`PeerState`]. Release stores pair with acquire loads, so that whoever sees a
    /// rank gone also sees all that it sent.
    pub peer_state: Box<[AtomicU8]>,
    /// A bit for each queue that may have requests outstanding or a failure. It is cleared with
    /// release, which pairs with a waiter's acquire and shows it the data of completed reads.
    pub busy_queues: AtomicU32,
}

/// What a post ends in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Write,
    Read,
    /// A notification or a letter, which the peer may be waiting for.
    Signal,
}

pub struct Engine {
    pub port: Port,
    /// By rank; `contacted` lists those that exist.
    pub peers: Vec<Option<Box<Peer>>>,
    pub contacted: Vec<Rank>,
    pub directory: Directory,
    pub published: Arc<Published>,
    pub inbox: Arc<dyn AmHandler>,
    /// The number of the latest post.
    pub posts: u64,

    /// Peers that the next pass flushes.
    pub pending: Vec<Rank>,
    /// Peers that get a packet at `schedule.debts_due` if none has left by then.
    pub owing: Vec<Rank>,
    pub schedule: Schedule,

    /// A thread is in a pass. It may have let go of the lock to deliver a letter.
    pub in_pass: bool,
    pub completions: Vec<Completion<Tag>>,
    /// Receive buffers that the provider has yet to take.
    pub unposted: Vec<Buffer>,

    pub notices: mpsc::Receiver<(Rank, PeerState)>,
    pub departures: Vec<Departure>,
    pub sockets: Option<Sockets>,
    pub link_timeout: Duration,
}

// SAFETY: libfabric's objects may move between threads that take turns, and every `Rc` and pointer
// in the engine stays within it.
unsafe impl Send for Engine {}

impl Engine {
    /// The peer, made on first use, and the port.
    #[inline]
    pub fn peer(&mut self, rank: Rank) -> (&mut Peer, &mut Port) {
        if self.peers[usize::from(rank)].is_none() {
            self.contact(rank);
        }
        (self.peers[usize::from(rank)].as_mut().expect("just made"), &mut self.port)
    }

    #[cold]
    fn contact(&mut self, rank: Rank) {
        let card = &self.directory.cards[usize::from(rank)];
        let address = self.port.endpoint.insert(&card.name);
        let mut link = Link::new(rank, *address.as_ref().unwrap_or(&0), card.token);
        if let Err(error) = address {
            link.give_up(Breakage::Other(error.to_string()));
        }
        if self.departures.iter().any(|departure| departure.rank == rank) {
            link.give_up(Breakage::Other("it has gone".into()));
        }
        self.sockets.iter_mut().for_each(|sockets| sockets.add_peer(&card.name));
        self.port.new_connection = true;
        self.peers[usize::from(rank)] = Some(Box::new(Peer::new(link)));
        self.contacted.push(rank);
    }

    #[inline]
    pub fn peer_state(&self, rank: Rank) -> PeerState {
        // The lock orders it.
        super::decode_presence(self.published.peer_state[usize::from(rank)].load(Relaxed))
    }

    #[inline]
    pub fn post(&mut self, queue: usize, rank: Rank, steps: &[RmaOp<'_>]) -> Ticket {
        match self.peer_state(rank) {
            PeerState::Present => {
                let ending = match steps.last() {
                    Some(RmaOp::Notify { .. }) => Ending::Signal,
                    Some(RmaOp::Read(_) | RmaOp::NotifyLocal { .. }) => Ending::Read,
                    _ => Ending::Write,
                };
                self.submit(queue, rank, steps.iter().map(Item::RmaOp), ending)
            }
            gone => self.post_to_absent(queue, rank, steps, gone),
        }
    }

    pub fn send(&mut self, rank: Rank, parts: &[&[u8]], confirmed: bool) -> Ticket {
        match self.peer_state(rank) {
            PeerState::Present => {
                let letter = [Item::ActiveMessage { parts, confirmed }];
                self.submit(LETTERS, rank, letter.into_iter(), Ending::Signal)
            }
            PeerState::Left => Ticket::Settled(Ok(())),
            PeerState::Dead => Ticket::Settled(Err(Failure::Dead(rank))),
        }
    }

    #[cold]
    fn post_to_absent(
        &mut self,
        queue: usize,
        rank: Rank,
        steps: &[RmaOp<'_>],
        gone: PeerState,
    ) -> Ticket {
        let failure = if gone == PeerState::Dead {
            Failure::Dead(rank)
        } else if steps.iter().any(|step| matches!(step, RmaOp::Read(_))) {
            Failure::Unserved(rank)
        } else {
            for step in steps {
                if let RmaOp::NotifyLocal { local, id } = step {
                    local.notify(*id, 1);
                }
            }
            return Ticket::Settled(Ok(()));
        };
        self.port.queues[queue].failure.get_or_insert(failure);
        self.published.busy_queues.fetch_or(1 << queue, Release);
        Ticket::Settled(Err(failure))
    }

    #[inline(always)]
    fn submit<'a>(
        &mut self,
        queue: usize,
        rank: Rank,
        items: impl Iterator<Item = Item<'a>>,
        ending: Ending,
    ) -> Ticket {
        self.posts += 1;
        let number = self.posts;
        let (peer, port) = self.peer(rank);
        let index = peer.lane(queue);
        let was_flowing = peer.lanes[index].backlog.is_empty();
        for item in items {
            peer.submit(port, index, number, item);
        }
        let lane = &mut peer.lanes[index];
        lane.posted = number;
        let newly_active = !std::mem::replace(&mut lane.listed, true);

        // A step that has just got stuck may have a question for the peer.
        let got_stuck = was_flowing && !lane.backlog.is_empty();
        let (link, signals) = (&mut peer.link, ending == Ending::Signal);
        let is_lone =
            was_flowing && link.has_cargo() && link.starts_burst(port.epoch, signals, peer.pending);
        if got_stuck || is_lone {
            peer.flush(port, false);
            peer.link.note_burst_send();
        }
        let hurry = ending != Ending::Write || peer.link.blocked;
        if !peer.pending || (hurry && !peer.hurried) {
            self.follow_up(rank, hurry);
        }
        if newly_active {
            self.port.queues[queue].active.push(rank);
            self.published.busy_queues.fetch_or(1 << queue, Release);
        }
        Ticket::Posted { rank, queue: queue as u8, number }
    }

    /// Sends what is due to a peer, and sees to it that the rest follows with no further call.
    pub fn flush(&mut self, rank: Rank) {
        let (peer, port) = self.peer(rank);
        peer.flush(port, false);
        self.follow_up(rank, true);
    }

    fn follow_up(&mut self, rank: Rank, hurry: bool) {
        let Some(peer) = &mut self.peers[usize::from(rank)] else { return };
        let link = &peer.link;
        let can_send = link.has_cargo() && link.may_transmit(&self.port);
        if link.broken.is_none() && (link.blocked || can_send) {
            if !std::mem::replace(&mut peer.pending, true) {
                self.pending.push(rank);
            }
            peer.hurried |= hurry;
            // A pass ends by flushing, and by setting the alarm itself.
            if !self.in_pass {
                let hold = if hurry { HOLD_MAX } else { WRITE_HOLD_MAX };
                self.schedule.wake_by(Instant::now() + hold);
            }
        }
        self.note_debts(rank);
        self.seal_sockets();
    }

    pub fn note_debts(&mut self, rank: Rank) {
        let Some(peer) = &mut self.peers[usize::from(rank)] else { return };
        if !peer.owing && peer.link.owes() && peer.link.broken.is_none() {
            peer.owing = true;
            self.owing.push(rank);
            let delayed = || Instant::now() + ACKNOWLEDGEMENT_DELAY;
            let due = *self.schedule.debts_due.get_or_insert_with(delayed);
            if !self.in_pass {
                self.schedule.wake_by(due);
            }
        }
    }

    /// Makes the end of this pass flush the peer.
    pub fn flush_later(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.peer(rank).0.pending, true) {
            self.pending.push(rank);
        }
    }

    #[inline]
    pub fn seal_sockets(&mut self) {
        if self.port.new_connection {
            self.port.new_connection = self.sockets.as_mut().is_some_and(|sockets| !sockets.seal());
        }
    }
}
