//! Starting the steps of a lane, in packets or by RMA, so that they take effect in order.
//!
//! The peer applies packets in software and in sequence, after the RMA writes before them. RMA
//! bypasses that software, so it waits for the acknowledgement of any write that it could overtake.

use std::collections::VecDeque;

use super::backlog::{Cursor, Item};
use super::lane::{Lane, Work};
use super::leases::{Leases, State};
use super::libfabric::{Direction, Rma};
use super::link::{Link, WINDOW};
use super::packet::Record;
use super::port::{Chunk, Port, Tag};
use crate::transport::request::{Accumulation, RmaOp, RmaRange};

/// RMA operations under way to one peer.
const CHUNKS_IN_FLIGHT_MAX: u32 = 16;
/// Bounds the answers to packed reads that the peer may have to keep for this rank.
const READ_BYTES_MAX: usize = 256 << 10;
/// What a packed read counts for beside its data.
pub const READ_OVERHEAD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// One piece has gone, and other lanes may have a turn.
    More,
    /// A completion, an acknowledgement or an answer must come first.
    Blocked,
}

/// What the lanes to one peer share, beside the link.
#[derive(Default)]
pub struct Traffic {
    pub leases: Leases,
    pub chunks_in_flight: u32,
    /// The queue and transfer of each packed read, in the order of the answers.
    pub reads: VecDeque<(usize, u64)>,
    pub read_bytes: usize,
    /// Once the link's acknowledgements reach these, all writes of that kind have been applied.
    packed_writes_end: u64,
    direct_writes_end: u64,
}

/// Issues for the post with this `number`.
pub struct Issuer<'a> {
    pub port: &'a mut Port,
    pub link: &'a mut Link,
    pub traffic: &'a mut Traffic,
    pub lane: &'a mut Lane,
    pub number: u64,
}

impl Issuer<'_> {
    /// Starts the next piece of an item.
    #[inline(always)]
    pub fn issue(&mut self, item: Item<'_>, cursor: &mut Cursor) -> Progress {
        let limit = self.port.endpoint.traits.pack_limit;
        let finished = match item {
            Item::RmaOp(RmaOp::Write(span)) if span.size <= limit => self.pack(span, None, cursor),
            Item::RmaOp(RmaOp::Write(span)) => self.write_directly(span, cursor),
            Item::RmaOp(RmaOp::Accumulate(span, how)) => self.pack(span, Some(how), cursor),
            Item::RmaOp(RmaOp::Read(span)) if span.size <= limit => self.ask_for(span),
            Item::RmaOp(RmaOp::Read(span)) => self.read_directly(span, cursor),
            Item::RmaOp(&RmaOp::Notify { remote, id, value }) => {
                self.notify(remote.generation, id, value)
            }
            Item::RmaOp(&RmaOp::NotifyLocal { local, id }) => {
                let transfer = self.lane.begin(self.number, Work::NotifyLocal { id }, local);
                self.finish_at_once(transfer, true)
            }
            Item::ActiveMessage { parts, confirmed } => self.letter(parts, confirmed, cursor),
            Item::Record(record, payload) => self.link.append(self.port, record).map(|place| {
                place.copy_from_slice(payload);
                true
            }),
        };
        match finished {
            Some(true) => Progress::Done,
            Some(false) => Progress::More,
            None => Progress::Blocked,
        }
    }

    // Each of the following gives `None` if it is blocked, else whether the item is finished.

    #[inline(always)]
    fn pack(
        &mut self,
        span: &RmaRange<'_>,
        how: Option<&Accumulation>,
        cursor: &mut Cursor,
    ) -> Option<bool> {
        if self.lane.reads.direct > 0 || self.lane.reads.touch(span) {
            return None;
        }
        let length = (span.size - cursor.bytes).min(Link::payload_max(self.port) as u64) as u16;
        let offset = span.remote_offset + cursor.bytes;
        let record = match how {
            None => Record::Write { offset, length },
            Some(how) => Record::accumulate(offset, length, how),
        };
        let target = self.target(span.remote.generation, how.is_some())?;
        let place = self.link.append_on(self.port, target, record)?;
        if !span.local.load(span.local_offset + cursor.bytes, place) {
            self.link.retract(record);
            return Some(true);
        }
        self.traffic.packed_writes_end = self.link.next + 1;
        if how.is_some() {
            self.lane.accumulates_end = self.link.next + 1;
        }
        self.note_write();
        cursor.bytes += u64::from(length);
        Some(cursor.bytes == span.size)
    }

    /// What a record on the segment selects, or `None` if the peer may be holding all that it must.
    #[inline(always)]
    fn target(&self, generation: u64, accumulates: bool) -> Option<(u64, u8)> {
        let may_be_held = accumulates || self.lane.may_be_held(self.link);
        let has_room = !may_be_held || self.link.next - self.link.applied < WINDOW;
        has_room.then_some((generation, self.lane.queue as u8))
    }

    /// Passes once the lane's accumulates have taken effect. A read or RMA cannot be held with them.
    /// It comes before the lease, whose renewals would poll like progress to a rank that is ending.
    fn follow_accumulates(&mut self) -> Option<()> {
        self.link.await_acknowledgement(self.lane.accumulates_end);
        (!self.lane.may_be_held(self.link)).then_some(())
    }

    #[inline(always)]
    fn note_write(&mut self) {
        self.link.ends_in_write = true;
        self.lane.track(self.number, self.link.next, false);
    }

    fn notify(&mut self, generation: u64, id: u32, value: u32) -> Option<bool> {
        if self.lane.reads.direct > 0 {
            return None;
        }
        self.link.append_on(
            self.port,
            self.target(generation, false)?,
            Record::Notify { id, value },
        )?;
        if self.lane.may_be_held(self.link) {
            // Having left is not enough, since what is posted after a wait could overtake it.
            self.note_write();
            return Some(true);
        }
        self.link.ends_in_write = false;
        self.link.expects_wait &= !self.lane.ends_in_earlier_write(self.number);
        self.lane.track(self.number, self.link.next, true);
        Some(true)
    }

    fn ask_for(&mut self, span: &RmaRange<'_>) -> Option<bool> {
        self.follow_accumulates()?;
        let length = span.size as u16;
        let bytes = self.traffic.read_bytes + READ_OVERHEAD + usize::from(length);
        if bytes > READ_BYTES_MAX || (self.lane.reads.direct > 0 && self.lane.reads.touch(span)) {
            return None;
        }
        let record = Record::Read { offset: span.remote_offset, length };
        self.link.append_on(self.port, self.target(span.remote.generation, false)?, record)?;
        self.lane.reads.enclose(span);
        let work = Work::PackedRead { offset: span.local_offset, length };
        let transfer = self.lane.begin(self.number, work, span.local);
        self.traffic.reads.push_back((self.lane.queue, transfer));
        self.traffic.read_bytes = bytes;
        Some(true)
    }

    fn letter(&mut self, parts: &[&[u8]], confirmed: bool, cursor: &mut Cursor) -> Option<bool> {
        let mut skip = cursor.bytes as usize;
        let rest = parts.iter().map(|part| part.len()).sum::<usize>() - skip;
        let length = rest.min(Link::payload_max(self.port)) as u16;
        let is_last = usize::from(length) == rest;
        let record =
            if is_last { Record::ActiveMessage { length } } else { Record::LetterPart { length } };
        let mut place = self.link.append(self.port, record)?;
        for part in parts {
            let unsent = &part[skip.min(part.len())..];
            skip -= part.len() - unsent.len();
            let piece;
            (piece, place) = place.split_at_mut(unsent.len().min(place.len()));
            piece.copy_from_slice(&unsent[..piece.len()]);
        }
        cursor.bytes += u64::from(length);
        if is_last && confirmed {
            self.lane.track(self.number, self.link.next, false);
            self.link.await_acknowledgement(self.link.next + 1);
        }
        Some(is_last)
    }

    fn write_directly(&mut self, span: &RmaRange<'_>, cursor: &mut Cursor) -> Option<bool> {
        self.follow_accumulates()?;
        if !self.lease(span.remote.generation)? {
            return Some(true);
        }
        self.fence(cursor, !self.port.endpoint.traits.writes_in_order)?;
        // The write will count as part of the next packet, which must not have to wait for it.
        let must_send = self.link.has_cargo() || self.link.writes_before == u16::MAX;
        if self.lane.reads.any()
            || (must_send && !self.link.transmit(self.port))
            || !self.link.has_credit()
        {
            return None;
        }
        let data = u32::from(self.port.rank) << 16 | u32::from(self.link.next as u16);
        if self.start_chunk(Direction::Write(data), span, cursor)? {
            self.link.writes_before += 1;
            self.link.writes_in_flight += 1;
            self.traffic.direct_writes_end = self.link.next + 1;
            self.note_write();
        }
        Some(cursor.bytes == span.size)
    }

    fn read_directly(&mut self, span: &RmaRange<'_>, cursor: &mut Cursor) -> Option<bool> {
        self.follow_accumulates()?;
        if !self.lease(span.remote.generation)? {
            let transfer = self.lane.begin(self.number, Work::DirectRead, span.local);
            return self.finish_at_once(transfer, false);
        }
        self.fence(cursor, true)?;
        let reads = &self.lane.reads;
        let may_overtake = reads.packed > 0 || !self.port.endpoint.traits.writes_in_order;
        if cursor.bytes == 0 && may_overtake && reads.touch(span) {
            return None;
        }
        self.start_chunk(Direction::Read, span, cursor)?;
        Some(cursor.bytes == span.size)
    }

    fn finish_at_once(&mut self, transfer: u64, served: bool) -> Option<bool> {
        self.lane.finish(transfer, served, self.link.rank, &mut self.port.queues[self.lane.queue]);
        Some(true)
    }

    /// Whether RMA on the peer's segment is allowed, or `None` while that is not known.
    fn lease(&mut self, generation: u64) -> Option<bool> {
        match self.traffic.leases.state(generation) {
            Some(State::Granted) => Some(true),
            Some(State::Refused) => Some(false),
            Some(State::Asked | State::Recalled) => None,
            None => {
                self.link.append(self.port, Record::Ask { generation })?;
                self.traffic.leases.asked(generation);
                None
            }
        }
    }

    /// Passes once the earlier packed writes, and perhaps the direct ones, have been applied.
    fn fence(&mut self, cursor: &mut Cursor, direct_too: bool) -> Option<()> {
        let direct = if direct_too { self.traffic.direct_writes_end } else { 0 };
        let end = *cursor.fence.get_or_insert(self.traffic.packed_writes_end.max(direct));
        self.link.await_acknowledgement(end).then_some(())
    }

    /// False, with the rest skipped, if the program deleted the local segment while it posted.
    fn start_chunk(
        &mut self,
        direction: Direction,
        span: &RmaRange<'_>,
        cursor: &mut Cursor,
    ) -> Option<bool> {
        if self.traffic.chunks_in_flight >= CHUNKS_IN_FLIGHT_MAX || self.link.broken.is_some() {
            return None;
        }
        let Some(memory) = self.port.regions.get(span.local.generation()) else {
            cursor.bytes = span.size;
            return Some(false);
        };
        let size = (span.size - cursor.bytes).min(self.port.endpoint.traits.chunk_size);
        let offset = span.local_offset + cursor.bytes;
        assert!(offset + size <= memory.region.size(), "the core checks every range");
        let rma = Rma {
            direction,
            local: memory.region.address().wrapping_add(offset as usize),
            registration: memory.registration.as_ref().expect("not empty"),
            size: size as usize,
            peer: self.link.address,
            address: span.remote.base + span.remote_offset + cursor.bytes,
            key: span.remote.key,
        };
        let is_write = direction != Direction::Read;
        let chunk = Chunk {
            queue: self.lane.queue,
            transfer: self.lane.next_transfer(),
            lease: span.remote.generation,
            is_write,
            _memory: memory.clone(),
        };
        let tag = Tag { rank: self.link.rank, chunk: Some(chunk) };
        // SAFETY: the range was just checked, and the tag keeps the memory and its registration.
        if let Err(refusal) = unsafe { self.port.endpoint.transfer(&rma, tag) } {
            self.link.note_refusal(refusal);
            return None;
        }
        if !is_write {
            self.lane.reads.enclose(span);
        }
        let work = if is_write { Work::DirectWrite } else { Work::DirectRead };
        self.lane.begin(self.number, work, span.local);
        self.traffic.chunks_in_flight += 1;
        self.traffic.leases.started(span.remote.generation);
        cursor.bytes += size;
        Some(true)
    }
}
