//! Passive messages: a letter with the bytes, and a receipt when a receive takes it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::Runtime;
use super::letters::Letter;
use super::offers::Terms;
use crate::error::ensure;
use crate::sync::epoch::Pin;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::region::Region;
use crate::transport::shm::node::Topic;
use crate::{ErrorKind, Rank, Result, Timeout};

#[derive(Default)]
pub(super) struct Passive {
    /// In order of arrival, which serves senders fairly.
    received: Mutex<VecDeque<Message>>,
}

struct Message {
    sender: Rank,
    id: u64,
    bytes: Vec<u8>,
}

impl Runtime {
    fn passive_buffer(&self, segment: u8, offset: u64, size: u64) -> Result<Arc<Region>> {
        let region = Arc::clone(self.message_buffer(&Pin::new(), segment, offset, size)?.1);
        let limit = u64::from(self.config.passive_transfer_size_max);
        ensure!(
            size <= limit,
            TransferSize,
            "{size} bytes exceed passive_transfer_size_max ({limit})"
        );
        Ok(region)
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
        let terms = Terms { serial: region.serial(), offset, size, rank, tag: None };
        let send = |id| {
            let send = |bytes: &[u8]| self.send_letter(rank, &Letter::Passive { id }, bytes);
            region.with_copy(offset, size as usize, send).ok_or(ErrorKind::LocalOffset)?
        };
        self.offer(terms, timeout, send, || false)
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

    /// Takes back the sends that timed out, unless a receive has taken them.
    pub fn passive_purge(&self) -> Result<()> {
        let retract = |(rank, id)| self.send_letter(rank, &Letter::Retracted { id }, &[]);
        self.offers.purge_passive().into_iter().try_for_each(retract)
    }

    pub(super) fn retract_passive(&self, sender: Rank, id: u64) {
        lock(&self.passive.received).retain(|message| (message.sender, message.id) != (sender, id));
    }

    pub(super) fn queue_passive(&self, sender: Rank, id: u64, bytes: &[u8]) {
        lock(&self.passive.received).push_back(Message { sender, id, bytes: bytes.to_vec() });
        self.bell(Topic::Passive).ring();
    }
}
