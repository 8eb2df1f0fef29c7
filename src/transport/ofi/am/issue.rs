//! Starting the items of one queue to one peer, in packets or by RMA, so that they take effect in
//! order. RMA is started here only on sockets, for transfers that are too large to copy.
//!
//! The peer applies packets in software and in sequence, after the RMA writes before them. RMA
//! bypasses that software, so it waits for the acknowledgement of any write that it could overtake.

use std::collections::VecDeque;

use super::connection::Connection;
use super::endpoint::{Chunk, PacketEndpoint};
use super::exports::Exports;
use super::item::{ALL_QUEUES, Cursor, DELETIONS, Item};
use super::packet::{Record, WINDOW};
use super::subscription::Subscription;
use super::tx_queue::{TxQueue, Work};
use crate::memory::strided::{Row, Shape};
use crate::transport::ofi::completion::QueueStatus;
use crate::transport::ofi::libfabric::{RemoteBytes, WriteMode};
use crate::transport::ofi::segments::{KeyFormat, NO_KEY};
use crate::transport::request::{Accumulation, Direction, RmaOp, RmaRange};

/// RMA operations under way to one peer.
const CHUNKS_IN_FLIGHT_MAX: u32 = 16;
/// Bounds the answers to packed reads that the peer may have to keep for this rank.
const READ_BYTES_MAX: usize = 512 << 10;
/// What a packed read counts for beside its data.
const READ_OVERHEAD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issued {
    All,
    /// One piece has gone, and other queues may have a turn.
    Part,
    /// A completion, an acknowledgement or an answer must come first.
    Nothing,
}

/// The parts of the worker that every peer uses. They are in the order in which they are closed.
pub struct Resources {
    pub exports: Exports,
    pub endpoint: PacketEndpoint,
    pub status: [QueueStatus; ALL_QUEUES],
}

/// The limits and fences that all queues to one peer share.
#[derive(Default)]
pub struct Traffic {
    keys: KeyFormat,
    chunks_in_flight: u32,
    /// The queue, transfer and length of each packed read, in the order of the answers.
    reads: VecDeque<(usize, u64, u16)>,
    read_bytes: usize,
    /// Once the acknowledgements reach these, all writes of that kind have been applied.
    packed_writes_end: u64,
    rma_writes_end: u64,
    /// The same for all that the program has asked for, as opposed to the transport's own records.
    requests_end: u64,
}

impl Traffic {
    pub fn new(keys: KeyFormat) -> Self {
        Self { keys, ..Self::default() }
    }

    pub fn has_chunks_in_flight(&self) -> bool {
        self.chunks_in_flight > 0
    }

    pub fn note_chunk_done(&mut self) {
        self.chunks_in_flight -= 1;
    }

    /// The queue and the transfer that the next answer is for.
    pub fn take_read(&mut self) -> Option<(usize, u64)> {
        let (queue, transfer, length) = self.reads.pop_front()?;
        self.read_bytes -= READ_OVERHEAD + usize::from(length);
        Some((queue, transfer))
    }

    pub fn requests_end(&self) -> u64 {
        self.requests_end.max(self.packed_writes_end).max(self.rma_writes_end)
    }
}

/// Issues for the post with this `number`.
pub struct Issuer<'a> {
    pub resources: &'a mut Resources,
    pub connection: &'a mut Connection,
    pub traffic: &'a mut Traffic,
    pub subscription: &'a mut Subscription,
    pub tx: &'a mut TxQueue,
    pub number: u64,
}

impl Issuer<'_> {
    /// Starts the next piece of an item.
    #[inline(always)]
    pub fn issue(&mut self, item: Item<'_>, cursor: &mut Cursor) -> Issued {
        let limit = self.resources.endpoint.caps.pack_limit;
        let is_packed = |range: &RmaRange<'_>| range.size <= limit || range.remote.key == NO_KEY;
        let finished = match item {
            Item::Op(RmaOp::Write(range)) if is_packed(range) => self.pack(range, None, cursor),
            Item::Op(RmaOp::Write(range)) => self.write_by_rma(range, cursor),
            Item::Op(RmaOp::Accumulate(range, how)) => self.pack(range, Some(how), cursor),
            Item::Op(RmaOp::Read(range)) if is_packed(range) => {
                self.read_packed(range, &Shape::contiguous(range.size), cursor)
            }
            Item::Op(RmaOp::Read(range)) => self.read_by_rma(range, cursor),
            Item::Op(RmaOp::Packed(Direction::Write, range, shape)) => {
                self.pack_row(range, shape, cursor)
            }
            Item::Op(RmaOp::Packed(Direction::Read, range, shape)) => {
                self.read_packed(range, shape, cursor)
            }
            Item::Op(&RmaOp::Notify { remote, id, value }) => {
                self.notify(remote.generation, id, value)
            }
            Item::Op(&RmaOp::NotifyLocal { local, id }) => {
                let transfer = self.tx.begin(self.number, Work::NotifyLocal { id }, local);
                self.finish_at_once(transfer, true)
            }
            Item::ActiveMessage { parts, confirmed } => self.message(parts, confirmed, cursor),
            Item::Record(record, payload) => self.record(record, payload),
        };
        match finished {
            Some(true) => Issued::All,
            Some(false) => Issued::Part,
            None => Issued::Nothing,
        }
    }

    // Each of the following gives `None` if it is blocked, else whether the item is finished.

    #[inline(always)]
    fn pack(
        &mut self,
        range: &RmaRange<'_>,
        how: Option<&Accumulation>,
        cursor: &mut Cursor,
    ) -> Option<bool> {
        if self.tx.reads().by_rma > 0 || self.tx.reads().touch(range) {
            return None;
        }
        let (offset, length) = (range.remote_offset + cursor.bytes, self.piece(range, cursor));
        let record = match how {
            None => Record::Write { offset, length },
            Some(how) => Record::accumulate(offset, length, how),
        };
        let target = self.target(range.remote.generation, how.is_some())?;
        let place = self.connection.append_on(&mut self.resources.endpoint, target, record)?;
        if !self.resources.exports.load(range.local, range.local_offset + cursor.bytes, place) {
            self.connection.retract(record);
            return Some(true);
        }
        self.traffic.packed_writes_end = self.connection.next() + 1;
        if how.is_some() {
            self.tx.note_accumulate(self.connection);
        }
        self.note_write();
        cursor.bytes += u64::from(length);
        Some(cursor.bytes == range.size)
    }

    fn pack_row(
        &mut self,
        range: &RmaRange<'_>,
        shape: &Shape,
        cursor: &mut Cursor,
    ) -> Option<bool> {
        if self.tx.reads().by_rma > 0 || self.tx.reads().touch(range) {
            return None;
        }
        let (local, remote) = self.rows(range, shape, cursor);
        let (target, record) = (
            self.target(range.remote.generation, false)?,
            Record::on_row(Direction::Write, remote),
        );
        let place = self.connection.append_on(&mut self.resources.endpoint, target, record)?;
        if !self.resources.exports.gather(range.local, local, place) {
            self.connection.retract(record);
            return Some(true);
        }
        self.traffic.packed_writes_end = self.connection.next() + 1;
        self.note_write();
        cursor.bytes += local.size();
        Some(cursor.bytes == shape.size())
    }

    /// The next local and remote blocks that fit one record.
    #[inline(always)]
    fn rows(&self, range: &RmaRange<'_>, shape: &Shape, cursor: &Cursor) -> (Row, Row) {
        let most = Connection::payload_max(&self.resources.endpoint) as u64;
        shape.rows_after((range.local_offset, range.remote_offset), cursor.bytes, most)
    }

    /// How much of the rest fits one record.
    #[inline(always)]
    fn piece(&self, range: &RmaRange<'_>, cursor: &Cursor) -> u16 {
        let most = Connection::payload_max(&self.resources.endpoint);
        (range.size - cursor.bytes).min(most as u64) as u16
    }

    /// What a record on the segment selects, or `None` if the peer may be deferring all it must.
    #[inline(always)]
    fn target(&self, generation: u64, accumulates: bool) -> Option<(u64, u8)> {
        let may_be_deferred = accumulates || self.tx.may_be_deferred(self.connection);
        let has_room =
            !may_be_deferred || self.connection.next() - self.connection.applied() < WINDOW;
        has_room.then_some((generation, self.tx.queue as u8))
    }

    #[inline(always)]
    fn note_write(&mut self) {
        self.connection.note_write();
        self.tx.track(self.number, self.connection.next(), false);
    }

    #[inline(always)]
    fn notify(&mut self, generation: u64, id: u32, value: u32) -> Option<bool> {
        if self.tx.reads().by_rma > 0 {
            return None;
        }
        let (target, record) = (self.target(generation, false)?, Record::Notify { id, value });
        self.connection.append_on(&mut self.resources.endpoint, target, record)?;
        self.traffic.requests_end = self.connection.next() + 1;
        if self.tx.may_be_deferred(self.connection) {
            // Having left is not enough, since what is posted after a wait could overtake it.
            self.note_write();
        } else {
            self.connection.note_notification(self.tx.ends_in_earlier_write(self.number));
            self.tx.track(self.number, self.connection.next(), true);
        }
        Some(true)
    }

    fn read_packed(
        &mut self,
        range: &RmaRange<'_>,
        shape: &Shape,
        cursor: &mut Cursor,
    ) -> Option<bool> {
        // A read cannot be deferred along with the accumulates before it.
        self.tx.await_accumulates(self.connection).then_some(())?;
        let ((local, remote), reads) = (self.rows(range, shape, cursor), self.tx.reads());
        let length = local.size() as u16;
        let bytes = self.traffic.read_bytes + READ_OVERHEAD + usize::from(length);
        if bytes > READ_BYTES_MAX || (reads.by_rma > 0 && reads.touch(range)) {
            return None;
        }
        let record = Record::on_row(Direction::Read, remote);
        let target = self.target(range.remote.generation, false)?;
        self.connection.append_on(&mut self.resources.endpoint, target, record)?;
        let transfer = self.tx.begin_read(self.number, Work::PackedRead(local), range);
        self.traffic.reads.push_back((self.tx.queue, transfer, length));
        self.traffic.read_bytes = bytes;
        cursor.bytes += u64::from(length);
        Some(cursor.bytes == shape.size())
    }

    fn message(&mut self, parts: &[&[u8]], confirmed: bool, cursor: &mut Cursor) -> Option<bool> {
        let mut skip = cursor.bytes as usize;
        let rest = parts.iter().map(|part| part.len()).sum::<usize>() - skip;
        let length = rest.min(Connection::payload_max(&self.resources.endpoint)) as u16;
        let is_last = usize::from(length) == rest;
        let record =
            if is_last { Record::ActiveMessage { length } } else { Record::MessagePart { length } };
        let mut place = self.connection.append(&mut self.resources.endpoint, record)?;
        for part in parts {
            let unsent = &part[skip.min(part.len())..];
            skip -= part.len() - unsent.len();
            let piece;
            (piece, place) = place.split_at_mut(unsent.len().min(place.len()));
            piece.copy_from_slice(&unsent[..piece.len()]);
        }
        cursor.bytes += u64::from(length);
        self.traffic.requests_end = self.connection.next() + 1;
        if is_last && confirmed {
            self.tx.track(self.number, self.connection.next(), false);
            self.connection.await_acknowledgement(self.connection.next() + 1);
        }
        Some(is_last)
    }

    fn record(&mut self, record: Record, payload: &[u8]) -> Option<bool> {
        self.connection.append(&mut self.resources.endpoint, record)?.copy_from_slice(payload);
        if self.tx.queue == DELETIONS {
            self.tx.track(self.number, self.connection.next(), false);
        }
        Some(true)
    }

    fn write_by_rma(&mut self, range: &RmaRange<'_>, cursor: &mut Cursor) -> Option<bool> {
        self.tx.await_accumulates(self.connection).then_some(())?;
        if self.is_deleted(range)? {
            return Some(true);
        }
        let caps = self.resources.endpoint.caps;
        self.fence(cursor, caps.ordered_write_max < caps.chunk_size)?;
        if self.tx.reads().any() || !self.connection.prepare_rma_write(&mut self.resources.endpoint)
        {
            return None;
        }
        let mode = WriteMode::WithData(self.connection.rma_write_data());
        if self.start_chunk(Some(mode), range, cursor)? {
            self.connection.note_rma_write();
            self.traffic.rma_writes_end = self.connection.next() + 1;
            self.note_write();
        }
        Some(cursor.bytes == range.size)
    }

    fn read_by_rma(&mut self, range: &RmaRange<'_>, cursor: &mut Cursor) -> Option<bool> {
        self.tx.await_accumulates(self.connection).then_some(())?;
        if self.is_deleted(range)? {
            let work = Work::RmaRead { target: range.remote.generation };
            let transfer = self.tx.begin_read(self.number, work, range);
            return self.finish_at_once(transfer, false);
        }
        self.fence(cursor, true)?;
        let (reads, caps) = (self.tx.reads(), self.resources.endpoint.caps);
        let may_overtake = reads.packed > 0 || caps.ordered_write_max < caps.chunk_size;
        if cursor.bytes == 0 && may_overtake && reads.touch(range) {
            return None;
        }
        self.start_chunk(None, range, cursor)?;
        Some(cursor.bytes == range.size)
    }

    fn finish_at_once(&mut self, transfer: u64, served: bool) -> Option<bool> {
        let status = &mut self.resources.status[self.tx.queue];
        self.tx.finish(transfer, served, self.connection.ends.rank, status);
        Some(true)
    }

    /// Whether the peer has deleted the segment, or `None` until its list has come.
    fn is_deleted(&mut self, range: &RmaRange<'_>) -> Option<bool> {
        if !self.subscription.is_requested() {
            self.connection.append(&mut self.resources.endpoint, Record::Subscribe {})?;
            self.subscription.note_requested();
        }
        Some(self.subscription.list()?.is_deleted(range.remote.generation))
    }

    /// Passes once the earlier packed writes, and perhaps those by RMA, have been applied.
    fn fence(&mut self, cursor: &mut Cursor, rma_too: bool) -> Option<()> {
        let rma = if rma_too { self.traffic.rma_writes_end } else { 0 };
        let end = *cursor.fence.get_or_insert(self.traffic.packed_writes_end.max(rma));
        self.connection.await_acknowledgement(end).then_some(())
    }

    /// False, with the rest skipped, if the program deleted the local segment while it posted.
    fn start_chunk(
        &mut self,
        write: Option<WriteMode>,
        range: &RmaRange<'_>,
        cursor: &mut Cursor,
    ) -> Option<bool> {
        let Resources { exports, endpoint, .. } = self.resources;
        let is_full = self.traffic.chunks_in_flight >= CHUNKS_IN_FLIGHT_MAX;
        if is_full || self.connection.closed().is_some() {
            return None;
        }
        let Some(local) = exports.local(range.local.generation()).cloned() else {
            cursor.bytes = range.size;
            return Some(false);
        };
        let (ends, size) =
            (self.connection.ends, (range.size - cursor.bytes).min(endpoint.caps.chunk_size));
        let (key, address) =
            self.traffic.keys.locate(range.remote, 0, range.remote_offset + cursor.bytes);
        let (queue, transfer) = (self.tx.queue, self.tx.next_transfer());
        let chunk = Chunk { rank: ends.rank, queue, transfer, is_read: write.is_none(), local };
        let remote = RemoteBytes { peer: ends.address, address, key };
        let started =
            endpoint.transfer(write, (chunk, range.local_offset + cursor.bytes, size), remote);
        started.map_err(|error| self.connection.note_refusal(endpoint, error)).ok()?;

        let target = range.remote.generation;
        match write {
            Some(_) => self.tx.begin(self.number, Work::RmaWrite { target }, range.local),
            None => self.tx.begin_read(self.number, Work::RmaRead { target }, range),
        };
        self.traffic.chunks_in_flight += 1;
        cursor.bytes += size;
        Some(true)
    }
}
