//! Passive messages: a letter with the bytes, and a receipt when a receive takes it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::Runtime;
use super::letters::Letter;
use crate::control::Presence;
use crate::error::{ensure, error};
use crate::sync::epoch::Pin;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::region::Region;
use crate::transport::request::Failure;
use crate::transport::shm::node::Topic;
use crate::transport::view::View;
use crate::{ErrorKind, Rank, Result, Timeout};

/// Sends that may be pending at once, which bounds what receivers hold for this rank.
const PENDING_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct Passive {
    sent: Mutex<Sent>,
    /// In order of arrival, which serves senders fairly.
    received: Mutex<VecDeque<Message>>,
}

#[derive(Default)]
struct Sent {
    last_id: u64,
    pending: Vec<Send>,
}

struct Send {
    id: u64,
    arguments: Arguments,
    /// Whether a call waits for it now. If not, the next call with its arguments takes it over.
    attended: bool,
    taken: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Arguments {
    serial: u64,
    offset: u64,
    rank: Rank,
    size: u64,
}

struct Message {
    sender: Rank,
    id: u64,
    bytes: Vec<u8>,
}

impl Runtime {
    fn passive_buffer(&self, segment: u8, offset: u64, size: u64) -> Result<Arc<Region>> {
        let pin = Pin::new();
        let region = self.check_local(&pin, segment, offset, size)?.and_then(View::region);
        let region =
            region.ok_or_else(|| error!(LocalOffset, "this rank has no segment {segment} now"))?;
        let limit = u64::from(self.config.passive_transfer_size_max);
        ensure!(
            size <= limit,
            TransferSize,
            "{size} bytes exceed passive_transfer_size_max ({limit})"
        );
        Ok(Arc::clone(region))
    }

    /// Sends bytes to `rank`, and returns once a receive has taken them. After a timeout the message
    /// stays on offer, and the same call again waits for it.
    pub fn passive_send(
        &self,
        segment: u8,
        offset: u64,
        rank: Rank,
        size: u64,
        timeout: Timeout,
    ) -> Result<()> {
        let region = self.passive_buffer(segment, offset, size)?;
        self.check_rank(rank)?;
        let arguments = Arguments { serial: region.serial(), offset, rank, size };
        let mut offered = None;
        let outcome = self.wait_for(self.bell(Topic::Progress), &Deadline::new(timeout), |look| {
            // Read first: a receipt that was sent before the receiver went is then found below.
            let presence = self.presence(rank);
            self.read_mail()?;
            if offered.is_none() {
                offered = self.offer(&region, arguments)?;
            }
            let sent = lock(&self.passive.sent);
            if sent.pending.iter().any(|send| Some(send.id) == offered && send.taken) {
                return Ok(Some(()));
            }
            look.describe(|| format!("passive_send: rank {rank} has not received the message"));
            match presence {
                Presence::Present => Ok(None),
                Presence::Left => {
                    Err(error!(General, "rank {rank} left the job without receiving"))
                }
                Presence::Dead => Err(Failure::Dead(rank).into()),
            }
        });
        let resumable = outcome.as_ref().is_err_and(|error| error.is_timeout());
        lock(&self.passive.sent).pending.retain_mut(|send| {
            send.attended &= Some(send.id) != offered;
            Some(send.id) != offered || resumable
        });
        outcome
    }

    /// Takes over a send that timed out, or starts one. `None` while too many are pending.
    fn offer(&self, region: &Region, arguments: Arguments) -> Result<Option<u64>> {
        let mut sent = lock(&self.passive.sent);
        let is_same = |send: &&mut Send| !send.attended && send.arguments == arguments;
        if let Some(send) = sent.pending.iter_mut().find(is_same) {
            send.attended = true;
            return Ok(Some(send.id));
        }
        if sent.pending.len() >= PENDING_MAX {
            let is_over = |send: &Send| {
                !send.attended && (send.taken || !self.is_present(send.arguments.rank))
            };
            let Some(oldest) = sent.pending.iter().position(is_over) else { return Ok(None) };
            sent.pending.remove(oldest);
        }
        sent.last_id += 1;
        let id = sent.last_id;
        sent.pending.push(Send { id, arguments, attended: true, taken: false });
        // A letter's handler takes this lock, so sending has to go without it.
        drop(sent);
        let mut bytes = vec![0; arguments.size as usize];
        let outcome = match region.load(arguments.offset, &mut bytes) {
            true => self.send(arguments.rank, &Letter::Passive { id }, &bytes),
            false => Err(ErrorKind::LocalOffset.into()),
        };
        if outcome.is_err() {
            lock(&self.passive.sent).pending.retain(|send| send.id != id);
        }
        outcome.map(|()| Some(id))
    }

    /// Takes one message from any rank, and gives its sender. A longer message than `size` gives
    /// `TransferSize` and stays for the next receive.
    pub fn passive_receive(
        &self,
        segment: u8,
        offset: u64,
        size: u64,
        timeout: Timeout,
    ) -> Result<Rank> {
        let region = self.passive_buffer(segment, offset, size)?;
        let message =
            self.wait_for(self.bell(Topic::Passive), &Deadline::new(timeout), |look| {
                self.read_mail()?;
                look.describe(|| format!("passive_receive into segment {segment}"));
                let mut received = lock(&self.passive.received);
                let Some(Message { sender, bytes, .. }) = received.front() else { return Ok(None) };
                let length = bytes.len();
                ensure!(
                    length as u64 <= size,
                    TransferSize,
                    "rank {sender} sent {length} bytes, more than {size}"
                );
                ensure!(
                    region.store(offset, bytes),
                    Segment,
                    "segment {segment} was deleted during the wait"
                );
                Ok(received.pop_front())
            })?;
        self.tell(message.sender, &Letter::Taken { id: message.id }, &[]);
        Ok(message.sender)
    }

    /// Forgets the sends that timed out, so that the next call sends afresh.
    pub fn passive_purge(&self) -> Result<()> {
        lock(&self.passive.sent).pending.retain(|send| send.attended);
        Ok(())
    }

    pub(super) fn queue_passive(&self, sender: Rank, id: u64, bytes: &[u8]) {
        lock(&self.passive.received).push_back(Message { sender, id, bytes: bytes.to_vec() });
        self.bell(Topic::Passive).ring();
    }

    pub(super) fn passive_taken(&self, id: u64) {
        for send in &mut lock(&self.passive.sent).pending {
            send.taken |= send.id == id;
        }
        self.bell(Topic::Progress).ring();
    }
}
