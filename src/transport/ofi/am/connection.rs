//! The numbered stream of packets to one peer: packing, credits and acknowledgements.
//!
//! RMA writes take no number. Each counts as part of the next packet, which the peer handles only
//! after they have landed, so that packet's acknowledgement covers them too.

use std::ffi::c_int;

use super::buffers::Buffer;
use super::endpoint::PacketEndpoint;
use super::handshake::Handshake;
use super::packet::{Header, Kind, Record, WINDOW};
use crate::Rank;
use crate::transport::ofi::libfabric::PostError;

/// Why nothing more is sent.
#[derive(Clone, Debug)]
pub enum Closed {
    /// The failure detector usually gives the reason soon after.
    Failed(String),
    PeerGone,
}

/// The two ends of a connection.
#[derive(Clone, Copy, Default)]
pub struct Ends {
    pub own_rank: Rank,
    pub rank: Rank,
    /// The provider's name for the peer.
    pub address: u64,
    pub token: u64,
}

#[derive(Default)]
pub struct Connection {
    pub ends: Ends,
    handshake: Handshake,

    /// The packet that is being filled, and the segment and queue of its last records.
    open: Option<Buffer>,
    selected: (u64, u8),
    /// The number of that packet. All before it have left.
    next: u64,
    /// The peer has handled all packets before this one.
    acknowledged: u64,
    /// It has deferred no record of the packets before this one either.
    applied: u64,
    /// Someone waits for `acknowledged` to reach this.
    wanted: u64,
    /// What the peer has been asked to acknowledge at once.
    asked: u64,

    /// RMA writes since the last packet.
    writes_before: u16,
    /// The packet ends in a write that no notification follows.
    ends_in_write: bool,
    /// The program has been waiting for such writes, so the next one asks to be acknowledged.
    expects_wait: bool,

    /// The number of the peer's packets that this rank has handled.
    handled: u64,
    /// Some of their records are deferred.
    defers: bool,
    /// How many of them the peer was told of in any way, and in a numbered packet.
    told: u64,
    told_in_sequence: u64,
    acknowledge_now: bool,
    probe_now: bool,

    /// The provider asked to be tried again.
    must_retry: bool,
    closed: Option<Closed>,
}

impl Connection {
    pub fn new(ends: Ends, is_ip: bool) -> Self {
        let handshake = if is_ip { Handshake::default() } else { Handshake::skipped() };
        Self { ends, handshake, expects_wait: true, ..Self::default() }
    }

    /// The number of the packet that is being filled.
    #[inline(always)]
    pub fn next(&self) -> u64 {
        self.next
    }

    #[inline(always)]
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    #[inline(always)]
    pub fn applied(&self) -> u64 {
        self.applied
    }

    #[inline(always)]
    pub fn handled(&self) -> u64 {
        self.handled
    }

    #[inline(always)]
    pub fn must_retry(&self) -> bool {
        self.must_retry
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.handshake.is_open()
    }

    #[inline(always)]
    pub fn closed(&self) -> Option<&Closed> {
        self.closed.as_ref()
    }

    /// The most payload that one record takes: whole 8-byte elements.
    #[inline(always)]
    pub fn payload_max(endpoint: &PacketEndpoint) -> usize {
        (endpoint.caps.packet_size - Header::SIZE - Record::OVERHEAD_MAX) & !7
    }

    /// Adds a record, and gives the place for its payload. `None` if the packet is full and cannot
    /// leave yet.
    #[inline(always)]
    pub fn append(&mut self, endpoint: &mut PacketEndpoint, record: Record) -> Option<&mut [u8]> {
        self.append_on(endpoint, (0, 0), record)
    }

    /// The same for a queue's record on the peer's segment `generation`.
    #[inline(always)]
    pub fn append_on(
        &mut self,
        endpoint: &mut PacketEndpoint,
        (generation, queue): (u64, u8),
        record: Record,
    ) -> Option<&mut [u8]> {
        let payload = record.payload_size();
        if self.open.as_ref().is_none_or(|open| open.room() < Record::OVERHEAD_MAX + payload) {
            self.start_packet(endpoint)?;
        }
        let open = self.open.as_mut()?;
        if generation != 0 && (generation, queue) != self.selected {
            self.selected = (generation, queue);
            let select = Record::Select { generation, queue };
            select.encode(open.extend(select.size()));
        }
        let (fields, payload) = open.extend(record.size() + payload).split_at_mut(record.size());
        record.encode(fields);
        Some(payload)
    }

    /// Takes back the record that was just added.
    pub fn retract(&mut self, record: Record) {
        if let Some(open) = &mut self.open {
            open.set_length(open.bytes().len() - record.size() - record.payload_size());
        }
    }

    fn start_packet(&mut self, endpoint: &mut PacketEndpoint) -> Option<()> {
        if self.open.is_some() && !self.transmit(endpoint) {
            return None;
        }
        self.open = Some(self.new_packet(endpoint)?);
        self.selected = (0, 0);
        Some(())
    }

    #[inline(always)]
    fn new_packet(&mut self, endpoint: &mut PacketEndpoint) -> Option<Buffer> {
        // Without memory for more buffers, completions will free some.
        let mut packet = endpoint.take_buffer().inspect_err(|_| self.must_retry = true).ok()?;
        packet.set_length(Header::SIZE);
        Some(packet)
    }

    /// The packet now ends in a write, whose arrival a wait would need to know of.
    #[inline(always)]
    pub fn note_write(&mut self) {
        self.ends_in_write = true;
    }

    /// The packet now ends in a notification, which `follows_plain_write` of an earlier post. Such
    /// a program does not wait for its plain writes.
    #[inline(always)]
    pub fn note_notification(&mut self, follows_plain_write: bool) {
        self.ends_in_write = false;
        self.expects_wait &= !follows_plain_write;
    }

    /// The program waits for a plain write, and so will probably wait for the next.
    pub fn expect_waits(&mut self) {
        self.expects_wait = true;
    }

    /// Whether an RMA write may start. It will count as part of the next packet, so the records so
    /// far leave first.
    pub fn prepare_rma_write(&mut self, endpoint: &mut PacketEndpoint) -> bool {
        let must_send = self.has_data() || self.writes_before == u16::MAX;
        (!must_send || self.transmit(endpoint)) && self.may_transmit()
    }

    /// The completion data of an RMA write: this rank, and the packet that follows the write.
    pub fn rma_write_data(&self) -> u32 {
        u32::from(self.ends.own_rank) << 16 | u32::from(self.next as u16)
    }

    pub fn note_rma_write(&mut self) {
        self.writes_before += 1;
    }

    /// Whether a packet should leave as soon as it can.
    #[inline(always)]
    pub fn has_data(&self) -> bool {
        self.open.is_some() || self.wanted > self.asked
    }

    /// Whether [`Connection::flush`] has anything to do before the delayed acknowledgements.
    #[inline(always)]
    pub fn needs_flush(&self) -> bool {
        self.has_data() || self.acknowledge_now || self.probe_now || self.handshake.due().is_some()
    }

    /// Whether the peer must be told something before long, if no packet leaves anyway.
    #[inline(always)]
    pub fn has_pending_ack(&self) -> bool {
        self.handled > self.told || self.writes_before > 0
    }

    /// If not, an acknowledgement must come first.
    #[inline(always)]
    pub fn may_transmit(&self) -> bool {
        self.next - self.acknowledged < WINDOW && self.closed.is_none()
    }

    /// Says whether all packets before `end` are acknowledged. If not, it asks the peer to hurry.
    #[inline]
    pub fn await_acknowledgement(&mut self, end: u64) -> bool {
        let done = self.acknowledged >= end;
        if !done {
            self.wanted = self.wanted.max(end);
        }
        done
    }

    /// Where the stream must be acknowledged before this rank may end. A bare acknowledgement can
    /// be lost with the socket, so `acknowledgements_too` repeats the last in a numbered packet.
    pub fn end(&self, acknowledgements_too: bool) -> u64 {
        let untold = acknowledgements_too && self.handled > self.told_in_sequence;
        self.next + u64::from(self.open.is_some() || self.writes_before > 0 || untold)
    }

    /// Takes in a header from the peer, and says whether it acknowledges something new. Its count
    /// may be stale if packets overtook each other.
    #[inline(always)]
    pub fn receive_header(&mut self, header: &Header) -> bool {
        match header.kind {
            Kind::Handshake => self.handshake.hear(header.sequence),
            _ => self.handshake.hear_packet(),
        }
        let before = (self.acknowledged, self.applied);
        let news = u64::from(header.handled.wrapping_sub(self.acknowledged as u32));
        if (1..=self.next - self.acknowledged).contains(&news) {
            self.acknowledged += news;
            if self.wanted <= self.acknowledged {
                self.wanted = 0;
            }
        }
        if !header.defers && header.handled == self.acknowledged as u32 {
            self.applied = self.acknowledged;
        }
        (self.acknowledged, self.applied) != before
    }

    #[inline(always)]
    pub fn note_handled(&mut self, kind: Kind) {
        self.handled += 1;
        self.acknowledge_now |= kind == Kind::Urgent || self.handled - self.told >= WINDOW / 2;
    }

    /// The next flush sends a [`Kind::Probe`]. A handshake repeats its own packets.
    pub fn request_probe(&mut self) {
        self.probe_now = self.is_open();
    }

    /// The next flush acknowledges, even if that has been done, since it may have been lost.
    pub fn answer_probe(&mut self) {
        self.acknowledge_now = true;
    }

    /// Says whether this is the first deferred record.
    pub fn start_deferring(&mut self) -> bool {
        !std::mem::replace(&mut self.defers, true)
    }

    /// The deferred records have taken effect. A numbered packet says so, since it cannot get lost.
    pub fn stop_deferring(&mut self) {
        self.defers = false;
        self.await_acknowledgement(self.next + 1);
    }

    /// Called before trying again what the provider has refused.
    #[inline(always)]
    pub fn clear_retry(&mut self) {
        self.must_retry = false;
    }

    /// Sends what is due now, and with `delayed_acks` also what `has_pending_ack` speaks of.
    #[inline]
    pub fn flush(&mut self, endpoint: &mut PacketEndpoint, delayed_acks: bool) {
        self.continue_handshake(endpoint);
        if self.has_data() || (delayed_acks && self.writes_before > 0) {
            self.transmit(endpoint);
        }
        self.acknowledge_now |= delayed_acks && self.handled > self.told;
        if self.acknowledge_now && self.closed.is_none() {
            self.send_header(endpoint, Kind::Ack);
        }
        if self.probe_now && self.closed.is_none() {
            self.probe_now = !self.send_header(endpoint, Kind::Probe);
        }
    }

    /// Sends the next packet, even an empty one, unless something holds it back.
    pub fn transmit(&mut self, endpoint: &mut PacketEndpoint) -> bool {
        if !self.may_transmit() {
            return false;
        }
        if !self.handshake.admits() {
            self.continue_handshake(endpoint);
            self.must_retry = true;
            return false;
        }
        let Some(packet) = self.open.take().or_else(|| self.new_packet(endpoint)) else {
            return false;
        };
        let urgent = self.wanted > self.asked || (self.ends_in_write && self.expects_wait);
        let kind = if urgent { Kind::Urgent } else { Kind::Sequenced };
        if let Err(packet) = self.send(endpoint, kind, packet) {
            self.open = Some(packet);
            return false;
        }
        self.next += 1;
        if urgent {
            self.asked = self.next;
        }
        (self.selected, self.writes_before, self.ends_in_write) = ((0, 0), 0, false);
        self.told_in_sequence = self.handled;
        true
    }

    #[inline(always)]
    fn continue_handshake(&mut self, endpoint: &mut PacketEndpoint) {
        if self.handshake.due().is_some()
            && self.closed.is_none()
            && self.send_header(endpoint, Kind::Handshake)
        {
            self.handshake.note_sent();
        }
    }

    /// Sends a packet that takes no number and no credit.
    pub fn send_header(&mut self, endpoint: &mut PacketEndpoint, kind: Kind) -> bool {
        let Some(packet) = self.new_packet(endpoint) else { return false };
        self.send(endpoint, kind, packet).map_err(|packet| endpoint.free_buffer(packet)).is_ok()
    }

    #[inline(always)]
    fn send(
        &mut self,
        endpoint: &mut PacketEndpoint,
        kind: Kind,
        mut packet: Buffer,
    ) -> Result<(), Buffer> {
        let Ends { own_rank: from, rank, address, token } = self.ends;
        let count = self.handshake.due().filter(|_| kind == Kind::Handshake);
        let (sequence, handled) = (count.unwrap_or(self.next as u32), self.handled as u32);
        let (writes, defers) = (self.writes_before, self.defers);
        Header { token, from, kind, sequence, handled, writes, defers }.encode(packet.bytes_mut());
        if let Err((error, packet)) = endpoint.send((rank, address), packet, kind == Kind::Probe) {
            self.note_refusal(endpoint, error);
            return Err(packet);
        }
        (self.told, self.acknowledge_now) = (self.handled, false);
        Ok(())
    }

    pub fn note_refusal(&mut self, endpoint: &PacketEndpoint, error: PostError) {
        match error {
            PostError::Again => self.must_retry = true,
            PostError::Failed(code) => self.note_error(endpoint, code),
        }
    }

    /// On an open connection any error is final: the provider would reconnect without a word, and
    /// what was on the old connection would be lost.
    pub fn note_error(&mut self, endpoint: &PacketEndpoint, code: c_int) {
        if self.handshake.excuses_error() {
            self.must_retry = true;
        } else {
            self.fail(format!("the connection failed: {}", endpoint.raw().domain.explain(code)));
        }
    }

    pub fn fail(&mut self, cause: String) {
        self.closed.get_or_insert(Closed::Failed(cause));
    }

    pub fn note_peer_gone(&mut self, endpoint: &mut PacketEndpoint) {
        (self.closed, self.must_retry) = (Some(Closed::PeerGone), false);
        self.open.take().into_iter().for_each(|packet| endpoint.free_buffer(packet));
    }
}
