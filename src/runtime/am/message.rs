//! The messages between the ranks' runtimes, on either transport. Some have a payload after their fields.

use crate::Rank;
use crate::transport::request::{Accumulation, Descriptor, Update};
use crate::transport::shm::node::WaitChannel;
use crate::wire::{Wire, wire_enum, wire_struct};

wire_enum! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum ActiveMessage {
        0 => Register { descriptor: Descriptor },
        /// Does nothing; its confirmation is the answer.
        1 => Ping,
        2 => Kill,
        /// Text for the logger follows.
        3 => Print,
        4 => Request { id: u64, segment: u8, generation: u64, offset: u64, request: Request },
        5 => Reply { id: u64, served: bool },
        /// A passive message follows.
        6 => Passive { id: u64 },
        /// A receive has taken the message with this id.
        7 => Ack { id: u64 },
        /// The sender has deleted a group whose commit was unfinished.
        8 => Withdrawn { key: u64 },
        /// The combined contributions of `span` follow.
        9 => Partial { round: RoundId, span: Span },
        /// The sender will take no further step in the round, for which `orphans` may wait.
        10 => Abandoned { round: RoundId, orphans: Vec<Rank> },
        /// Asks for all partial results of the round.
        11 => Query { round: RoundId, query: Query },
        /// The round can never complete.
        12 => Failed { round: RoundId, absence: Absence },
        /// A member has deleted the group.
        32 => Deleted { key: u64, rank: Rank },
        /// A tagged message follows.
        13 => Eager { tag: u64 },
        /// A tagged message that the receiver has to read.
        14 => ReadyToSend { id: u64, tag: u64, segment: Descriptor, offset: u64, size: u64 },
        /// A batch of credits for eager messages comes back.
        15 => Credit,
        /// The next chunk of a large collective follows.
        16 => Chunk { round: RoundId },
        17 => Consumed { round: RoundId },
        /// As `Eager`, from a sender that has no credit left.
        18 => EagerNoCredit { id: u64, tag: u64 },
        /// The sender has purged its passive message.
        19 => Cancel { id: u64 },
        /// In the checking mode: the sender is about to set a notification, in this call.
        31 => Notifying { segment: u8, generation: u64, id: u32, value: u32, call: String },
    }
}

wire_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Request {
        /// The reply holds the old value.
        0 => Update { update: Update },
        /// The bytes follow.
        1 => Store,
        2 => Load { length: u64 },
        /// The elements follow.
        3 => Accumulate { how: Accumulation },
    }
}

wire_struct! {
    /// Names a round on every member.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct RoundId {
        pub key: u64,
        pub kind: u8,
        pub number: u64,
    }
}

wire_struct! {
    /// Consecutive members, by their positions in their group.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Span {
        pub start: u32,
        pub end: u32,
    }
}

impl Span {
    pub fn one(position: u32) -> Self {
        Self { start: position, end: position + 1 }
    }
}

wire_struct! {
    /// A member that takes no further part in a group's collectives.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Absence {
        pub rank: Rank,
        /// It is still in the job, but has deleted the group.
        pub deleted: bool,
    }
}

wire_struct! {
    /// The absent member that a query is about.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Query {
        pub absence: Absence,
        pub position: u32,
        /// The first member of its node.
        pub leader: Rank,
        /// Whether the receiver would have that member's contribution if there were one.
        pub decides: bool,
    }
}

const EAGER: u8 = 13;

/// The encoding of [`ActiveMessage::Eager`], without an allocation.
#[inline]
pub fn eager_header(tag: u64) -> [u8; 9] {
    let mut header = [EAGER; 9];
    header[1..].copy_from_slice(&tag.to_le_bytes());
    header
}

/// The tag and the bytes, if the message is [`ActiveMessage::Eager`].
#[inline]
pub fn split_eager(message: &[u8]) -> Option<(u64, &[u8])> {
    let mut rest = message.strip_prefix(&[EAGER])?;
    Some((u64::take(&mut rest)?, rest))
}

impl ActiveMessage {
    /// Which of the receiver's threads it wakes, if that is on this node. A message that only a waiting call needs leaves the service
    /// thread asleep.
    pub fn channel(&self) -> WaitChannel {
        match self {
            Self::Reply { .. } | Self::Ack { .. } | Self::Credit => WaitChannel::Progress,
            Self::Eager { .. } | Self::EagerNoCredit { .. } | Self::ReadyToSend { .. } => {
                WaitChannel::Tagged
            }
            Self::Chunk { .. } | Self::Consumed { .. } => WaitChannel::Collective,
            Self::Passive { .. } | Self::Cancel { .. } => WaitChannel::Passive,
            _ => WaitChannel::Service,
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_short_cuts_agree_with_the_encoding() {
        let tag = 0x0102_0304_0506_0708;
        assert_eq!(ActiveMessage::Eager { tag }.to_bytes(), eager_header(tag));
        assert_eq!(split_eager(&[&eager_header(tag)[..], b"x"].concat()), Some((tag, &b"x"[..])));
    }

    proptest! {
        #[test]
        fn any_bytes_are_refused_or_encode_back(
            tag in 0..34u8,
            rest in prop::collection::vec(prop_oneof![Just(0u8), Just(1), any::<u8>()], 0..128),
        ) {
            let bytes = [&[tag], &rest[..]].concat();
            let mut input = &bytes[..];
            if let Some(message) = ActiveMessage::take(&mut input) {
                prop_assert_eq!([&message.to_bytes(), input].concat(), bytes);
            }
        }
    }
}
