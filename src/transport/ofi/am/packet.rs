//! The format of packets: a header, then records until the end.
//!
//! A packet is at most [`PACKET_MAX`] bytes. Parsing allocates nothing and trusts nothing.

use crate::Rank;
use crate::memory::strided::Row;
use crate::transport::request::{Accumulation, Direction};
use crate::wire::Wire;

/// No packet is larger, so lengths within one take 16 bits.
pub const PACKET_MAX: usize = u16::MAX as usize;

/// The credits: packets that may be unacknowledged at once.
pub const WINDOW: u64 = 32;

/// The peer sent something that no rank sends.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation;

/// Appends fields to a slice that is known to have room.
struct Writer<'a>(&'a mut [u8]);

impl Writer<'_> {
    #[inline(always)]
    fn put<const N: usize>(self, bytes: [u8; N]) -> Self {
        let (field, rest) = self.0.split_first_chunk_mut().expect("room was reserved");
        *field = bytes;
        Self(rest)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Takes a sequence number and a credit.
    Sequenced,
    /// The same, and the sender is waiting for the acknowledgement.
    Urgent,
    /// Only acknowledges.
    Ack,
    /// The sender has given up on the receiver.
    Disconnect,
    /// Opens the connection. Its count stands in place of the sequence number.
    Handshake,
    /// Asks a silent receiver to acknowledge, and shows it the number of the next packet, so that it
    /// notices if the last ones were lost. It takes no credit, since those may have taken them all.
    Probe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The receiver's token, which only the ranks of the job know.
    pub token: u64,
    pub from: Rank,
    pub kind: Kind,
    /// The low bits of the packet's sequence number.
    pub sequence: u32,
    /// The low bits of the number of the receiver's packets that the sender has handled.
    pub handled: u32,
    /// The RMA writes whose completion data the receiver must see before it handles the packet.
    pub writes: u16,
    /// Some records of the handled packets are deferred, and have yet to take effect.
    pub defers: bool,
}

impl Header {
    pub const SIZE: usize = 22;

    #[inline]
    pub fn encode(&self, out: &mut [u8]) {
        Writer(out)
            .put(self.token.to_le_bytes())
            .put(self.from.to_le_bytes())
            .put([self.kind as u8])
            .put(self.sequence.to_le_bytes())
            .put(self.handled.to_le_bytes())
            .put(self.writes.to_le_bytes())
            .put([self.defers.into()]);
    }

    /// Splits a packet into its header and its records.
    #[inline]
    pub fn parse(mut packet: &[u8]) -> Option<(Self, &[u8])> {
        use Kind::*;
        const KINDS: [Kind; 6] = [Sequenced, Urgent, Ack, Disconnect, Handshake, Probe];
        let input = &mut packet;
        let header = Self {
            token: Wire::take(input)?,
            from: Wire::take(input)?,
            kind: *KINDS.get(usize::from(u8::take(input)?))?,
            sequence: Wire::take(input)?,
            handled: Wire::take(input)?,
            writes: Wire::take(input)?,
            defers: Wire::take(input)?,
        };
        (packet.len() <= PACKET_MAX - Self::SIZE).then_some((header, packet))
    }
}

/// Declares the records: a tag byte, then the fields in order.
macro_rules! records {
    ($($(#[$doc:meta])* $tag:literal => $name:ident { $($field:ident: $type:ty),* })+) => {
        /// One instruction to the receiver. [`Record::payload_size`] bytes follow it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record { $($(#[$doc])* $name { $($field: $type),* }),+ }

        impl Record {
            /// Without the payload.
            #[inline(always)]
            pub fn size(&self) -> usize {
                match self { $(Self::$name { .. } => 1 $(+ size_of::<$type>())*),+ }
            }

            #[inline(always)]
            pub fn encode(&self, out: &mut [u8]) {
                match self {$(
                    Self::$name { $($field),* } => {
                        Writer(out).put([$tag])$(.put($field.to_le_bytes()))*;
                    }
                )+}
            }

            #[inline(always)]
            fn decode(input: &mut &[u8]) -> Option<Self> {
                Some(match u8::take(input)? {
                    $($tag => Self::$name { $($field: Wire::take(input)?),* },)+
                    _ => return None,
                })
            }
        }
    };
}

records! {
    /// Names the segment and the sender's queue of the records on segments, until the end of the packet.
    1 => Select { generation: u64, queue: u8 }
    2 => Write { offset: u64, length: u16 }
    3 => Accumulate { offset: u64, length: u16, operation: u8, datatype: u8, scale: u64 }
    4 => Notify { id: u32, value: u32 }
    /// Gets one `Data` or `NoData`, in the order of asking.
    5 => Read { offset: u64, length: u16 }
    6 => Data { length: u16 }
    7 => NoData {}
    /// The start or the middle of an active message that spans packets.
    8 => MessagePart { length: u16 }
    /// A whole active message, or the end of one.
    9 => ActiveMessage { length: u16 }
    /// Asks for the receiver's list of segments, now and after each deletion.
    10 => Subscribe {}
    /// The payload has the generations below `newest_deleted` that still exist.
    11 => SegmentList { version: u32, newest_deleted: u64, length: u16 }
    /// The sender has no RMA under way on the segments that this list has deleted.
    12 => SegmentListAck { version: u32 }
    /// Answers a flush on the RMA path: that queue's notifications up to this post are set.
    13 => Flushed { queue: u8, number: u64 }
    /// The sender leaves in good order, and this is the last that it sends.
    14 => Fin {}
    /// As `Write` and `Read`, on blocks of `block` bytes that lie `stride` apart.
    15 => WriteRow { offset: u64, length: u16, block: u16, stride: u64 }
    16 => ReadRow { offset: u64, length: u16, block: u16, stride: u64 }
}

impl Record {
    /// The most that a record and the `Select` before it take, without the payload.
    pub const OVERHEAD_MAX: usize = 31;

    pub fn accumulate(offset: u64, length: u16, how: &Accumulation) -> Self {
        let Accumulation { operation, datatype, scale } = *how;
        Self::Accumulate { offset, length, operation, datatype, scale }
    }

    /// The record that writes or reads a row that fits a packet.
    pub fn on_row(direction: Direction, row: Row) -> Self {
        let (Row { offset, stride, .. }, length, block) =
            (row, row.size() as u16, row.block as u16);
        match direction {
            Direction::Write => Self::WriteRow { offset, length, block, stride },
            Direction::Read if row.count == 1 => Self::Read { offset, length },
            Direction::Read => Self::ReadRow { offset, length, block, stride },
        }
    }

    /// The bytes that a read or a `WriteRow` names. `None` unless they make whole blocks.
    pub fn row(&self) -> Option<Row> {
        match *self {
            Self::Read { offset, length } => Row::holding(length.into(), offset, 0, length.into()),
            Self::WriteRow { offset, length, block, stride }
            | Self::ReadRow { offset, length, block, stride } => {
                Row::holding(length.into(), offset, stride, block.into())
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn payload_size(&self) -> usize {
        match *self {
            Self::Write { length, .. }
            | Self::WriteRow { length, .. }
            | Self::Accumulate { length, .. }
            | Self::SegmentList { length, .. }
            | Self::Data { length }
            | Self::MessagePart { length }
            | Self::ActiveMessage { length } => length.into(),
            _ => 0,
        }
    }

    /// Takes one record and its payload off the front of `input`.
    #[inline(always)]
    pub fn parse<'a>(input: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let record = Self::decode(input)?;
        Some((record, input.split_off(..record.payload_size())?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn record() -> impl Strategy<Value = Record> {
        (any::<(u64, u64, u32, u32, u8, u8)>(), 0..300_u16, 0..16_usize).prop_map(
            |((generation, offset, id, value, operation, datatype), length, which)| {
                [
                    Record::Select { generation, queue: operation },
                    Record::Write { offset, length },
                    Record::Accumulate { offset, length, operation, datatype, scale: generation },
                    Record::Notify { id, value },
                    Record::Read { offset, length },
                    Record::Data { length },
                    Record::NoData {},
                    Record::MessagePart { length },
                    Record::ActiveMessage { length },
                    Record::Subscribe {},
                    Record::SegmentList { version: id, newest_deleted: generation, length },
                    Record::SegmentListAck { version: id },
                    Record::Flushed { queue: operation, number: offset },
                    Record::Fin {},
                    Record::WriteRow { offset, length, block: id as u16, stride: generation },
                    Record::ReadRow { offset, length, block: id as u16, stride: generation },
                ][which]
            },
        )
    }

    fn encoded(record: Record, payload: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0; record.size()];
        record.encode(&mut bytes);
        [&bytes, payload].concat()
    }

    proptest! {
        #[test]
        fn records_come_back_as_they_were_written(records in vec((record(), any::<u8>()), 0..20)) {
            let whole = |&(record, fill): &(Record, u8)| (record, vec![fill; record.payload_size()]);
            let records: Vec<_> = records.iter().map(whole).collect();
            let bytes: Vec<u8> = records.iter().flat_map(|(one, data)| encoded(*one, data)).collect();
            let mut input = &bytes[..];
            for (record, payload) in &records {
                prop_assert_eq!(Record::parse(&mut input), Some((*record, &payload[..])));
            }
            prop_assert!(input.is_empty());
        }

        #[test]
        fn a_cut_record_is_refused(record in record(), cut: prop::sample::Index) {
            let bytes = encoded(record, &vec![7; record.payload_size()]);
            prop_assert_eq!(Record::parse(&mut &bytes[..cut.index(bytes.len())]), None);
        }

        #[test]
        fn the_stated_overhead_defers(record in record()) {
            let select = Record::Select { generation: 1, queue: 0 };
            prop_assert!(select.size() + record.size() <= Record::OVERHEAD_MAX);
        }

        // Small bytes make valid tags and short lengths likely.
        #[test]
        fn whatever_parses_encodes_to_the_same_bytes(
            bytes in vec(prop_oneof![6 => Just(0), 3 => 0..19_u8, 1 => any::<u8>()], 0..200),
        ) {
            if let Some((header, body)) = Header::parse(&bytes) {
                let mut again = [0; Header::SIZE];
                header.encode(&mut again);
                prop_assert_eq!([&again, body].concat(), &bytes[..]);
            }
            let (mut input, mut again) = (&bytes[..], Vec::new());
            while let Some((record, payload)) = Record::parse(&mut input) {
                again.extend(encoded(record, payload));
            }
            prop_assert!(bytes.starts_with(&again));
        }
    }

    #[test]
    fn sizes_outside_the_limits_are_refused() {
        let parses = |size| Header::parse(&vec![0; size]).is_some();
        assert!(parses(Header::SIZE) && parses(PACKET_MAX));
        assert!(!parses(Header::SIZE - 1) && !parses(PACKET_MAX + 1));
    }
}
