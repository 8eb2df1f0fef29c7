//! The numbered stream of packets to one peer: packing, credits and acknowledgements.
//!
//! RMA writes take no number. Each counts as part of the next packet, which the peer handles only
//! after they have landed, so that packet's acknowledgement covers them too.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use super::greeting::Greeting;
use super::libfabric::{Buffer, Ordering, Refusal};
use super::packet::{Header, Kind, Record};
use super::port::{Port, Tag};
use crate::Rank;

/// The credits: packets that may be unacknowledged at once.
pub const WINDOW: u64 = 32;

/// A post that follows a send more closely than this belongs to a burst. It is about what a send
/// costs on TCP.
const BURST_GAP: Duration = Duration::from_micros(5);
/// The sends of a burst that a notification or a letter may cause before they are packed too.
const SIGNALS_PER_BURST: u8 = 3;

/// Why nothing more is sent. The liveness mesh usually gives the reason soon after.
#[derive(Clone, Debug)]
pub enum Breakage {
    Provider(c_int),
    Other(String),
}

#[derive(Default)]
pub struct Link {
    pub rank: Rank,
    pub address: u64,
    token: u64,
    pub greeting: Greeting,

    /// The packet that is being filled, and the segment and queue of its last records.
    open: Option<Buffer>,
    selected: (u64, u8),
    /// The number of that packet. All before it have left.
    pub next: u64,
    /// The peer has handled all packets before this one.
    pub acknowledged: u64,
    /// It holds no record of the packets before this one either.
    pub applied: u64,
    /// Someone waits for `acknowledged` to reach this.
    wanted: u64,
    /// What the peer has been asked to acknowledge at once.
    asked: u64,

    /// RMA writes since the last packet.
    pub writes_before: u16,
    pub writes_in_flight: u32,
    /// The packet ends in a write that no notification follows.
    pub ends_in_write: bool,
    /// The program has been waiting for such writes, so the next one asks to be acknowledged.
    pub expects_wait: bool,

    /// The number of the peer's packets that this rank has handled.
    pub handled: u64,
    /// Some of their records are held.
    pub holds: bool,
    /// How many the peer was told in any way, and in a numbered packet.
    told: u64,
    told_in_sequence: u64,
    acknowledge_now: bool,

    burst: u8,
    burst_epoch: u32,
    burst_sent_at: Option<Instant>,

    /// The provider asked to be tried again.
    pub blocked: bool,
    pub connected: bool,
    pub broken: Option<Breakage>,
}

impl Link {
    pub fn new(rank: Rank, address: u64, token: u64) -> Self {
        Self { rank, address, token, expects_wait: true, ..Self::default() }
    }

    /// The most payload that one record takes: whole 8-byte elements.
    #[inline]
    pub fn payload_max(port: &Port) -> usize {
        (port.endpoint.traits.packet_size - Header::SIZE - Record::OVERHEAD_MAX) & !7
    }

    /// Adds a record, and gives the place for its payload. `None` if the packet is full and cannot
    /// leave yet.
    #[inline(always)]
    pub fn append(&mut self, port: &mut Port, record: Record) -> Option<&mut [u8]> {
        self.append_on(port, (0, 0), record)
    }

    /// The same for a queue's record on the peer's segment `generation`.
    #[inline(always)]
    pub fn append_on(
        &mut self,
        port: &mut Port,
        (generation, queue): (u64, u8),
        record: Record,
    ) -> Option<&mut [u8]> {
        let payload = record.payload_size();
        if self.open.as_ref().is_none_or(|open| open.room() < Record::OVERHEAD_MAX + payload) {
            self.start_packet(port)?;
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
            open.shorten(record.size() + record.payload_size());
        }
    }

    fn start_packet(&mut self, port: &mut Port) -> Option<()> {
        if self.open.is_some() && !self.transmit(port) {
            return None;
        }
        self.open = Some(self.new_packet(port)?);
        self.selected = (0, 0);
        Some(())
    }

    fn new_packet(&mut self, port: &mut Port) -> Option<Buffer> {
        // Without memory for more, completions will free some.
        let mut packet =
            port.pool.take(&port.endpoint).inspect_err(|_| self.blocked = true).ok()?;
        packet.extend(Header::SIZE);
        Some(packet)
    }

    /// Whether a packet should leave as soon as it can.
    #[inline]
    pub fn has_cargo(&self) -> bool {
        self.open.is_some() || self.wanted > self.asked
    }

    /// Whether the peer must be told something before long, if no packet leaves anyway.
    pub fn owes(&self) -> bool {
        self.handled > self.told || self.writes_before > 0
    }

    pub fn has_credit(&self) -> bool {
        self.next - self.acknowledged < WINDOW
    }

    /// Says whether all packets before `end` are acknowledged. If not, it asks the peer to hurry.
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

    /// Takes the low bits of the peer's count, which may be stale if packets overtook each other.
    pub fn note_acknowledgement(&mut self, handled: u32, holds: bool) -> bool {
        let before = (self.acknowledged, self.applied);
        let news = u64::from(handled.wrapping_sub(self.acknowledged as u32));
        if (1..=self.next - self.acknowledged).contains(&news) {
            self.acknowledged += news;
            if self.wanted <= self.acknowledged {
                self.wanted = 0;
            }
        }
        if !holds && handled == self.acknowledged as u32 {
            self.applied = self.acknowledged;
        }
        (self.acknowledged, self.applied) != before
    }

    /// The held records have taken effect. A numbered packet says so, since that cannot get lost.
    pub fn stop_holding(&mut self) {
        self.holds = false;
        self.await_acknowledgement(self.next + 1);
    }

    pub fn note_handled(&mut self, kind: Kind) {
        self.handled += 1;
        self.acknowledge_now |= kind == Kind::Urgent || self.handled - self.told >= WINDOW / 4;
    }

    /// Whether a post should leave at once. The first of a burst always does; the rest are packed,
    /// since they come faster than the network takes them.
    #[inline]
    pub fn starts_burst(&mut self, epoch: u32, signals: bool, holding: bool) -> bool {
        let paused = || self.burst_sent_at.is_none_or(|sent| sent.elapsed() > BURST_GAP);
        if self.burst_epoch != epoch || (!holding && paused()) {
            (self.burst, self.burst_epoch) = (0, epoch);
        }
        self.burst < if signals { SIGNALS_PER_BURST } else { 1 }
    }

    pub fn note_burst_send(&mut self) {
        self.burst = self.burst.saturating_add(1);
        self.burst_sent_at = Some(Instant::now());
    }

    /// Sends what is due now; with `debts`, what `owes` speaks of too.
    pub fn flush(&mut self, port: &mut Port, debts: bool) {
        self.greet(port);
        if self.has_cargo() || (debts && self.writes_before > 0) {
            self.transmit(port);
        }
        self.acknowledge_now |= debts && self.handled > self.told;
        if self.acknowledge_now && self.broken.is_none() {
            self.send_header(port, Kind::Bare);
        }
    }

    /// If not, an acknowledgement or a completion must come first.
    pub fn may_transmit(&self, port: &Port) -> bool {
        let behind_writes =
            self.writes_in_flight > 0 && port.endpoint.traits.ordering == Ordering::Complete;
        self.has_credit() && !behind_writes && self.broken.is_none()
    }

    /// Sends the next packet, even an empty one, unless something holds it back.
    pub fn transmit(&mut self, port: &mut Port) -> bool {
        if !self.may_transmit(port) {
            return false;
        }
        if !self.greeting.admits() {
            self.greet(port);
            self.blocked = true;
            return false;
        }
        let Some(packet) = self.open.take().or_else(|| self.new_packet(port)) else { return false };
        let urgent = self.wanted > self.asked || (self.ends_in_write && self.expects_wait);
        let kind = if urgent { Kind::Urgent } else { Kind::Sequenced };
        if let Err(packet) = self.send(port, kind, packet) {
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

    #[inline]
    fn greet(&mut self, port: &mut Port) {
        if self.greeting.due().is_some()
            && self.broken.is_none()
            && self.send_header(port, Kind::Greeting)
        {
            self.greeting.note_sent();
        }
    }

    /// Sends a packet that takes no number and no credit.
    pub fn send_header(&mut self, port: &mut Port, kind: Kind) -> bool {
        let Some(packet) = self.new_packet(port) else { return false };
        self.send(port, kind, packet).map_err(|packet| port.pool.give(packet)).is_ok()
    }

    fn send(&mut self, port: &mut Port, kind: Kind, mut packet: Buffer) -> Result<(), Buffer> {
        let traits = port.endpoint.traits;
        let header = Header {
            token: self.token,
            from: port.rank,
            kind,
            sequence: self
                .greeting
                .due()
                .filter(|_| kind == Kind::Greeting)
                .unwrap_or(self.next as u32),
            handled: self.handled as u32,
            writes: if traits.ordering == Ordering::Data { self.writes_before } else { 0 },
            holds: self.holds,
        };
        header.encode(packet.bytes_mut());
        let outcome = if packet.bytes().len() <= traits.inject_size && !port.ending {
            match port.endpoint.inject(self.address, packet.bytes()) {
                Ok(()) => {
                    port.pool.give(packet);
                    Ok(())
                }
                Err(refusal) => Err((refusal, packet)),
            }
        } else {
            let tag = Tag { rank: self.rank, chunk: None };
            port.endpoint.send(self.address, packet, tag).map(|()| port.sends_in_flight += 1)
        };
        match outcome {
            Ok(()) => {
                port.new_connection |= !std::mem::replace(&mut self.connected, true);
                (self.told, self.acknowledge_now) = (self.handled, false);
                Ok(())
            }
            Err((refusal, packet)) => {
                self.note_refusal(refusal);
                Err(packet)
            }
        }
    }

    pub fn note_refusal(&mut self, refusal: Refusal) {
        match refusal {
            Refusal::Again => self.blocked = true,
            Refusal::Failed(code) => self.note_error(code),
        }
    }

    pub fn note_error(&mut self, code: c_int) {
        if self.greeting.excuses_error() {
            self.blocked = true;
        } else {
            self.give_up(Breakage::Provider(code));
        }
    }

    /// On an open link any error is final: the provider would reconnect in silence, and a
    /// notification could then follow data that was lost.
    pub fn give_up(&mut self, breakage: Breakage) {
        self.broken.get_or_insert(breakage);
    }

    pub fn discard_packet(&mut self, port: &mut Port) {
        self.open.take().into_iter().for_each(|packet| port.pool.give(packet));
    }
}
