//! The peers that this rank has talked to, and the lists of those that need attention.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::{Connection, Ends};
use super::health::{Finding, Health};
use super::issue::Resources;
use super::packet::Kind;
use super::peer_exit::PendingExits;
use super::receiver::Receiver;
use super::sender::Sender;
use crate::peer_state::PeerState;
use crate::transport::ofi::descriptors::Sockets;
use crate::transport::ofi::directory::Directory;
use crate::transport::ofi::segments::KeyFormat;
use crate::{Rank, log};

/// One other rank. It is made when the first packet goes either way.
pub struct Peer {
    pub sender: Sender,
    pub receiver: Receiver,
    health: Health,
    has_answered: bool,
    was_open: bool,
    /// Whether it is in the list of that name.
    to_flush: bool,
    to_acknowledge: bool,
}

impl Peer {
    /// Whether records are waiting for the next flush.
    #[inline(always)]
    pub fn is_packing(&self) -> bool {
        self.to_flush
    }

    /// Whether this rank has given up on it, although it may be alive.
    pub fn is_disconnected(&self) -> bool {
        self.health.is_disconnected()
    }
}

pub struct Peers {
    directory: Arc<Directory>,
    sockets: Arc<Sockets>,
    /// By rank. `contacted` lists those that exist.
    table: Vec<Option<Box<Peer>>>,
    contacted: Vec<Rank>,
    /// Those that the next poll flushes.
    to_flush: Vec<Rank>,
    /// Those that get a delayed acknowledgement, unless another packet has taken it along by then.
    to_acknowledge: Vec<Rank>,
    /// Those that have deferred records here.
    deferring: Vec<Rank>,
    exits: PendingExits,
}

impl Peers {
    pub fn new(directory: Arc<Directory>, sockets: Arc<Sockets>) -> Self {
        let table = (0..directory.size()).map(|_| None).collect();
        let (contacted, to_flush, to_acknowledge, deferring, exits) = Default::default();
        Self { directory, sockets, table, contacted, to_flush, to_acknowledge, deferring, exits }
    }

    /// The peer, which is made on first use.
    #[inline(always)]
    pub fn get(&mut self, resources: &mut Resources, rank: Rank) -> &mut Peer {
        if self.table[usize::from(rank)].is_none() {
            self.contact(resources, rank);
        }
        self.table[usize::from(rank)].as_mut().expect("just made")
    }

    #[cold]
    fn contact(&mut self, resources: &mut Resources, rank: Rank) {
        let endpoint = &mut resources.endpoint;
        let mut ends = Ends { own_rank: self.directory.own_rank(), rank, ..Ends::default() };
        let keys = self.directory.address(rank).and_then(|peer| {
            self.sockets.add_endpoint(&peer.packets);
            (ends.address, ends.token) = (endpoint.raw().insert(&peer.packets)?, peer.token);
            Ok(peer.keys)
        });
        let mut connection = Connection::new(ends, endpoint.caps.is_ip);
        if self.exits.contains(rank) {
            connection.note_peer_gone(endpoint);
        }
        let keys = keys.unwrap_or_else(|error| {
            connection.fail(error.to_string());
            KeyFormat::default()
        });
        self.table[usize::from(rank)] = Some(Box::new(Peer {
            sender: Sender::new(connection, keys),
            receiver: Receiver::default(),
            health: Health::default(),
            has_answered: false,
            was_open: false,
            to_flush: false,
            to_acknowledge: false,
        }));
        self.contacted.push(rank);
    }

    pub fn contacted(&self) -> &[Rank] {
        &self.contacted
    }

    pub fn uses(&self, generation: u64) -> bool {
        let mut peers = self.contacted.iter().flat_map(|&rank| &self.table[usize::from(rank)]);
        peers.any(|peer| peer.sender.uses(generation))
    }

    /// The sender of a packet or a write, unless it is no peer or does not count any more.
    #[inline(always)]
    pub fn hear_from(&mut self, resources: &mut Resources, rank: Rank) -> Option<&mut Peer> {
        if rank == self.directory.own_rank() || usize::from(rank) >= self.table.len() {
            return None;
        }
        if self.directory.state(rank) != PeerState::Present {
            return None;
        }
        if !self.exits.is_empty() {
            self.exits.postpone(rank);
        }
        let peer = self.get(resources, rank);
        // When two ranks connect to each other at once, the handshake may replace the first socket.
        let is_open = peer.sender.connection.is_open();
        let is_new = !std::mem::replace(&mut peer.has_answered, true)
            | (is_open && !std::mem::replace(&mut peer.was_open, true));
        if is_new && resources.endpoint.caps.is_ip {
            self.sockets.note_connection();
        }
        self.flush_later(rank);
        self.table[usize::from(rank)].as_deref_mut()
    }

    /// Makes the next poll flush a peer that exists.
    #[inline(always)]
    pub fn flush_later(&mut self, rank: Rank) {
        if let Some(peer) = &mut self.table[usize::from(rank)]
            && !std::mem::replace(&mut peer.to_flush, true)
        {
            self.to_flush.push(rank);
        }
    }

    /// Lists a peer for a delayed acknowledgement if it needs one, and says whether that is news.
    #[inline(always)]
    pub fn acknowledge_later(&mut self, rank: Rank) -> bool {
        let Some(peer) = &mut self.table[usize::from(rank)] else { return false };
        let is_news = !peer.to_acknowledge && peer.sender.connection.has_pending_ack();
        if is_news {
            peer.to_acknowledge = true;
            self.to_acknowledge.push(rank);
        }
        is_news
    }

    /// Says whether a peer that was waiting has been served.
    #[inline(always)]
    pub fn flush_listed(&mut self, resources: &mut Resources) -> bool {
        let before = self.to_flush.len();
        for index in (0..before).rev() {
            let rank = self.to_flush[index];
            let peer = self.get(resources, rank);
            if peer.sender.needs_flush() || peer.sender.connection.must_retry() {
                peer.sender.flush(resources, false);
            }
            if !peer.sender.connection.must_retry() {
                peer.to_flush = false;
                self.to_flush.swap_remove(index);
                self.acknowledge_later(rank);
            }
        }
        self.to_flush.len() < before
    }

    pub fn has_pending_acks(&self) -> bool {
        !self.to_acknowledge.is_empty()
    }

    pub fn send_pending_acks(&mut self, resources: &mut Resources) {
        while let Some(rank) = self.to_acknowledge.pop() {
            let peer = self.get(resources, rank);
            peer.to_acknowledge = false;
            let connection = &peer.sender.connection;
            if connection.has_pending_ack() && connection.closed().is_none() {
                peer.sender.flush(resources, true);
                self.flush_later(rank);
            }
        }
    }

    pub fn note_deferring(&mut self, rank: Rank) {
        self.deferring.push(rank);
    }

    #[inline(always)]
    pub fn retry_deferred(&mut self, resources: &mut Resources) {
        for index in (0..self.deferring.len()).rev() {
            let rank = self.deferring[index];
            let peer = self.get(resources, rank);
            if peer.receiver.retry_deferred(resources) {
                peer.sender.connection.stop_deferring();
                self.deferring.swap_remove(index);
                self.flush_later(rank);
            }
        }
    }

    /// Whether there is work that only another try can move.
    pub fn needs_retry(&self) -> bool {
        !self.to_flush.is_empty() || !self.deferring.is_empty()
    }

    /// Takes the failure detector's news.
    pub fn note_exit(&mut self, resources: &mut Resources, rank: Rank, state: PeerState) {
        if self.directory.state(rank) == PeerState::Present {
            self.exits.add(rank, state);
            if let Some(peer) = &mut self.table[usize::from(rank)] {
                peer.sender.connection.note_peer_gone(&mut resources.endpoint);
            }
        } else if let Some(peer) = &mut self.table[usize::from(rank)] {
            peer.health.note_peer_gone();
        }
    }

    #[inline(always)]
    pub fn has_pending_exits(&self) -> bool {
        !self.exits.is_empty()
    }

    /// Says whether a rank's state has changed.
    pub fn finish_exits(
        &mut self,
        resources: &mut Resources,
        now: Instant,
        was_busy: bool,
    ) -> bool {
        let due = self.exits.take_due(now, was_busy);
        due.iter().for_each(|&(rank, state)| self.mark_gone(resources, rank, state));
        !due.is_empty()
    }

    /// Makes a rank's absence final and visible. No packet of that rank may be half handled.
    pub fn mark_gone(&mut self, resources: &mut Resources, rank: Rank, state: PeerState) {
        if self.directory.state(rank) != PeerState::Present {
            return;
        }
        if let Some(peer) = &mut self.table[usize::from(rank)] {
            peer.sender.abandon(resources, state);
            peer.receiver.abandon(state);
            resources.exports.unsubscribe(rank);
        }
        self.directory.set_state(rank, state);
    }

    /// Gives up on a rank that may be alive, and tries to tell it, so that neither side hangs.
    pub fn disconnect(&mut self, resources: &mut Resources, rank: Rank, cause: &str) {
        log::line(format_args!("{} now counts as dead: {cause}", self.directory.describe(rank)));
        let has_gone = self.exits.contains(rank);
        let health = &mut self.get(resources, rank).health;
        health.note_disconnect();
        if has_gone {
            health.note_peer_gone();
        }
        self.mark_gone(resources, rank, PeerState::Dead);
        if !has_gone {
            self.notify_if_disconnected(resources, rank);
        }
    }

    /// If this rank has given up on `rank`, it tells it so.
    #[cold]
    pub fn notify_if_disconnected(&mut self, resources: &mut Resources, rank: Rank) {
        if let Some(Some(peer)) = self.table.get_mut(usize::from(rank))
            && peer.is_disconnected()
            && peer.sender.connection.send_header(&mut resources.endpoint, Kind::Disconnect)
        {
            peer.health.note_disconnect_notice();
        }
    }

    /// Checks every connection, once per `period`. Says whether it has given up on one.
    pub fn check_health(
        &mut self,
        resources: &mut Resources,
        period: Duration,
        timeout: Duration,
    ) -> bool {
        let mut has_given_up = false;
        for index in 0..self.contacted.len() {
            let rank = self.contacted[index];
            if self.directory.state(rank) != PeerState::Present {
                if self.get(resources, rank).health.owes_disconnect_notice() {
                    self.notify_if_disconnected(resources, rank);
                }
                continue;
            }
            let peer = self.get(resources, rank);
            let has_gap = peer.receiver.reorder.has_gap(peer.sender.connection.handled());
            match peer.health.check(&peer.sender, has_gap, (period, timeout)) {
                None => {}
                Some(Finding::Lost(cause)) => {
                    self.disconnect(resources, rank, &cause);
                    has_given_up = true;
                }
                Some(Finding::Silent { is_news }) => {
                    peer.sender.connection.request_probe();
                    let has_answered = peer.has_answered;
                    self.flush_later(rank);
                    if is_news {
                        self.report_silence(rank, has_answered, timeout);
                    }
                }
            }
        }
        has_given_up
    }

    fn report_silence(&self, rank: Rank, has_answered: bool, timeout: Duration) {
        let guess = match has_answered {
            true => "it may be stopped",
            false => "it may be stopped, or unreachable on this interface",
        };
        let (who, network) = (self.directory.describe(rank), &self.directory.description);
        log::line(format_args!(
            "{who} has not answered for {timeout:?} ({network}): {guess}; still waiting"
        ));
    }
}
