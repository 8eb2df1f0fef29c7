//! What ranks say to each other. A frame is a 16-bit length and one message.

use crate::Rank;
use crate::wire::{Wire, wire_enum, wire_struct};

/// The longest message, in bytes: two bitmaps of all ranks.
const LONGEST: usize = 2 * (8 << 10) + 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    pub rank: Rank,
    /// Otherwise it died.
    pub left: bool,
}

wire_struct! {
    /// A bitmap from the lowest rank of the set to the highest, so any set fits into one message.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct RankSet {
        first: Rank,
        bits: Vec<u8>,
    }
}

impl RankSet {
    fn new(ranks: impl Iterator<Item = Rank> + Clone) -> Self {
        let (first, mut bits) = (ranks.clone().min().unwrap_or(0), Vec::new());
        for offset in ranks.map(|rank| usize::from(rank - first)) {
            bits.resize(bits.len().max(offset / 8 + 1), 0);
            bits[offset / 8] |= 1 << (offset % 8);
        }
        Self { first, bits }
    }

    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        let offsets = (0..8 * self.bits.len()).filter(|at| self.bits[at / 8] & 1 << (at % 8) != 0);
        offsets.filter_map(|offset| Rank::try_from(usize::from(self.first) + offset).ok())
    }
}

wire_enum! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Message {
        /// The first message in each direction.
        1 => Hello { rank: Rank, proof: u128 },
        /// With no departures it is a ping. Whoever acknowledges a handoff passes it on before
        /// leaving.
        2 => News { left: RankSet, died: RankSet, handoff: bool },
        3 => Ack,
        /// The last message to a stranger, or to a rank that counts as dead.
        4 => Rejected,
/// The receiver passes it on, and exits with this status.
5 => Abort { status: u8 },
    }
}

/// Bytes that are not a frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Garbage;

impl Message {
    pub fn news(departures: &[Departure], handoff: bool) -> Self {
        let set = |left| {
            RankSet::new(departures.iter().filter(move |it| it.left == left).map(|it| it.rank))
        };
        Self::News { left: set(true), died: set(false), handoff }
    }

    pub fn put_frame(&self, out: &mut Vec<u8>) {
        let body = self.to_bytes();
        debug_assert!(body.len() <= LONGEST);
        (body.len() as u16).put(out);
        out.extend(body);
    }

    /// Takes the first frame off `input`, if all of it is there.
    pub fn take_frame(input: &mut Vec<u8>) -> Result<Option<Self>, Garbage> {
        let mut rest = input.as_slice();
        let Some(length) = u16::take(&mut rest).map(usize::from) else { return Ok(None) };
        if length > LONGEST {
            return Err(Garbage);
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = Self::from_bytes(body).ok_or(Garbage)?;
        input.drain(..size_of::<u16>() + length);
        Ok(Some(message))
    }
}

#[cfg(any(test, fuzzing))]
fn frames(messages: &[Message]) -> Vec<u8> {
    let mut bytes = Vec::new();
    messages.iter().for_each(|message| message.put_frame(&mut bytes));
    bytes
}

/// Whatever is accepted encodes to the same bytes, and whatever waits is short.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let (mut input, mut taken) = (bytes.to_vec(), Vec::new());
    let end = loop {
        match Message::take_frame(&mut input) {
            Ok(Some(message)) => taken.push(message),
            end => break end,
        }
    };
    assert!(end.is_err() || input.len() < LONGEST + 2);
    assert_eq!([frames(&taken), input].concat(), bytes);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn message() -> impl Strategy<Value = Message> {
        let departure = any::<(Rank, bool)>().prop_map(|(rank, left)| Departure { rank, left });
        let count = prop_oneof![9 => 0..8usize, 1 => Just(1000)];
        let departures = count.prop_flat_map(move |count| vec(departure.clone(), count));
        prop_oneof![
            any::<(Rank, u128)>().prop_map(|(rank, proof)| Message::Hello { rank, proof }),
            (departures, any::<bool>())
                .prop_map(|(departures, handoff)| Message::news(&departures, handoff)),
            Just(Message::Ack),
            any::<u8>().prop_map(|status| Message::Abort { status }),
            Just(Message::Rejected),
        ]
    }

    #[test]
    fn the_departure_of_the_largest_job_is_one_message() {
        let all =
            Vec::from_iter((0..Rank::MAX).map(|rank| Departure { rank, left: rank % 3 != 0 }));
        let Ok(Some(Message::News { left, died, .. })) =
            Message::take_frame(&mut frames(&[Message::news(&all, false)]))
        else {
            panic!("not one message")
        };
        assert!(died.ranks().eq((0..Rank::MAX).step_by(3)));
        assert!(left.ranks().eq((0..Rank::MAX).filter(|rank| rank % 3 != 0)));
    }

    proptest! {
        #[test]
        fn messages_survive_any_split(messages in vec(message(), 0..6), piece in 1..200usize) {
            let (mut input, mut taken) = (Vec::new(), Vec::new());
            for piece in frames(&messages).chunks(piece) {
                input.extend(piece);
                taken.extend(std::iter::from_fn(|| Message::take_frame(&mut input).unwrap()));
            }
            prop_assert_eq!((taken, input), (messages, vec![]));
        }

        #[test]
        fn any_bytes_are_harmless(bytes in vec(prop_oneof![0..6u8, any::<u8>()], 0..64)) {
            fuzz(&bytes);
        }

        #[test]
        fn damaged_frames_are_harmless(
            messages in vec(message(), 1..4),
            place: prop::sample::Index,
            byte: u8,
        ) {
            let mut bytes = frames(&messages);
            *place.get_mut(&mut bytes) = byte;
            fuzz(&bytes);
        }
    }
}
