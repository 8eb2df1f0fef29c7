//! The messages between cores, on either transport. Some have bytes after their fields.

use super::Runtime;
use super::collective::{Absent, Round, Span};
use super::liveness::die;
use super::requests::Request;
use super::tagged::{Body, Envelope};
use crate::control::logger;
use crate::sync::epoch::Pin;
use crate::transport::request::{Descriptor, Inbox};
use crate::transport::shm::node::Topic;
use crate::wire::{Wire, wire_enum};
use crate::{Rank, Result, report};

wire_enum! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub(super) enum Letter {
        0 => Register { descriptor: Descriptor },
        /// Does nothing; its confirmation is the answer.
        1 => Ping,
        2 => Kill,
        /// Text for the logger follows.
        3 => Print,
        4 => Request { id: u64, segment: u8, serial: u64, offset: u64, request: Request },
        5 => Reply { id: u64, served: bool },
        6 => Passive { id: u64 },
        7 => Taken { id: u64 },
        /// The sender has deleted a group whose commit was unfinished.
        8 => Withdrawn { members: u64, attempt: u64 },
        /// The combined contributions of `span` follow.
        9 => Piece { round: Round, span: Span },
        /// The sender will not play its further part in the round.
        10 => Abandoned { round: Round },
        /// Asks for all pieces, and which of `absent` the receiver knows to be gone.
        11 => Inquiry { round: Round, absent: Vec<Absent> },
        12 => Testimony { round: Round, gone: Vec<Rank> },
        /// A tagged message follows.
        13 => Eager { tag: u64 },
        /// A tagged message that the receiver has to read.
        14 => Offer { id: u64, tag: u64, segment: Descriptor, offset: u64, size: u64 },
        /// Half of the credit for eager messages comes back.
        15 => Credit,
        /// The next chunk of a large collective follows.
        16 => Chunk { round: Round },
        17 => Consumed { round: Round },
        /// As `Eager`, from a sender that has no credit left.
        18 => Overdraft { id: u64, tag: u64 },
        /// The sender has purged its passive message.
        19 => Retracted { id: u64 },
    }
}

const EAGER: u8 = 13;

/// The encoding of [`Letter::Eager`], without an allocation.
#[inline]
pub(super) fn eager_header(tag: u64) -> [u8; 9] {
    let mut header = [EAGER; 9];
    header[1..].copy_from_slice(&tag.to_le_bytes());
    header
}

/// The tag and the bytes, if the letter is [`Letter::Eager`].
#[inline]
pub(super) fn split_eager(letter: &[u8]) -> Option<(u64, &[u8])> {
    let mut rest = letter.strip_prefix(&[EAGER])?;
    Some((u64::take(&mut rest)?, rest))
}

impl Letter {
    /// Whom it wakes on this node. A letter that only a waiting call needs leaves the service
    /// thread asleep.
    fn topic(&self) -> Topic {
        match self {
            Self::Reply { .. } | Self::Taken { .. } | Self::Credit => Topic::Progress,
            Self::Eager { .. } | Self::Overdraft { .. } | Self::Offer { .. } => Topic::Tagged,
            Self::Chunk { .. } | Self::Consumed { .. } => Topic::Collective,
            Self::Passive { .. } | Self::Retracted { .. } => Topic::Passive,
            _ => Topic::Service,
        }
    }
}

impl Runtime {
    /// Never waits. A letter to a rank that has gone is dropped.
    pub(super) fn send_letter(&self, to: Rank, letter: &Letter, bytes: &[u8]) -> Result<()> {
        let mut fields = Vec::with_capacity(128);
        letter.put(&mut fields);
        self.send_parts(to, &[&fields, bytes], letter.topic())
    }

    #[inline]
    pub(super) fn send_parts(&self, to: Rank, parts: &[&[u8]], topic: Topic) -> Result<()> {
        match self.map.member(to) {
            Some(member) => self.mail.send(member, parts, topic),
            None => {
                self.fabric().send(to, parts);
                Ok(())
            }
        }
    }

    /// Sends where no call could return the error.
    pub(super) fn tell(&self, to: Rank, letter: &Letter, bytes: &[u8]) {
        if let Err(error) = self.send_letter(to, letter, bytes) {
            report::line(format_args!("cannot reach rank {to}: {error}"));
        }
    }

    /// Handles every letter that the ranks of this node have sent so far.
    pub(super) fn read_mail(&self) -> Result<()> {
        self.mail.drain(|member, bytes| self.letter(self.map.neighbours[member], bytes))
    }

    /// Hands `text` to the logger on the host of `rank`, or of this rank if that cannot be done.
    pub fn print_at(&self, rank: Rank, text: &[u8]) -> Result<()> {
        let host = |rank: Rank| self.map.host.get(usize::from(rank));
        if host(rank).is_some() && host(rank) != host(self.identity.rank) && self.is_present(rank) {
            return self.send_letter(rank, &Letter::Print, text);
        }
        logger::deliver(text);
        Ok(())
    }
}

impl Inbox for Runtime {
    fn letter(&self, from: Rank, mut bytes: &[u8]) {
        let Some(letter) = Letter::take(&mut bytes) else {
            return report::line(format_args!("dropped an unreadable message from rank {from}"));
        };
        match letter {
            Letter::Register { descriptor } => self.views.learn(&Pin::new(), from, descriptor),
            Letter::Ping => {}
            Letter::Kill => die(),
            Letter::Print => logger::deliver(bytes),
            Letter::Request { id, segment, serial, offset, request } => {
                self.serve_request(from, id, (segment, serial, offset), request, bytes);
            }
            Letter::Reply { id, served } => self.take_reply(id, served.then_some(bytes)),
            Letter::Passive { id } => self.queue_passive(from, id, bytes),
            Letter::Retracted { id } => self.retract_passive(from, id),
            Letter::Taken { id } => self.offer_taken(from, id),
            Letter::Eager { tag } => {
                let envelope = Envelope { source: from, tag, size: bytes.len() as u64 };
                self.queue_tagged(envelope, Body::Eager(bytes.to_vec(), None));
            }
            Letter::Overdraft { id, tag } => {
                let envelope = Envelope { source: from, tag, size: bytes.len() as u64 };
                self.queue_tagged(envelope, Body::Eager(bytes.to_vec(), Some(id)));
            }
            Letter::Offer { id, tag, segment, offset, size } => {
                self.queue_tagged(
                    Envelope { source: from, tag, size },
                    Body::Offered { id, segment, offset },
                );
            }
            Letter::Credit => self.credit_returned(from),
            Letter::Chunk { round } => self.take_chunk(from, round, bytes),
            Letter::Consumed { round } => self.chunk_consumed(from, round),
            Letter::Withdrawn { members, attempt } => self.note_withdrawal(members, attempt),
            Letter::Piece { round, span } => self.take_piece(round, span, bytes),
            Letter::Abandoned { round } => self.note_abandonment(round),
            Letter::Inquiry { round, absent } => self.testify(from, round, &absent),
            Letter::Testimony { round, gone } => self.take_testimony(from, round, gone),
        }
    }

    fn wake(&self) {
        self.bell(Topic::Progress).ring();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_short_cuts_agree_with_the_encoding() {
        let tag = 0x0102_0304_0506_0708;
        assert_eq!(Letter::Eager { tag }.to_bytes(), eager_header(tag));
        assert_eq!(split_eager(&[&eager_header(tag)[..], b"x"].concat()), Some((tag, &b"x"[..])));
    }

    proptest! {
        #[test]
        fn any_bytes_are_refused_or_encode_back(
            tag in 0..32u8,
            rest in prop::collection::vec(prop_oneof![Just(0u8), Just(1), any::<u8>()], 0..128),
        ) {
            let bytes = [&[tag], &rest[..]].concat();
            let mut input = &bytes[..];
            if let Some(letter) = Letter::take(&mut input) {
                prop_assert_eq!([&letter.to_bytes(), input].concat(), bytes);
            }
        }
    }
}
