//! One connection.
//!
//! Each side has at most one message of news unacknowledged. That keeps a stopped peer's buffer
//! from filling, which the kernel would take for a broken connection.

use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::ledger::Ledger;
use super::message::{BATCH, Departure, Message};
use super::roster::{Role, Roster};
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

pub struct Link {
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
    /// When the link was made, or last got an acknowledgement.
    heard: Instant,
    question: Option<Question>,
    /// How much of the log the other end was sent.
    told: usize,
    /// How much of the log it has acknowledged as a bequest.
    inherited: usize,
}

/// News that is not acknowledged yet.
struct Question {
    asked: Instant,
    /// How much of the log it bequeaths.
    bequest: Option<usize>,
}

impl Link {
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
            question: None,
            told: 0,
            inherited: 0,
        }
    }

    pub fn dialled(socket: Unshared, rank: Rank, roster: &Roster) -> Self {
        let mut link = Self { called: Some(rank), connected: false, ..Self::accepted(socket) };
        link.greet(Role::Caller, rank, roster);
        link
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
        self.question.as_ref().map(|question| question.asked)
    }

    pub fn has_inherited(&self, ledger: &Ledger) -> bool {
        self.inherited >= ledger.estate()
    }

    pub fn interest(&self) -> PollFd<'_> {
        let output = if self.output.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | output)
    }

    /// Handles everything that has arrived, and answers it.
    pub fn serve(&mut self, roster: &Roster, ledger: &mut Ledger) -> Result<(), End> {
        let outcome = self.receive(roster, ledger);
        if outcome == Err(End::Rejected) {
            Message::Rejected.put_frame(&mut self.output);
        }
        self.flush();
        outcome
    }

    /// Sends what the other end does not know yet, or with `ping` in any case.
    pub fn tell(&mut self, ledger: &Ledger, ping: bool, heir: bool) {
        let bequest = heir && !self.has_inherited(ledger);
        let due = ping || bequest || self.told < ledger.log().len();
        if due && self.question.is_none() && self.may_speak() {
            self.queue_news(ledger, bequest);
            let bequest = bequest.then_some(self.told);
            self.question = Some(Question { asked: Instant::now(), bequest });
            self.flush();
        }
    }

    /// Sends the rest of the log without waiting, and closes.
    pub fn say_farewell(mut self, me: Rank, ledger: &Ledger) {
        if self.may_speak() {
            // First, because the rest may not fit into the socket.
            let departures = vec![Departure { rank: me, left: true }];
            Message::News { departures, bequest: false }.put_frame(&mut self.output);
            while self.told < ledger.log().len() {
                self.queue_news(ledger, false);
            }
            self.flush();
        }
    }

    fn may_speak(&self) -> bool {
        self.called.or(self.peer).is_some()
    }

    fn greet(&mut self, role: Role, to: Rank, roster: &Roster) {
        let rank = roster.me();
        Message::Hello { rank, proof: roster.proof(role, rank, to) }.put_frame(&mut self.output);
    }

    fn queue_news(&mut self, ledger: &Ledger, bequest: bool) {
        let departures: Vec<_> = ledger.log()[self.told..].iter().take(BATCH).copied().collect();
        self.told += departures.len();
        Message::News { departures, bequest }.put_frame(&mut self.output);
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

    fn receive(&mut self, roster: &Roster, ledger: &mut Ledger) -> Result<(), End> {
        let mut buffer = [0; 4096];
        loop {
            // A dead rank's word counts for nothing: it may be the one that was cut off.
            self.refuse_the_dead(ledger)?;
            match net::recv(&self.socket, &mut buffer, RecvFlags::empty()) {
                Ok((0, _)) => return Err(self.failure.map_or(End::Closed, End::Failed)),
                Ok((length, _)) => self.input.extend(&buffer[..length]),
                Err(Errno::AGAIN) => return self.failure.map_or(Ok(()), |it| Err(End::Failed(it))),
                Err(error) => return Err(End::Failed(error)),
            }
            while let Some(message) = Message::take_frame(&mut self.input).or(Err(End::Rejected))? {
                self.handle(message, roster, ledger)?;
            }
        }
    }

    fn refuse_the_dead(&self, ledger: &Ledger) -> Result<(), End> {
        let dead = self.peer.is_some_and(|peer| ledger.presence(peer) == PeerState::Dead);
        if dead { Err(End::Rejected) } else { Ok(()) }
    }

    fn handle(
        &mut self,
        message: Message,
        roster: &Roster,
        ledger: &mut Ledger,
    ) -> Result<(), End> {
        match (self.peer, message) {
            (None, Message::Hello { rank, proof }) => {
                match self.called {
                    None if roster.recognises(Role::Caller, rank, proof) => {
                        self.greet(Role::Answerer, rank, roster);
                    }
                    Some(called)
                        if called == rank && roster.recognises(Role::Answerer, rank, proof) => {}
                    _ => return Err(End::Rejected),
                }
                self.peer = Some(rank);
                self.refuse_the_dead(ledger)?;
            }
            (Some(_), Message::News { departures, bequest }) => {
                let knew_all = self.told == ledger.log().len();
                departures.into_iter().for_each(|departure| ledger.record(departure));
                if knew_all {
                    self.told = ledger.log().len();
                }
                if bequest {
                    ledger.inherit();
                }
                Message::Ack.put_frame(&mut self.output);
            }
            (Some(_), Message::Ack) => {
                let question = self.question.take().ok_or(End::Rejected)?;
                self.inherited = question.bequest.unwrap_or(self.inherited);
                self.heard = Instant::now();
            }
            _ => return Err(End::Rejected),
        }
        Ok(())
    }
}
