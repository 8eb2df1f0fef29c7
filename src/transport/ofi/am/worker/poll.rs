//! The steps of one poll. The messenger runs them, and lets go of the lock for active messages.

use super::Worker;
use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::ofi::am::endpoint::Completion;
use crate::transport::ofi::am::packet::{Header, Kind, Violation};
use crate::transport::ofi::am::peers::Peer;
use crate::transport::ofi::am::receiver::{Reader, Stop};

impl Worker {
    /// Whether a thread is between `begin_poll` and `end_poll`.
    #[inline(always)]
    pub fn is_polling(&self) -> bool {
        self.completions.is_none()
    }

    /// Gives what has completed, and whether anything has. `None` if another thread is polling.
    #[inline(always)]
    pub fn begin_poll(&mut self) -> Option<(Vec<Completion>, bool)> {
        let mut completions = self.completions.take()?;
        self.waits = self.waits.wrapping_add(1);
        let happened = self.resources.endpoint.poll(&mut completions);
        Some((completions, happened))
    }

    /// Sends what is due, and says whether that was anything.
    #[inline(always)]
    pub fn end_poll(&mut self, completions: Vec<Completion>) -> bool {
        self.peers.retry_deferred(&mut self.resources);
        let has_sent = self.peers.flush_listed(&mut self.resources);
        (self.completions, self.has_short_timer) = (Some(completions), false);
        self.waits = self.waits.wrapping_add(1);
        has_sent
    }

    /// Handles any completion but a received packet, whose buffer it only takes back. Gives the
    /// peer, if that may have unblocked one of its packets.
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion) -> Option<Rank> {
        let resources = &mut self.resources;
        match completion {
            Completion::Received(buffer) => resources.endpoint.recycle(buffer),
            Completion::RemoteData(data) => {
                let rank = (data >> 16) as Rank;
                self.peers.hear_from(resources, rank)?.receiver.reorder.note_write(data as u16);
                return Some(rank);
            }
            Completion::Transferred(chunk)
                if self.directory.state(chunk.rank) == PeerState::Present =>
            {
                self.peers.get(resources, chunk.rank).sender.complete(resources, &chunk);
                self.peers.flush_later(chunk.rank);
            }
            Completion::Transferred(_) => {}
            Completion::Failed(rank, code) => {
                self.peers
                    .get(resources, rank)
                    .sender
                    .connection
                    .note_error(&resources.endpoint, code);
                self.peers.flush_later(rank);
            }
        }
        None
    }

    /// Takes in a packet's header, and says whether its records are to be applied now.
    #[inline(always)]
    pub fn admit(&mut self, header: Header, body: &[u8]) -> bool {
        let (rank, resources) = (header.from, &mut self.resources);
        if header.token != self.directory.token {
            return false;
        }
        let Some(peer) = self.peers.hear_from(resources, rank) else {
            // Two ranks that have given up on each other must not answer each other for ever.
            if header.kind != Kind::Disconnect {
                self.peers.notify_if_disconnected(resources, rank);
            }
            return false;
        };
        peer.sender.receive_header(&header);
        let cause = match header.kind {
            Kind::Ack | Kind::Handshake => return false,
            Kind::Probe => {
                peer.receiver.reorder.note_probe(peer.sender.connection.handled(), header.sequence);
                peer.sender.connection.answer_probe();
                return false;
            }
            Kind::Disconnect => "it has given up on this rank",
            Kind::Sequenced | Kind::Urgent => {
                match peer.receiver.reorder.admit(peer.sender.connection.handled(), header, body) {
                    Ok(is_next) => return is_next,
                    Err(Violation) => "it sent a packet out of sequence",
                }
            }
        };
        self.peers.disconnect(resources, rank, cause);
        false
    }

    /// A packet that came early and whose turn it now is.
    #[inline(always)]
    pub fn take_early(&mut self, rank: Rank) -> Option<(Header, Vec<u8>)> {
        let peer = self.peer(rank);
        peer.receiver.reorder.take_next(peer.sender.connection.handled())
    }

    /// Applies a packet's records up to the next one that the caller must act on. `None` at its end.
    #[inline(always)]
    pub fn apply<'a>(&mut self, header: &Header, reader: &mut Reader<'a>) -> Option<Stop<'a>> {
        let (rank, resources) = (header.from, &mut self.resources);
        let Peer { sender, receiver, .. } = self.peers.get(resources, rank);
        match receiver.apply(sender, resources, reader) {
            Ok(Stop::End) => sender.connection.note_handled(header.kind),
            Ok(Stop::Fin) => self.peers.mark_gone(resources, rank, PeerState::Left),
            Err(Violation) => self.peers.disconnect(resources, rank, "it sent a malformed packet"),
            Ok(Stop::Deferring) => {
                self.peers.note_deferring(rank);
                return Some(Stop::Deferring);
            }
            Ok(stop) => return Some(stop),
        }
        None
    }
}
