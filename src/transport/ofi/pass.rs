//! One pass of progress: take the provider's completions, handle them, and send what is due.

use std::mem::take;
use std::time::Instant;

use super::engine::Engine;
use super::incoming::{Reader, Stop, Violation};
use super::libfabric::Completion;
use super::lock::Guard;
use super::packet::{Header, Kind};
use super::port::Tag;
use crate::Rank;
use crate::peer_state::PeerState;

impl Guard<'_> {
    /// Says whether anything happened that a waiting thread may care about.
    pub fn pass(&mut self, now: Instant) -> bool {
        if self.in_pass {
            return false;
        }
        self.in_pass = true;
        self.port.epoch = self.port.epoch.wrapping_add(1);
        let mut completions = take(&mut self.completions);
        self.port.endpoint.poll(&mut completions);
        let arrived = !completions.is_empty();
        for completion in completions.drain(..) {
            self.handle(completion);
        }
        self.completions = completions;
        self.post_receives();
        self.retry_held();

        let mut happened = arrived | self.see_off(now, arrived);
        if now >= self.schedule.review_due {
            happened |= self.review(now);
        }
        if self.schedule.debts_due.is_some_and(|due| now >= due) {
            self.pay_debts();
        }
        happened |= self.flush_pending();
        self.seal_sockets();
        self.port.epoch = self.port.epoch.wrapping_add(1);
        self.in_pass = false;
        if happened {
            self.schedule.last_activity = now;
        }
        happened
    }

    fn handle(&mut self, completion: Completion<Tag>) {
        match completion {
            Completion::Received(buffer) => {
                if let Some((header, body)) = Header::parse(buffer.bytes()) {
                    self.receive(header, body);
                }
                self.unposted.push(buffer);
            }
            Completion::Landed(data) => {
                let rank = (data >> 16) as Rank;
                if self.hear_from(rank) {
                    self.peer(rank).0.arrivals.note_write(data as u16);
                    self.catch_up(rank);
                }
            }
            Completion::Sent { buffer, tag, error } => {
                self.port.sends_in_flight -= 1;
                self.port.pool.give(buffer);
                self.complete(&tag, error);
            }
            Completion::Transferred { tag, error } => self.complete(&tag, error),
        }
    }

    fn receive(&mut self, header: Header, body: &[u8]) {
        let rank = header.from;
        if header.token != self.directory.token || !self.hear_from(rank) {
            return;
        }
        let (peer, _) = self.peer(rank);
        peer.acknowledge(header.handled, header.holds);
        match header.kind {
            Kind::Greeting => peer.link.greeting.hear(header.sequence),
            _ => peer.link.greeting.hear_packet(),
        }
        match header.kind {
            Kind::Bare | Kind::Greeting => {}
            Kind::Severed => self.sever(rank, "it has given up on this rank"),
            _ => match peer.arrivals.admit(peer.link.handled, header, body) {
                Ok(true) => {
                    self.run(rank, header.kind, body);
                    self.catch_up(rank);
                }
                Ok(false) => {}
                Err(Violation) => self.sever(rank, "it sent a packet out of sequence"),
            },
        }
    }

    /// Runs the packets that came early and whose turn it now is.
    fn catch_up(&mut self, rank: Rank) {
        loop {
            let (peer, _) = self.peer(rank);
            let Some((header, body)) = peer.arrivals.take_next(peer.link.handled) else { return };
            self.run(rank, header.kind, &body);
        }
    }

    fn run(&mut self, rank: Rank, kind: Kind, body: &[u8]) {
        let mut reader = Reader::new(body);
        loop {
            let (peer, port) = self.peer(rank);
            match peer.apply(port, &mut reader) {
                Ok(Stop::ActiveMessage(letter)) => {
                    let inbox = self.inbox.clone();
                    self.unlocked(|| inbox.handle(rank, &letter));
                }
                Ok(Stop::End) => return peer.link.note_handled(kind),
                Ok(Stop::Goodbye) => return self.settle(rank, PeerState::Left),
                Err(Violation) => return self.sever(rank, "it sent a malformed packet"),
            }
        }
    }
}

impl Engine {
    /// Notes a sign of liveness, unless the rank is no peer or no longer counts.
    fn hear_from(&mut self, rank: Rank) -> bool {
        if rank == self.port.rank || usize::from(rank) >= self.peers.len() {
            return false;
        }
        if self.peer_state(rank) != PeerState::Present {
            self.repeat_severance(rank);
            return false;
        }
        let (peer, port) = self.peer(rank);
        port.new_connection |= !std::mem::replace(&mut peer.health.has_answered, true);
        if peer.link.broken.is_some() {
            self.extend_grace(rank);
        }
        self.flush_later(rank);
        true
    }

    fn complete(&mut self, tag: &Tag, error: i32) {
        let (peer, port) = self.peer(tag.rank);
        if error != 0 {
            peer.link.note_error(error);
        } else if let (Some(chunk), PeerState::Present) = (&tag.chunk, peer.peer_state) {
            peer.complete(port, chunk);
            self.flush_later(tag.rank);
        }
    }

    /// On TCP a message without a posted receive holds up everything behind it.
    pub fn post_receives(&mut self) {
        while let Some(buffer) = self.unposted.pop() {
            if let Err((_, buffer)) = self.port.endpoint.receive(buffer) {
                return self.unposted.push(buffer);
            }
        }
    }

    fn retry_held(&mut self) {
        for index in (0..self.port.holding.len()).rev() {
            let rank = self.port.holding[index];
            let (peer, port) = self.peer(rank);
            if peer.held.retry(&port.regions) {
                port.holding.swap_remove(index);
                peer.link.stop_holding();
                self.flush_later(rank);
            }
        }
    }

    fn pay_debts(&mut self) {
        self.schedule.debts_due = None;
        let mut owing = take(&mut self.owing);
        for rank in owing.drain(..) {
            let (peer, port) = self.peer(rank);
            peer.owing = false;
            if peer.link.owes() {
                peer.flush(port, true);
                self.flush_later(rank);
            }
        }
        self.owing = owing;
    }

    /// Says whether a peer that was waiting has been served.
    fn flush_pending(&mut self) -> bool {
        let before = self.pending.len();
        for index in (0..before).rev() {
            let rank = self.pending[index];
            let (peer, port) = self.peer(rank);
            peer.flush(port, false);
            peer.hurried = false;
            if !peer.link.blocked {
                peer.pending = false;
                self.pending.swap_remove(index);
                self.note_debts(rank);
            }
        }
        self.pending.len() < before
    }
}
