//! The requests that a ring holds.

use super::ring::{Encoded, record_size};
use crate::transport::remote_segment::SegmentName;
use crate::transport::update::Accumulation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The payload holds the bytes, if there are any. The notification is an id and a value.
    Write {
        notification: Option<(u32, u32)>,
    },
    /// The payload takes the bytes.
    Read,
    Accumulate(Accumulation),
    /// The payload holds the amount, and takes the old value.
    FetchAdd,
    /// The payload holds the new value, and takes the old one.
    CompareSwap {
        expected: u64,
    },
    /// An invitation to help with a large write from a segment of the poster.
    SharedCopy {
        source: SegmentName,
    },
}

/// A request, and the place in the target's segments that it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub request: Request,
    pub segment: SegmentName,
    pub offset: u64,
    /// The bytes of the payload.
    pub length: u64,
}

impl Record {
    #[inline]
    pub fn size(&self) -> u64 {
        record_size(self.length)
    }

    /// Whether it is a small write with no notification, which no call of the target waits for.
    #[inline]
    pub fn may_be_batched(&self) -> bool {
        self.request == Request::Write { notification: None } && (1..=256).contains(&self.length)
    }

    #[inline]
    pub fn encode(&self) -> Encoded {
        let (kind, [first, second], argument) = match self.request {
            Request::Write { notification } => {
                let (id, value) = notification.unwrap_or_default();
                (0, [0, 0], u64::from(id) << 32 | u64::from(value))
            }
            Request::Read => (1, [0, 0], 0),
            Request::Accumulate(how) => (2, [how.operation, how.datatype], how.scale),
            Request::FetchAdd => (3, [0, 0], 0),
            Request::CompareSwap { expected } => (4, [0, 0], expected),
            Request::SharedCopy { source } => (5, [source.id, 0], source.generation),
        };
        let bytes = u32::from_le_bytes([kind, self.segment.id, first, second]);
        [self.length << 32 | u64::from(bytes), self.segment.generation, self.offset, argument]
    }

    #[inline]
    pub fn decode([word, generation, offset, argument]: Encoded) -> Self {
        let [kind, id, first, second] = (word as u32).to_le_bytes();
        let request = match kind {
            0 => {
                let (id, value) = ((argument >> 32) as u32, argument as u32);
                Request::Write { notification: (value != 0).then_some((id, value)) }
            }
            1 => Request::Read,
            2 => Request::Accumulate(Accumulation {
                operation: first,
                datatype: second,
                scale: argument,
            }),
            3 => Request::FetchAdd,
            4 => Request::CompareSwap { expected: argument },
            _ => Request::SharedCopy { source: SegmentName { id: first, generation: argument } },
        };
        Self { request, segment: SegmentName { id, generation }, offset, length: word >> 32 }
    }
}
