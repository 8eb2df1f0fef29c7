//! The one message of the RMA path. It has a fixed size, and takes no credit.

use crate::Rank;
use crate::wire::Wire;

pub const MESSAGE_SIZE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Notify {
        generation: u64,
        id: u32,
        value: u32,
    },
    /// Asks for a reply once the notifications before it are set. Only collectives and term do.
    Flush {
        queue: u8,
        number: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The receiver's token, which only the ranks of the job know.
    pub token: u64,
    pub from: Rank,
    /// The version of the sender's segment list.
    pub list_version: u32,
    pub request: Request,
}

impl Message {
    #[inline(always)]
    pub fn encode(&self) -> [u8; MESSAGE_SIZE] {
        let (kind, wide, first, second): (u16, _, _, _) = match self.request {
            Request::Notify { generation, id, value } => (0, generation, id, value),
            Request::Flush { queue, number } => (1, number, queue.into(), 0),
        };
        let mut bytes = [0; MESSAGE_SIZE];
        bytes[..8].copy_from_slice(&self.token.to_le_bytes());
        bytes[8..10].copy_from_slice(&self.from.to_le_bytes());
        bytes[10..12].copy_from_slice(&kind.to_le_bytes());
        bytes[12..16].copy_from_slice(&self.list_version.to_le_bytes());
        bytes[16..24].copy_from_slice(&wide.to_le_bytes());
        bytes[24..28].copy_from_slice(&first.to_le_bytes());
        bytes[28..].copy_from_slice(&second.to_le_bytes());
        bytes
    }

    #[inline(always)]
    pub fn parse(bytes: &[u8; MESSAGE_SIZE]) -> Option<Self> {
        let input = &mut &bytes[..];
        let (token, from, kind) = (u64::take(input)?, Rank::take(input)?, u16::take(input)?);
        let (list_version, wide) = (u32::take(input)?, u64::take(input)?);
        let request = match (kind, u32::take(input)?, u32::take(input)?) {
            (0, id, value) => Request::Notify { generation: wide, id, value },
            (1, queue, 0) => Request::Flush { queue: queue.try_into().ok()?, number: wide },
            _ => return None,
        };
        Some(Self { token, from, list_version, request })
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn whatever_parses_encodes_to_the_same_bytes(mut bytes: [u8; MESSAGE_SIZE], kind in 0..3_u8) {
        bytes[10..12].copy_from_slice(&[kind, 0]);
        if kind == 1 {
            bytes[25..].fill(0);
        }
        let again = Message::parse(&bytes).map(|message| message.encode());
        proptest::prop_assert_eq!(again, (kind < 2).then_some(bytes));
    }
}
