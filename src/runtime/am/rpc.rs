//! Work that only a segment's owner can do, and messages whose arrival the caller waits for.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::message::{ActiveMessage, Request};
use super::send::{am_send, am_send_or_log};
use crate::peer_state::PeerState;
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::runtime::wait;
use crate::sync::epoch::Guard;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::ofi::Ticket;
use crate::transport::request::{Descriptor, Failure};
use crate::transport::shm::accumulate_locks::IfLocked;
use crate::transport::shm::node::WaitChannel;
use crate::wire::Wire;
use crate::{Rank, Result, Timeout};

/// The most bytes that one request moves.
pub const REQUEST_BYTES_MAX: u64 = 128 << 10;
/// At most twice this much `gaspi_printf` text is on its way to one rank.
const PRINT_WINDOW: usize = 512 << 10;

#[derive(Default)]
struct OpenCalls {
    last_id: u64,
    /// By id: `None` until the reply, whose bytes are `None` if the segment was gone.
    replies: Vec<(u64, Option<Option<Vec<u8>>>)>,
}

/// A message whose sender timed out while waiting for the confirmation.
struct Unconfirmed {
    subject: u64,
    ticket: Ticket,
    sent: Instant,
}

/// The text that has gone to one rank since the last message that asked for a confirmation.
#[derive(Default)]
struct Printed {
    bytes: usize,
    checkpoint: Option<Ticket>,
}

/// Calls that another rank runs.
pub struct Rpc {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    open: Mutex<OpenCalls>,
    /// Held from running a peer's request until its reply has been sent.
    serving: Mutex<()>,
    /// For each rank, at most one ping (`None`) and one registration for each segment id.
    unconfirmed: Mutex<HashMap<(Rank, Option<u8>), Unconfirmed>>,
    printed: Mutex<HashMap<Rank, Printed>>,
}

impl Rpc {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>) -> Self {
        Self {
            context: Arc::clone(context),
            table: Arc::clone(table),
            open: Mutex::default(),
            serving: Mutex::default(),
            unconfirmed: Mutex::default(),
            printed: Mutex::default(),
        }
    }

    /// Has the owner of a segment run `request`. It waits for as long as the owner is there, since
    /// a request that has gone out cannot be taken back.
    pub fn call(
        &self,
        (owner, segment): (Rank, &Descriptor),
        offset: u64,
        request: Request,
        bytes: &[u8],
    ) -> Result<Result<Vec<u8>, Failure>> {
        if owner == self.context.identity.rank {
            let served = self.run((segment.id, segment.key.generation, offset), request, bytes);
            return Ok(served.ok_or(Failure::Unserved(owner)));
        }
        let id = {
            let mut open = lock(&self.open);
            open.last_id += 1;
            let id = open.last_id;
            open.replies.push((id, None));
            id
        };
        let (segment, generation) = (segment.id, segment.key.generation);
        let message = ActiveMessage::Request { id, segment, generation, offset, request };
        let outcome = am_send(&self.context, owner, &message, bytes)
            .and_then(|()| self.await_reply(owner, id));
        lock(&self.open).replies.retain(|(open, _)| *open != id);
        outcome
    }

    fn await_reply(&self, owner: Rank, id: u64) -> Result<Result<Vec<u8>, Failure>> {
        let is_local = self.context.transport.map.local_rank(owner).is_some();
        wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            &Deadline::new(Timeout::BLOCK),
            |poll| {
                // Read first: a reply that was sent before the owner went is then found below.
                let peer_state = self.context.transport.peer_state(owner);
                if is_local {
                    self.context.transport.poll_node()?;
                }
                let mut open = lock(&self.open);
                let reply =
                    open.replies.iter_mut().find(|(open, _)| *open == id).and_then(|r| r.1.take());
                poll.describe(|| format!("an atomic or a copy that rank {owner} has to run"));
                Ok(match (reply, peer_state) {
                    (Some(Some(bytes)), _) => Some(Ok(bytes)),
                    (Some(None), _) | (None, PeerState::Left) => {
                        Some(Err(Failure::Unserved(owner)))
                    }
                    (None, PeerState::Dead) => Some(Err(Failure::Dead(owner))),
                    (None, PeerState::Present) => None,
                })
            },
        )
    }

    pub fn on_request(
        &self,
        from: Rank,
        id: u64,
        target: (u8, u64, u64),
        request: Request,
        bytes: &[u8],
    ) {
        let _serving = lock(&self.serving);
        // `finish_serving` takes the lock after this is set.
        let is_open = !self.context.closed.load(Relaxed);
        let reply = is_open.then(|| self.run(target, request, bytes)).flatten();
        am_send_or_log(
            &self.context,
            from,
            &ActiveMessage::Reply { id, served: reply.is_some() },
            &reply.unwrap_or_default(),
        );
    }

    /// Returns once every request whose effect the program can have seen has been answered.
    pub fn finish_serving(&self) {
        drop(lock(&self.serving));
    }

    /// The reply's bytes, or `None` if the segment has gone.
    fn run(
        &self,
        (segment, generation, offset): (u8, u64, u64),
        request: Request,
        bytes: &[u8],
    ) -> Option<Vec<u8>> {
        let guard = Guard::new();
        let local = self
            .table
            .own(&guard, segment)?
            .local()
            .filter(|local| local.generation() == generation)?;
        match request {
            Request::Update { update } => local.update(offset, update).map(|old| old.to_bytes()),
            Request::Store => local.store(offset, bytes).then(Vec::new),
            Request::Accumulate { how } => {
                local.accumulate(offset, bytes, &how, IfLocked::Wait).map(|_| Vec::new())
            }
            Request::Load { length } => {
                let mut bytes = vec![0; length.min(REQUEST_BYTES_MAX) as usize];
                local.load(offset, &mut bytes).then_some(bytes)
            }
        }
    }

    pub fn on_reply(&self, id: u64, bytes: Option<&[u8]>) {
        let mut open = lock(&self.open);
        if let Some((_, reply)) = open.replies.iter_mut().find(|(open, _)| *open == id) {
            *reply = Some(bytes.map(<[u8]>::to_vec));
        }
        drop(open);
        self.context.transport.event(WaitChannel::Progress).wake();
    }

    /// Sends text to the logger of a rank on another node. False, with nothing sent, while that rank
    /// is far behind, as a stopped one is.
    pub fn print(&self, to: Rank, text: &[u8]) -> bool {
        let (fabric, header) = (self.context.transport.fabric(), ActiveMessage::Print.to_bytes());
        let mut printed = lock(&self.printed);
        let Printed { bytes, checkpoint } = printed.entry(to).or_default();
        if *bytes < PRINT_WINDOW {
            *bytes += header.len() + text.len();
            fabric.send(to, &[&header, text]);
        } else if checkpoint.is_none_or(|ticket| fabric.outcome(ticket).is_some()) {
            (*bytes, *checkpoint) = (0, Some(fabric.send_confirmed(to, &[&header, text])));
        } else {
            return false;
        }
        true
    }

    /// Returns once a rank on another node has handled `message` or has left, or once the message has
    /// been unanswered for `silence_limit`. After a timeout, the next call with the same `subject` waits
    /// for the same message.
    pub fn send_confirmed(
        &self,
        to: Rank,
        (subject, message): (u64, &ActiveMessage),
        (call, silence_limit): (&str, Duration),
        deadline: &Deadline,
    ) -> Result<()> {
        let segment = match message {
            ActiveMessage::Register { descriptor } => Some(descriptor.id),
            _ => None,
        };
        let earlier = lock(&self.unconfirmed).remove(&(to, segment));
        let Unconfirmed { ticket, sent, .. } =
            earlier.filter(|earlier| earlier.subject == subject).unwrap_or_else(|| {
                let ticket =
                    self.context.transport.fabric().send_confirmed(to, &[&message.to_bytes()]);
                Unconfirmed { subject, ticket, sent: Instant::now() }
            });
        let outcome = wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            deadline,
            |poll| {
                poll.describe(|| format!("{call}: rank {to} has not answered"));
                let is_enough = poll.check_failures && sent.elapsed() > silence_limit;
                Ok(self.context.transport.fabric().outcome(ticket).or(is_enough.then_some(Ok(()))))
            },
        );
        if outcome.is_err() {
            lock(&self.unconfirmed).insert((to, segment), Unconfirmed { subject, ticket, sent });
        }
        Ok(outcome??)
    }
}
