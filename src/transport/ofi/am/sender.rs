//! Everything that goes to one peer: its queues, which take turns on one connection.

use std::sync::Arc;

use super::burst::Burst;
use super::connection::Connection;
use super::endpoint::Chunk;
use super::issue::{Issued, Issuer, Resources, Traffic};
use super::item::{ALL_QUEUES, CONTROL, Cursor, DELETIONS, Item, MESSAGES, Waiting};
use super::packet::{Header, Record, Violation};
use super::subscription::Subscription;
use super::tx_queue::{TxQueue, Work};
use crate::memory::strided::Row;
use crate::peer_state::PeerState;
use crate::transport::ofi::segments::{KeyFormat, SegmentList};

pub struct Sender {
    pub connection: Connection,
    traffic: Traffic,
    subscription: Subscription,
    burst: Burst,
    /// The queues in use, and for each queue its index among them, or one beyond them all.
    queues: Vec<TxQueue>,
    index_of: [u8; ALL_QUEUES],
    /// The index of the last one that moved.
    turn: usize,
}

impl Sender {
    pub fn new(connection: Connection, keys: KeyFormat) -> Self {
        let (traffic, index_of) = (Traffic::new(keys), [u8::MAX; ALL_QUEUES]);
        let (subscription, burst, queues) = Default::default();
        Self { connection, traffic, subscription, burst, queues, index_of, turn: 0 }
    }

    #[inline(always)]
    fn index(&mut self, queue: usize) -> usize {
        if self.index_of[queue] == u8::MAX {
            self.add(queue);
        }
        self.index_of[queue].into()
    }

    #[cold]
    fn add(&mut self, queue: usize) {
        self.index_of[queue] = self.queues.len() as u8;
        self.queues.reserve_exact(1);
        self.queues.push(TxQueue::new(queue));
    }

    /// The state of one queue, which is made on first use.
    #[inline(always)]
    pub fn tx(&mut self, queue: usize) -> &mut TxQueue {
        let index = self.index(queue);
        &mut self.queues[index]
    }

    #[inline(always)]
    fn issuer<'a>(
        &'a mut self,
        resources: &'a mut Resources,
        index: usize,
        number: u64,
    ) -> Issuer<'a> {
        let Self { connection, traffic, subscription, queues, .. } = self;
        Issuer { resources, connection, traffic, subscription, tx: &mut queues[index], number }
    }

    /// Starts as much of the items as can start, and keeps the rest. Says whether that was all.
    #[inline(always)]
    pub fn submit<'a>(
        &mut self,
        resources: &mut Resources,
        (queue, number): (usize, u64),
        items: impl Iterator<Item = Item<'a>>,
    ) -> bool {
        let index = self.index(queue);
        let mut issuer = self.issuer(resources, index, number);
        for item in items {
            let mut cursor = Cursor::default();
            let mut issued =
                if issuer.tx.backlog.is_empty() { Issued::Part } else { Issued::Nothing };
            while issued == Issued::Part {
                issued = issuer.issue(item, &mut cursor);
            }
            if issued == Issued::Nothing {
                issuer.tx.backlog.push_back(Waiting::new(number, item, cursor));
            }
        }
        issuer.tx.backlog.is_empty()
    }

    /// Sends the post that was just submitted, unless it is part of a burst.
    #[inline(always)]
    pub fn send_unless_packing(
        &mut self,
        resources: &mut Resources,
        waits: u32,
        is_urgent: bool,
        is_packing: bool,
    ) {
        if self.connection.has_data() && self.burst.sends_at_once(waits, is_urgent, is_packing) {
            self.connection.transmit(&mut resources.endpoint);
            self.burst.note_send();
        }
    }

    /// Queues a record of the transport's own. It leaves with the next `flush`.
    pub fn send_control(&mut self, resources: &mut Resources, record: Record, payload: &[u8]) {
        self.submit(resources, (CONTROL, 0), std::iter::once(Item::Record(record, payload)));
    }

    /// Answers a read with what `load` copies, now, since a later record may change the bytes.
    pub fn answer_read(&mut self, resources: &mut Resources, generation: u64, row: Row) {
        let length = row.size() as u16;
        let record = Record::Data { length };
        let Resources { exports, endpoint, .. } = resources;
        let load =
            |place: &mut [u8]| exports.served(generation).is_some_and(|it| it.gather(row, place));
        if self.tx(CONTROL).backlog.is_empty()
            && let Some(place) = self.connection.append(endpoint, record)
        {
            if load(place) {
                return;
            }
            self.connection.retract(record);
        } else {
            let mut copy = vec![0; length.into()];
            if load(&mut copy) {
                return self.send_control(resources, record, &copy);
            }
        }
        self.send_control(resources, Record::NoData {}, &[]);
    }

    /// Completes the oldest packed read.
    pub fn take_answer(
        &mut self,
        resources: &mut Resources,
        data: Option<&[u8]>,
    ) -> Result<(), Violation> {
        let (queue, id) = self.traffic.take_read().ok_or(Violation)?;
        let (rank, tx) = (self.connection.ends.rank, self.tx(queue));
        let transfer = tx.transfer(id);
        let Work::PackedRead(row) = transfer.work else { unreachable!() };
        if let Some(data) = data {
            (data.len() as u64 == row.size()).then_some(()).ok_or(Violation)?;
            resources.exports.scatter(&transfer.local, row, data);
        }
        tx.finish(id, data.is_some(), rank, &mut resources.status[queue]);
        Ok(())
    }

    #[inline(always)]
    pub fn needs_flush(&self) -> bool {
        self.connection.needs_flush()
            || self.subscription.unacknowledged().is_some()
            || self.queues.iter().any(|tx| !tx.backlog.is_empty())
    }

    /// Starts whatever can start, and sends what is due. See [`Connection::flush`].
    pub fn flush(&mut self, resources: &mut Resources, delayed_acks: bool) {
        self.connection.clear_retry();
        if self.connection.closed().is_some() {
            return;
        }
        // On RDMA networks the RMA path knows when that is so.
        if let Some(list) = self.subscription.unacknowledged()
            && !resources.endpoint.caps.is_rdma
            && !self.queues.iter().any(|tx| tx.reaches_deleted(list))
        {
            self.acknowledge_list(resources, list.version);
        }
        // The queues take turns, a piece at a time, and the one after the last to move goes first.
        let (mut stuck, mut index) = (0, self.turn);
        while stuck < self.queues.len() {
            index = if index + 1 < self.queues.len() { index + 1 } else { 0 };
            if !self.queues[index].backlog.is_empty() && self.advance(resources, index) {
                (stuck, self.turn) = (0, index);
            } else {
                stuck += 1;
            }
        }
        self.connection.flush(&mut resources.endpoint, delayed_acks);
    }

    fn advance(&mut self, resources: &mut Resources, index: usize) -> bool {
        let Some(mut waiting) = self.queues[index].backlog.pop_front() else { return false };
        let mut issuer = self.issuer(resources, index, waiting.number);
        let issued = waiting.with_item(|item, cursor| issuer.issue(item, cursor));
        if issued != Issued::All {
            issuer.tx.backlog.push_front(waiting);
        }
        issued != Issued::Nothing
    }

    #[inline(always)]
    pub fn receive_header(&mut self, header: &Header) {
        if self.connection.receive_header(header) {
            self.queues.iter_mut().for_each(|tx| tx.acknowledge(&self.connection));
        }
    }

    pub fn complete(&mut self, resources: &mut Resources, chunk: &Chunk) {
        self.traffic.note_chunk_done();
        let status = &mut resources.status[chunk.queue];
        self.tx(chunk.queue).finish(chunk.transfer, true, chunk.rank, status);
    }

    /// Whether a queue's posts up to `number` are complete, or with `arrived` whether all their
    /// writes and notifications have been applied. If not, the next packet asks the peer to hurry.
    #[inline]
    pub fn await_posts(
        &mut self,
        resources: &mut Resources,
        queue: usize,
        number: u64,
        arrived: bool,
    ) -> bool {
        let index = self.index(queue);
        if self.queues[index].is_behind(number) {
            return false;
        }
        let end = self.queues[index].arrival_end(number, arrived);
        if !self.connection.await_acknowledgement(end) && !arrived && queue != MESSAGES {
            self.connection.expect_waits();
        }
        // A refused packet is tried again by each poll.
        if self.connection.has_data() && !self.connection.must_retry() {
            self.flush(resources, false);
        }
        match arrived {
            true => end == 0,
            false => self.queues[index].first_incomplete(self.connection.next()) > number,
        }
    }

    /// The peer's list of segments. The first call asks for it.
    pub fn segment_list(&mut self, resources: &mut Resources) -> Option<Arc<SegmentList>> {
        if !self.subscription.is_requested() {
            self.subscription.note_requested();
            self.send_control(resources, Record::Subscribe {}, &[]);
        }
        self.subscription.list().cloned()
    }

    pub fn receive_list(&mut self, version: u32, newest_deleted: u64, payload: &[u8]) {
        self.subscription.receive(version, newest_deleted, payload);
    }

    pub fn acknowledge_list(&mut self, resources: &mut Resources, version: u32) {
        let record = self.subscription.acknowledge(version);
        self.send_control(resources, record, &[]);
    }

    pub fn uses(&self, generation: u64) -> bool {
        self.queues.iter().any(|tx| tx.uses(generation))
    }

    /// Whether a post up to `number` has not been issued in full.
    pub fn is_behind(&self, number: u64) -> bool {
        self.queues.iter().any(|tx| tx.is_behind(number))
    }

    /// Whether something that the program has asked for may not have arrived.
    pub fn has_undelivered(&self) -> bool {
        let is_request = |tx: &&TxQueue| tx.queue != CONTROL && tx.queue != DELETIONS;
        self.traffic.requests_end() > self.connection.acknowledged()
            || self.queues.iter().filter(is_request).any(|tx| !tx.backlog.is_empty())
    }

    /// Whether something has been started, or tried, that the peer has yet to take.
    pub fn waits_for_peer(&self) -> bool {
        let connection = &self.connection;
        connection.closed().is_none()
            && (connection.must_retry()
                || connection.acknowledged() < connection.next()
                || self.traffic.has_chunks_in_flight())
    }

    /// Grows whenever the peer takes something.
    pub fn progress(&self) -> u64 {
        self.connection.acknowledged() + self.queues.iter().map(TxQueue::retired).sum::<u64>()
    }

    /// Completes every request, and frees all but what tickets still ask for.
    pub fn abandon(&mut self, resources: &mut Resources, state: PeerState) {
        let (rank, left) = (self.connection.ends.rank, self.connection.next());
        for tx in &mut self.queues {
            tx.abandon(state, left, rank, &mut resources.status[tx.queue]);
        }
        self.connection.note_peer_gone(&mut resources.endpoint);
        self.traffic = Traffic::default();
    }
}
