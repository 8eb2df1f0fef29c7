//! Packets from a peer: putting them in sequence, and doing what their records say.

#[cfg(test)]
mod apply_test;

use std::borrow::Cow;
use std::rc::Rc;

use super::issue::READ_OVERHEAD;
use super::lane::Work;
use super::leases::State;
use super::link::{Link, WINDOW};
use super::packet::{Header, Record};
use super::peer::Peer;
use super::port::{CONTROL, Port};
use super::regions::Memory;
use super::{QUEUES, held};

/// What has come from a peer and cannot be handled yet. The peer's credits bound it.
#[derive(Default)]
pub struct Arrivals {
    /// Packets that overtook an earlier packet or an RMA write.
    early: Vec<(Header, Vec<u8>)>,
    /// For each packet in the window, the RMA writes before it that have landed.
    landed: [u16; WINDOW as usize],
    /// The parts of a letter so far.
    letter: Vec<u8>,
}

/// The peer sent something that no rank sends.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation;

impl Arrivals {
    pub fn note_write(&mut self, sequence: u16) {
        let landed = &mut self.landed[usize::from(sequence) % WINDOW as usize];
        *landed = landed.saturating_add(1);
    }

    /// Says whether a numbered packet can be handled now, as the one after the first `handled`.
    /// Otherwise it is kept for `take_next`.
    #[inline]
    pub fn admit(&mut self, handled: u64, header: Header, body: &[u8]) -> Result<bool, Violation> {
        let ahead = u64::from(header.sequence.wrapping_sub(handled as u32));
        if ahead >= WINDOW || self.has(header.sequence) {
            return Err(Violation);
        }
        let is_next = self.claim_turn(handled, &header);
        if !is_next {
            self.early.push((header, body.to_vec()));
        }
        Ok(is_next)
    }

    #[inline]
    pub fn take_next(&mut self, handled: u64) -> Option<(Header, Vec<u8>)> {
        let index = self.early.iter().position(|(early, _)| early.sequence == handled as u32)?;
        self.claim_turn(handled, &{ self.early[index].0 }).then(|| self.early.swap_remove(index))
    }

    fn claim_turn(&mut self, handled: u64, header: &Header) -> bool {
        let landed = &mut self.landed[(handled % WINDOW) as usize];
        let is_next = header.sequence == handled as u32 && *landed >= header.writes;
        if is_next {
            *landed = 0;
        }
        is_next
    }

    fn has(&self, sequence: u32) -> bool {
        self.early.iter().any(|(early, _)| early.sequence == sequence)
    }

    /// Whether later packets have come but the next has not.
    pub fn has_gap(&self, handled: u64) -> bool {
        !self.early.is_empty() && !self.has(handled as u32)
    }
}

/// A place in a packet.
pub struct Reader<'a> {
    records: &'a [u8],
    /// The generation of a segment, and a queue.
    selected: (u64, u8),
}

impl<'a> Reader<'a> {
    pub fn new(records: &'a [u8]) -> Self {
        Self { records, selected: (0, 0) }
    }
}

/// Why `apply` returned.
pub enum Stop<'a> {
    /// The caller delivers it, without the lock, and calls again.
    ActiveMessage(Cow<'a, [u8]>),
    End,
    Goodbye,
}

impl Peer {
    /// Runs a packet's records. Those for a segment that is gone do nothing, or get `NoData`.
    pub fn apply<'a>(
        &mut self,
        port: &mut Port,
        reader: &mut Reader<'a>,
    ) -> Result<Stop<'a>, Violation> {
        let mut memory = port.regions.get(reader.selected.0).cloned();
        while !reader.records.is_empty() {
            let (record, payload) = Record::parse(&mut reader.records).ok_or(Violation)?;
            match record {
                Record::Select { queue, .. } if usize::from(queue) >= QUEUES => {
                    return Err(Violation);
                }
                Record::Select { generation, queue } => {
                    reader.selected = (generation, queue);
                    memory = port.regions.get(generation).cloned();
                }
                Record::Write { .. } | Record::Accumulate { .. } | Record::Notify { .. } => {
                    let outcome = match &memory {
                        None => Ok(()),
                        Some(_) if self.held.blocks(reader.selected.1) => Err(0),
                        Some(memory) => held::run(&memory.region, record, payload, 0),
                    };
                    if let Err(done) = outcome {
                        self.held.add(reader.selected, record, payload, done)?;
                        if !std::mem::replace(&mut self.link.holds, true) {
                            port.holding.push(self.link.rank);
                        }
                    }
                }
                Record::Read { offset, length } => self.answer(port, &memory, offset, length)?,
                Record::Data { .. } => self.take_answer(port, Some(payload))?,
                Record::NoData {} => self.take_answer(port, None)?,
                Record::LetterPart { .. } => self.arrivals.letter.extend_from_slice(payload),
                Record::ActiveMessage { .. } if self.arrivals.letter.is_empty() => {
                    return Ok(Stop::ActiveMessage(payload.into()));
                }
                Record::ActiveMessage { .. } => {
                    self.arrivals.letter.extend_from_slice(payload);
                    return Ok(Stop::ActiveMessage(
                        std::mem::take(&mut self.arrivals.letter).into(),
                    ));
                }
                Record::Ask { generation } if port.regions.grant(generation, self.link.rank) => {
                    self.tell(port, Record::Grant { generation }, &[]);
                }
                Record::Ask { generation } => self.tell(port, Record::Refuse { generation }, &[]),
                Record::Grant { generation } => {
                    self.traffic.leases.update(generation, State::Granted)
                }
                Record::Refuse { generation } => {
                    self.traffic.leases.update(generation, State::Refused)
                }
                Record::Recall { generation } => {
                    self.traffic.leases.update(generation, State::Recalled)
                }
                Record::Release { generation } => port.regions.release(generation, self.link.rank),
                Record::Goodbye {} => return Ok(Stop::Goodbye),
            }
        }
        Ok(Stop::End)
    }

    /// Copies the bytes now, since a later record may change them.
    fn answer(
        &mut self,
        port: &mut Port,
        memory: &Option<Rc<Memory>>,
        offset: u64,
        length: u16,
    ) -> Result<(), Violation> {
        if usize::from(length) > Link::payload_max(port) {
            return Err(Violation);
        }
        let load =
            |place: &mut [u8]| memory.as_ref().is_some_and(|it| it.region.load(offset, place));
        let (lane, record) = (self.lane(CONTROL), Record::Data { length });
        if self.lanes[lane].backlog.is_empty()
            && let Some(place) = self.link.append(port, record)
        {
            if !load(place) {
                self.link.retract(record);
                self.tell(port, Record::NoData {}, &[]);
            }
        } else {
            let mut copy = vec![0; length.into()];
            match load(&mut copy) {
                true => self.tell(port, record, &copy),
                false => self.tell(port, Record::NoData {}, &[]),
            }
        }
        Ok(())
    }

    fn take_answer(&mut self, port: &mut Port, data: Option<&[u8]>) -> Result<(), Violation> {
        let (queue, id) = self.traffic.reads.pop_front().ok_or(Violation)?;
        let lane = self.lane(queue);
        let transfer = self.lanes[lane].transfer(id);
        let Work::PackedRead { offset, length } = transfer.work else { unreachable!() };
        if let Some(data) = data {
            if data.len() != usize::from(length) {
                return Err(Violation);
            }
            transfer.local.store(offset, data);
        }
        self.traffic.read_bytes -= READ_OVERHEAD + usize::from(length);
        self.lanes[lane].finish(id, data.is_some(), self.link.rank, &mut port.queues[queue]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::packet::Kind;
    use super::*;

    fn header(sequence: u64, writes: u16) -> Header {
        let sequence = sequence as u32;
        Header {
            token: 0,
            from: 0,
            kind: Kind::Sequenced,
            sequence,
            handled: 0,
            writes,
            holds: false,
        }
    }

    /// The RMA writes before each packet, and a shuffle of packets (true) and writes (false).
    fn traffic() -> impl Strategy<Value = (Vec<u16>, Vec<(usize, bool)>)> {
        vec(0..3_u16, 1..=WINDOW as usize).prop_flat_map(|writes| {
            let of = |(index, &count)| (0..=count).map(move |event| (index, event == 0));
            let events: Vec<_> = writes.iter().enumerate().flat_map(of).collect();
            (Just(writes), Just(events).prop_shuffle())
        })
    }

    proptest! {
        // TCP never reorders, so only this shows what happens on a network that does.
        #[test]
        fn packets_are_handled_in_sequence_and_after_their_writes(
            (writes, events) in traffic(),
            start in prop_oneof![Just(0), Just((1 << 32) - 5), 0..1_u64 << 40],
        ) {
            let (mut arrivals, mut handled) = (Arrivals::default(), start);
            let mut landed = vec![0; writes.len()];
            for (index, is_packet) in events {
                let sequence = start + index as u64;
                let mut ready = None;
                if is_packet {
                    let (header, body) = (header(sequence, writes[index]), vec![index as u8]);
                    ready = arrivals.admit(handled, header, &body).unwrap().then_some((header, body));
                } else {
                    landed[index] += 1;
                    arrivals.note_write(sequence as u16);
                }
                while let Some((_, body)) = ready.take().or_else(|| arrivals.take_next(handled)) {
                    let index = usize::from(body[0]);
                    prop_assert_eq!(start + index as u64, handled);
                    prop_assert_eq!(landed[index], writes[index]);
                    handled += 1;
                }
            }
            prop_assert_eq!(handled, start + writes.len() as u64);
        }
    }

    #[test]
    fn repeated_packets_and_those_beyond_the_credits_are_refused() {
        let mut arrivals = Arrivals::default();
        assert_eq!(arrivals.admit(5, header(7, 0), &[]), Ok(false));
        assert!(arrivals.has_gap(5));
        for sequence in [4, 7, 5 + WINDOW] {
            assert_eq!(arrivals.admit(5, header(sequence, 0), &[]), Err(Violation));
        }
    }
}
