//! Putting one peer's packets back in sequence, each behind the RMA writes that came before it.
//!
//! TCP providers reopen a connection that was reset without a word, so a packet can arrive although
//! a write before it was lost. Each packet therefore says how many writes it follows.

use super::packet::{Header, Violation, WINDOW};

/// What has come from a peer and cannot be handled yet. The peer's credits bound it.
#[derive(Default)]
pub struct ReorderBuffer {
    /// Packets that overtook an earlier packet or an RMA write.
    early: Vec<(Header, Vec<u8>)>,
    /// For each packet in the window, the RMA writes before it that have landed.
    landed: [u16; WINDOW as usize],
    /// The number of packets that the peer had sent when it last probed.
    announced: u64,
}

impl ReorderBuffer {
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

    /// Takes the sequence number of a probe. One that later packets have overtaken says nothing.
    pub fn note_probe(&mut self, handled: u64, sequence: u32) {
        let ahead = u64::from(sequence.wrapping_sub(handled as u32));
        if ahead <= WINDOW {
            self.announced = self.announced.max(handled + ahead);
        }
    }

    /// Whether a packet or a write that the peer is known to have sent is missing.
    pub fn has_gap(&self, handled: u64) -> bool {
        !self.early.is_empty() || handled < self.announced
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
            defers: false,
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
            let (mut buffer, mut handled) = (ReorderBuffer::default(), start);
            let mut landed = vec![0; writes.len()];
            for (index, is_packet) in events {
                let sequence = start + index as u64;
                let mut ready = None;
                if is_packet {
                    let (header, body) = (header(sequence, writes[index]), vec![index as u8]);
                    ready = buffer.admit(handled, header, &body).unwrap().then_some((header, body));
                } else {
                    landed[index] += 1;
                    buffer.note_write(sequence as u16);
                }
                while let Some((_, body)) = ready.take().or_else(|| buffer.take_next(handled)) {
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
        let mut buffer = ReorderBuffer::default();
        assert_eq!(buffer.admit(5, header(7, 0), &[]), Ok(false));
        assert!(buffer.has_gap(5));
        for sequence in [4, 7, 5 + WINDOW] {
            assert_eq!(buffer.admit(5, header(sequence, 0), &[]), Err(Violation));
        }
    }

    #[test]
    fn a_packet_behind_a_lost_write_is_never_handled() {
        let mut buffer = ReorderBuffer::default();
        buffer.note_write(0);
        assert_eq!(buffer.admit(0, header(0, 2), &[]), Ok(false));
        assert!(buffer.take_next(0).is_none() && buffer.has_gap(0));
    }

    #[test]
    fn a_probe_shows_missing_packets_unless_it_is_stale() {
        let (mut buffer, handled) = (ReorderBuffer::default(), (1 << 32) - 1);
        buffer.note_probe(handled, (handled - 1) as u32);
        buffer.note_probe(handled, handled as u32);
        assert!(!buffer.has_gap(handled));
        buffer.note_probe(handled, (handled + WINDOW) as u32);
        assert!(buffer.has_gap(handled + WINDOW - 1) && !buffer.has_gap(handled + WINDOW));
    }
}
