//! Work that only a segment's owner can do, and letters whose arrival the caller waits for.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Runtime;
use super::letters::Letter;
use crate::control::Presence;
use crate::sync::epoch::Pin;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::fabric::Ticket;
use crate::transport::request::{Accumulation, Descriptor, Failure, Update};
use crate::transport::shm::node::Topic;
use crate::transport::shm::stripes::IfLocked;
use crate::wire::{Wire, wire_enum};
use crate::{Rank, Result, Timeout};

/// The most bytes that one request moves.
pub(super) const REQUEST_BYTES_MAX: u64 = 128 << 10;

wire_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) enum Request {
        /// The reply holds the old value.
        0 => Update { update: Update },
        /// The bytes follow.
        1 => Store,
        2 => Load { length: u64 },
        /// The elements follow.
        3 => Accumulate { how: Accumulation },
    }
}

#[derive(Default)]
pub(super) struct Requests {
    open: Mutex<Open>,
    /// Held from running a peer's request until its reply has been sent.
    serving: Mutex<()>,
    /// Confirmations that a call timed out on, by rank and subject, and when they were asked for.
    unconfirmed: Mutex<HashMap<(Rank, u64), (Ticket, Instant)>>,
}

#[derive(Default)]
struct Open {
    last_id: u64,
    /// By id: `None` until the reply, whose bytes are `None` if the segment was gone.
    replies: Vec<(u64, Option<Option<Vec<u8>>>)>,
}

impl Runtime {
    /// Has the owner of a segment run `request`. It waits for as long as the owner is there, since
    /// a request that has gone out cannot be taken back.
    pub(super) fn request(
        &self,
        (owner, segment): (Rank, &Descriptor),
        offset: u64,
        request: Request,
        bytes: &[u8],
    ) -> Result<Result<Vec<u8>, Failure>> {
        if owner == self.identity.rank {
            let served = self.run_request((segment.id, segment.key.serial, offset), request, bytes);
            return Ok(served.ok_or(Failure::Unserved(owner)));
        }
        let id = {
            let mut open = lock(&self.requests.open);
            open.last_id += 1;
            let id = open.last_id;
            open.replies.push((id, None));
            id
        };
        let (segment, serial) = (segment.id, segment.key.serial);
        let letter = Letter::Request { id, segment, serial, offset, request };
        let outcome =
            self.send_letter(owner, &letter, bytes).and_then(|()| self.await_reply(owner, id));
        lock(&self.requests.open).replies.retain(|(open, _)| *open != id);
        outcome
    }

    fn await_reply(&self, owner: Rank, id: u64) -> Result<Result<Vec<u8>, Failure>> {
        let near = self.map.member(owner).is_some();
        self.wait_for(self.bell(Topic::Progress), &Deadline::new(Timeout::BLOCK), |look| {
            // Read first: a reply that was sent before the owner went is then found below.
            let presence = self.presence(owner);
            if near {
                self.read_mail()?;
            }
            let mut open = lock(&self.requests.open);
            let reply =
                open.replies.iter_mut().find(|(open, _)| *open == id).and_then(|r| r.1.take());
            look.describe(|| format!("an atomic or a copy that rank {owner} has to run"));
            Ok(match (reply, presence) {
                (Some(Some(bytes)), _) => Some(Ok(bytes)),
                (Some(None), _) | (None, Presence::Left) => Some(Err(Failure::Unserved(owner))),
                (None, Presence::Dead) => Some(Err(Failure::Dead(owner))),
                (None, Presence::Present) => None,
            })
        })
    }

    pub(super) fn serve_request(
        &self,
        from: Rank,
        id: u64,
        target: (u8, u64, u64),
        request: Request,
        bytes: &[u8],
    ) {
        let _serving = lock(&self.requests.serving);
        // `finish_serving` takes the lock after this is set.
        let is_open = !self.closed.load(Relaxed);
        let reply = is_open.then(|| self.run_request(target, request, bytes)).flatten();
        self.tell(from, &Letter::Reply { id, served: reply.is_some() }, &reply.unwrap_or_default());
    }

    /// Returns once every request whose effect the program can have seen has been answered.
    pub(super) fn finish_serving(&self) {
        drop(lock(&self.requests.serving));
    }

    /// The reply's bytes, or `None` if the segment has gone.
    fn run_request(
        &self,
        (segment, serial, offset): (u8, u64, u64),
        request: Request,
        bytes: &[u8],
    ) -> Option<Vec<u8>> {
        let pin = Pin::new();
        let region =
            self.views.own(&pin, segment)?.region().filter(|region| region.serial() == serial)?;
        match request {
            Request::Update { update } => region.update(offset, update).map(|old| old.to_bytes()),
            Request::Store => region.store(offset, bytes).then(Vec::new),
            Request::Accumulate { how } => {
                region.accumulate(offset, bytes, &how, IfLocked::Wait).map(|_| Vec::new())
            }
            Request::Load { length } => {
                let mut bytes = vec![0; length.min(REQUEST_BYTES_MAX) as usize];
                region.load(offset, &mut bytes).then_some(bytes)
            }
        }
    }

    pub(super) fn take_reply(&self, id: u64, bytes: Option<&[u8]>) {
        let mut open = lock(&self.requests.open);
        if let Some((_, reply)) = open.replies.iter_mut().find(|(open, _)| *open == id) {
            *reply = Some(bytes.map(<[u8]>::to_vec));
        }
        drop(open);
        self.bell(Topic::Progress).ring();
    }

    /// Returns once a rank on another node has handled `letter` or has left, or once the letter has
    /// been unanswered for `patience`. After a timeout, the next call with the same `subject` waits
    /// for the same letter.
    pub(super) fn send_confirmed(
        &self,
        to: Rank,
        (subject, letter): (u64, &Letter),
        (call, patience): (&str, Duration),
        deadline: &Deadline,
    ) -> Result<()> {
        let earlier = lock(&self.requests.unconfirmed).remove(&(to, subject));
        let send = || (self.fabric().send_confirmed(to, &[&letter.to_bytes()]), Instant::now());
        let (ticket, sent) = earlier.unwrap_or_else(send);
        let outcome = self.wait_for(self.bell(Topic::Progress), deadline, |look| {
            look.describe(|| format!("{call}: rank {to} has not answered"));
            let is_enough = look.thorough && sent.elapsed() > patience;
            Ok(self.fabric().outcome(ticket).or(is_enough.then_some(Ok(()))))
        });
        if outcome.is_err() {
            lock(&self.requests.unconfirmed).insert((to, subject), (ticket, sent));
        }
        Ok(outcome??)
    }
}
