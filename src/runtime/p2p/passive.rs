//! Passive messages: the bytes travel at once, and the receive that takes them acknowledges them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::pending_sends::SendKey;
use super::rendezvous::Rendezvous;
use crate::error::ensure;
use crate::runtime::am::message::ActiveMessage;
use crate::runtime::am::send::{am_send, am_send_or_log};
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::runtime::wait;
use crate::sync::epoch::Guard;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::local_segment::LocalSegment;
use crate::transport::shm::node::WaitChannel;
use crate::{ErrorKind, Rank, Result, Timeout};

struct Message {
    sender: Rank,
    id: u64,
    bytes: Vec<u8>,
}

/// Passive sends and receives.
pub struct Passive {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    rendezvous: Arc<Rendezvous>,
    /// In order of arrival, which serves senders fairly.
    received: Mutex<VecDeque<Message>>,
}

impl Passive {
    pub fn new(
        context: &Arc<Context>,
        table: &Arc<SegmentTable>,
        rendezvous: &Arc<Rendezvous>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            table: Arc::clone(table),
            rendezvous: Arc::clone(rendezvous),
            received: Mutex::default(),
        }
    }

    fn buffer(&self, segment: u8, offset: u64, size: u64) -> Result<Arc<LocalSegment>> {
        let buffer = Arc::clone(self.table.message_buffer(&Guard::new(), segment, offset, size)?.1);
        let limit = u64::from(self.context.config.passive_transfer_size_max);
        ensure!(
            size <= limit,
            TransferSize,
            "{size} bytes exceed passive_transfer_size_max ({limit})"
        );
        Ok(buffer)
    }

    /// Sends bytes to `rank`, and returns once a receive has taken them. After a timeout the message
    /// stays pending, and the same call again waits for it.
    pub fn send(
        &self,
        segment: u8,
        offset: u64,
        rank: Rank,
        size: u64,
        timeout: Timeout,
    ) -> Result<()> {
        let buffer = self.buffer(segment, offset, size)?;
        self.context.check_rank(rank)?;
        let key = SendKey { segment, generation: buffer.generation(), offset, size, tag: None };
        let send = |id| {
            let send =
                |bytes: &[u8]| am_send(&self.context, rank, &ActiveMessage::Passive { id }, bytes);
            buffer.with_copy(offset, size as usize, send).ok_or(ErrorKind::LocalOffset)?
        };
        self.rendezvous.send((rank, key), size, timeout, send, || false)
    }

    /// Takes one message from any rank, and gives its sender. A longer message than `size` gives
    /// `TransferSize` and stays for the next receive.
    pub fn receive(&self, segment: u8, offset: u64, size: u64, timeout: Timeout) -> Result<Rank> {
        let buffer = self.buffer(segment, offset, size)?;
        let message = wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Passive),
            &Deadline::new(timeout),
            |poll| {
                self.context.transport.poll_node()?;
                poll.describe(|| format!("passive_receive into segment {segment}"));
                let mut received = lock(&self.received);
                let Some(Message { sender, bytes, .. }) = received.front() else { return Ok(None) };
                let length = bytes.len();
                ensure!(
                    length as u64 <= size,
                    TransferSize,
                    "rank {sender} sent {length} bytes, more than {size}"
                );
                ensure!(
                    buffer.store(offset, bytes),
                    Segment,
                    "segment {segment} was deleted during the wait"
                );
                Ok(received.pop_front())
            },
        )?;
        am_send_or_log(&self.context, message.sender, &ActiveMessage::Ack { id: message.id }, &[]);
        Ok(message.sender)
    }

    /// Takes back the sends that timed out, unless a receive has taken them.
    pub fn purge(&self) -> Result<()> {
        let cancel = |(rank, id)| am_send(&self.context, rank, &ActiveMessage::Cancel { id }, &[]);
        self.rendezvous.purge_passive().into_iter().try_for_each(cancel)
    }

    /// The sender and the size of each message that waits for a receive.
    pub fn unreceived(&self) -> Vec<(Rank, u64)> {
        lock(&self.received).iter().map(|it| (it.sender, it.bytes.len() as u64)).collect()
    }

    pub fn on_cancel(&self, sender: Rank, id: u64) {
        lock(&self.received).retain(|message| (message.sender, message.id) != (sender, id));
    }

    pub fn on_message(&self, sender: Rank, id: u64, bytes: &[u8]) {
        lock(&self.received).push_back(Message { sender, id, bytes: bytes.to_vec() });
        self.context.transport.event(WaitChannel::Passive).wake();
    }
}
