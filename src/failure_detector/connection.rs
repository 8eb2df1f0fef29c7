//! One connection to another rank's detector.
//!
//! Each side has at most one message of news unacknowledged. That keeps a stopped peer's buffer
//! from filling, which the kernel would take for a broken connection.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::address_table::{AddressTable, Role};
use super::departures::Departures;
use super::message::{Departure, Message};
use crate::Rank;
use crate::os::unshared::Unshared;
use crate::peer_state::PeerState;

/// The least time between two messages of news on a connection. However many ranks end, their
/// departures then cost each connection a bounded number of messages per second.
const NEWS_GAP: Duration = Duration::from_millis(50);

/// How many messages with departures all detectors of the process have sent.
#[cfg(test)]
pub static NEWS_SENT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);

/// Why a connection is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The other end closed it, and all that it sent has arrived.
    Closed,
    /// One end refuses the other, as no rank of this job or as one that counts as dead.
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
    /// When further departures may be sent.
    next_news: Instant,
    /// How much of the log it has acknowledged as a handoff.
    handed_off: usize,
}

/// News that is not acknowledged yet.
struct Unacked {
    asked: Instant,
    /// How much of the log it hands off.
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
            next_news: Instant::now(),
            handed_off: 0,
        }
    }

    pub fn dialled(socket: Unshared, rank: Rank, addresses: &AddressTable) -> Self {
        let mut connection =
            Self { called: Some(rank), connected: false, ..Self::accepted(socket) };
        connection.send_hello(Role::Caller, rank, addresses);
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

    /// Whether departures wait only for [`NEWS_GAP`] to pass.
    pub fn has_delayed_news(&self, known: &Departures) -> bool {
        self.told < known.log().len() && self.unacked.is_none() && self.may_speak()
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
    pub fn send_news(&mut self, known: &Departures, ping: bool, watcher: bool) {
        let handoff = watcher && !self.has_handoff(known);
        let due =
            ping || handoff || (self.has_delayed_news(known) && Instant::now() >= self.next_news);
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
            // Its own departure goes first, because the rest may not fit into the socket.
            Message::news(&[Departure { rank: me, left: true }], false).put_frame(&mut self.output);
            if self.told < known.log().len() {
                self.queue_news(known, false);
            }
            self.flush();
        }
    }

    pub fn send_abort(&mut self, status: u8) {
        if self.may_speak() {
            Message::Abort { status }.put_frame(&mut self.output);
            self.flush();
        }
    }

    fn may_speak(&self) -> bool {
        self.called.or(self.peer).is_some()
    }

    fn send_hello(&mut self, role: Role, to: Rank, addresses: &AddressTable) {
        let rank = addresses.me();
        Message::Hello { rank, proof: addresses.proof(role, rank, to) }.put_frame(&mut self.output);
    }

    fn queue_news(&mut self, known: &Departures, handoff: bool) {
        let departures = &known.log()[self.told..];
        if !departures.is_empty() {
            self.next_news = Instant::now() + NEWS_GAP;
            #[cfg(test)]
            NEWS_SENT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
        self.told += departures.len();
        Message::news(departures, handoff).put_frame(&mut self.output);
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
            // A rank that counts as dead may be the one that was cut off, and would call the others dead.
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
                        self.send_hello(Role::Answerer, rank, addresses);
                    }
                    Some(called)
                        if called == rank && addresses.recognises(Role::Answerer, rank, proof) => {}
                    _ => return Err(End::Rejected),
                }
                self.peer = Some(rank);
                self.refuse_the_dead(known)?;
            }
            (Some(_), Message::News { left, died, handoff }) => {
                let knew_all = self.told == known.log().len();
                left.ranks().for_each(|rank| known.record(Departure { rank, left: true }));
                died.ranks().for_each(|rank| known.record_death(rank));
                if knew_all {
                    self.told = known.log().len();
                }
                if handoff {
                    known.accept_handoff();
                }
                Message::Ack.put_frame(&mut self.output);
            }
            (Some(_), Message::Abort { status }) => known.aborted = Some(status),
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
