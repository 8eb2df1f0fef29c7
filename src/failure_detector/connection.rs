//! One connection.
//!
//! Each side has at most one message of news unacknowledged. That keeps a stopped peer's buffer
//! from filling, which the kernel would take for a broken connection.

use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::address_table::{AddressTable, Role};
use super::departures::Departures;
use super::message::{BATCH, Departure, Message};
use crate::Rank;
use crate::os::unshared::Unshared;
use crate::peer_state::PeerState;

/// Why a connection is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The other end closed it, and all that it sent has arrived.
    Closed,
    /// The other end is not who it should be, or thinks that of us.
    Rejected,
    Failed(Errno),
}

pub struct Connection {
    socket: Unshared,
    /// The rank that we called. `None` if the other end called.
    called: Option<Rank>,
    /// The rank at the other end, once it has proved that.
    peer: Option<Rank>,
    connected: bool,
    input: Vec<u8>,
    output: Vec<u8>,
    /// An error of `send`, which the kernel does not report again.
    failure: Option<Errno>,
    /// When the connection was made, or last got an acknowledgement.
    heard: Instant,
    unacked: Option<Unacked>,
    /// How much of the log the other end was sent.
    told: usize,
    /// How much of the log it has acknowledged as a handoff.
    handed_off: usize,
}

/// News that is not acknowledged yet.
struct Unacked {
    asked: Instant,
    /// How much of the log it bequeaths.
    handoff: Option<usize>,
}

impl Connection {
    pub fn accepted(socket: Unshared) -> Self {
        Self {
            socket,
            called: None,
            peer: None,
            connected: true,
            input: Vec::new(),
            output: Vec::new(),
            failure: None,
            heard: Instant::now(),
            unacked: None,
            told: 0,
            handed_off: 0,
        }
    }

    pub fn dialled(socket: Unshared, rank: Rank, addresses: &AddressTable) -> Self {
        let mut connection =
            Self { called: Some(rank), connected: false, ..Self::accepted(socket) };
        connection.greet(Role::Caller, rank, addresses);
        connection
    }

    pub fn peer(&self) -> Option<Rank> {
        self.peer
    }

    /// Whether the other host has accepted the connection.
    pub fn is_connected(&self) -> bool {
        self.connected
    }

    pub fn heard(&self) -> Instant {
        self.heard
    }

    /// Since when an acknowledgement is due.
    pub fn asked(&self) -> Option<Instant> {
        self.unacked.as_ref().map(|unacked| unacked.asked)
    }

    pub fn has_handoff(&self, known: &Departures) -> bool {
        self.handed_off >= known.to_hand_off()
    }

    pub fn interest(&self) -> PollFd<'_> {
        let output = if self.output.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | output)
    }

    /// Handles everything that has arrived, and answers it.
    pub fn serve(&mut self, addresses: &AddressTable, known: &mut Departures) -> Result<(), End> {
        let outcome = self.receive(addresses, known);
        if outcome == Err(End::Rejected) {
            Message::Rejected.put_frame(&mut self.output);
        }
        self.flush();
        outcome
    }

    /// Sends what the other end does not know yet, or with `ping` in any case.
    pub fn tell(&mut self, known: &Departures, ping: bool, watcher: bool) {
        let handoff = watcher && !self.has_handoff(known);
        let due = ping || handoff || self.told < known.log().len();
        if due && self.unacked.is_none() && self.may_speak() {
            self.queue_news(known, handoff);
            let handoff = handoff.then_some(self.told);
            self.unacked = Some(Unacked { asked: Instant::now(), handoff });
            self.flush();
        }
    }

    /// Sends the rest of the log without waiting, and closes.
    pub fn send_shutdown(mut self, me: Rank, known: &Departures) {
        if self.may_speak() {
            // First, because the rest may not fit into the socket.
            let departures = vec![Departure { rank: me, left: true }];
            Message::News { departures, handoff: false }.put_frame(&mut self.output);
            while self.told < known.log().len() {
                self.queue_news(known, false);
            }
            self.flush();
        }
    }

    fn may_speak(&self) -> bool {
        self.called.or(self.peer).is_some()
    }

    fn greet(&mut self, role: Role, to: Rank, addresses: &AddressTable) {
        let rank = addresses.me();
        Message::Hello { rank, proof: addresses.proof(role, rank, to) }.put_frame(&mut self.output);
    }

    fn queue_news(&mut self, known: &Departures, handoff: bool) {
        let departures: Vec<_> = known.log()[self.told..].iter().take(BATCH).copied().collect();
        self.told += departures.len();
        Message::News { departures, handoff }.put_frame(&mut self.output);
    }

    fn flush(&mut self) {
        while !self.output.is_empty() {
            match net::send(&self.socket, &self.output, SendFlags::NOSIGNAL) {
                Ok(sent) => {
                    self.connected = true;
                    self.output.drain(..sent);
                }
                Err(Errno::AGAIN) => return,
                Err(error) => {
                    self.failure.get_or_insert(error);
                    self.output.clear();
                }
            }
        }
    }

    fn receive(&mut self, addresses: &AddressTable, known: &mut Departures) -> Result<(), End> {
        let mut buffer = [0; 4096];
        loop {
            // A dead rank's word counts for nothing: it may be the one that was cut off.
            self.refuse_the_dead(known)?;
            match net::recv(&self.socket, &mut buffer, RecvFlags::empty()) {
                Ok((0, _)) => return Err(self.failure.map_or(End::Closed, End::Failed)),
                Ok((length, _)) => self.input.extend(&buffer[..length]),
                Err(Errno::AGAIN) => return self.failure.map_or(Ok(()), |it| Err(End::Failed(it))),
                Err(error) => return Err(End::Failed(error)),
            }
            while let Some(message) = Message::take_frame(&mut self.input).or(Err(End::Rejected))? {
                self.handle(message, addresses, known)?;
            }
        }
    }

    fn refuse_the_dead(&self, known: &Departures) -> Result<(), End> {
        let dead = self.peer.is_some_and(|peer| known.state(peer) == PeerState::Dead);
        if dead { Err(End::Rejected) } else { Ok(()) }
    }

    fn handle(
        &mut self,
        message: Message,
        addresses: &AddressTable,
        known: &mut Departures,
    ) -> Result<(), End> {
        match (self.peer, message) {
            (None, Message::Hello { rank, proof }) => {
                match self.called {
                    None if addresses.recognises(Role::Caller, rank, proof) => {
                        self.greet(Role::Answerer, rank, addresses);
                    }
                    Some(called)
                        if called == rank && addresses.recognises(Role::Answerer, rank, proof) => {}
                    _ => return Err(End::Rejected),
                }
                self.peer = Some(rank);
                self.refuse_the_dead(known)?;
            }
            (Some(_), Message::News { departures, handoff }) => {
                let knew_all = self.told == known.log().len();
                departures.into_iter().for_each(|departure| known.record(departure));
                if knew_all {
                    self.told = known.log().len();
                }
                if handoff {
                    known.accept_handoff();
                }
                Message::Ack.put_frame(&mut self.output);
            }
            (Some(_), Message::Ack) => {
                let unacked = self.unacked.take().ok_or(End::Rejected)?;
                self.handed_off = unacked.handoff.unwrap_or(self.handed_off);
                self.heard = Instant::now();
            }
            _ => return Err(End::Rejected),
        }
        Ok(())
    }
}
