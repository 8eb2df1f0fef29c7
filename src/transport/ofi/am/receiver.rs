//! Doing what the records of one peer's packets say.

use std::borrow::Cow;

use super::connection::Connection;
use super::deferred::{self, Deferred};
use super::issue::Resources;
use super::packet::{Record, Violation};
use super::reorder::ReorderBuffer;
use super::sender::Sender;
use super::subscription;
use crate::peer_state::PeerState;
use crate::transport::ofi::completion::QUEUES;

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

/// Why [`Receiver::apply`] returned. After the first four, the caller acts and calls it again.
pub enum Stop<'a> {
    ActiveMessage(Cow<'a, [u8]>),
    /// The first record has been deferred.
    Deferring,
    SegmentList,
    Flushed {
        queue: u8,
        number: u64,
    },
    End,
    Fin,
}

#[derive(Default)]
pub struct Receiver {
    pub reorder: ReorderBuffer,
    deferred: Deferred,
    /// The parts of an active message so far.
    message: Vec<u8>,
}

impl Receiver {
    /// Runs a packet's records. Those for a segment that is gone do nothing, or get `NoData`.
    #[inline(always)]
    pub fn apply<'a>(
        &mut self,
        sender: &mut Sender,
        resources: &mut Resources,
        reader: &mut Reader<'a>,
    ) -> Result<Stop<'a>, Violation> {
        let mut segment = resources.exports.served(reader.selected.0);
        while !reader.records.is_empty() {
            let (record, payload) = Record::parse(&mut reader.records).ok_or(Violation)?;
            match record {
                Record::Select { generation, queue } if usize::from(queue) < QUEUES => {
                    reader.selected = (generation, queue);
                    segment = resources.exports.served(generation);
                }
                Record::Write { .. }
                | Record::WriteRow { .. }
                | Record::Accumulate { .. }
                | Record::Notify { .. } => {
                    let outcome = match segment {
                        None => Ok(()),
                        Some(_) if self.deferred.blocks(reader.selected.1) => Err(0),
                        Some(segment) => deferred::run(segment, record, payload, 0),
                    };
                    if let Err(done) = outcome {
                        self.deferred.add(reader.selected, record, payload, done)?;
                        if sender.connection.start_deferring() {
                            return Ok(Stop::Deferring);
                        }
                    }
                }
                Record::ActiveMessage { .. } if self.message.is_empty() => {
                    return Ok(Stop::ActiveMessage(payload.into()));
                }
                _ => {
                    let generation = reader.selected.0;
                    if let Some(stop) =
                        self.apply_other(sender, resources, generation, record, payload)?
                    {
                        return Ok(stop);
                    }
                    segment = resources.exports.served(generation);
                }
            }
        }
        Ok(Stop::End)
    }

    fn apply_other(
        &mut self,
        sender: &mut Sender,
        resources: &mut Resources,
        generation: u64,
        record: Record,
        payload: &[u8],
    ) -> Result<Option<Stop<'static>>, Violation> {
        let (rank, payload_max) =
            (sender.connection.ends.rank, Connection::payload_max(&resources.endpoint));
        match record {
            Record::Read { length, .. } | Record::ReadRow { length, .. }
                if usize::from(length) <= payload_max =>
            {
                sender.answer_read(resources, generation, record.row().ok_or(Violation)?);
            }
            Record::Data { .. } => sender.take_answer(resources, Some(payload))?,
            Record::NoData {} => sender.take_answer(resources, None)?,
            Record::MessagePart { .. } => self.message.extend_from_slice(payload),
            Record::ActiveMessage { .. } => {
                self.message.extend_from_slice(payload);
                return Ok(Some(Stop::ActiveMessage(std::mem::take(&mut self.message).into())));
            }
            Record::Subscribe {} => {
                resources.exports.subscribe(rank);
                let (record, payload) = subscription::encode(&resources.exports.list());
                sender.send_control(resources, record, &payload);
            }
            Record::SegmentList { version, newest_deleted, .. } => {
                sender.receive_list(version, newest_deleted, payload);
                return Ok(Some(Stop::SegmentList));
            }
            Record::SegmentListAck { version } => resources.exports.acknowledge(rank, version),
            Record::Flushed { queue, number } if usize::from(queue) < QUEUES => {
                return Ok(Some(Stop::Flushed { queue, number }));
            }
            Record::Fin {} => return Ok(Some(Stop::Fin)),
            _ => return Err(Violation),
        }
        Ok(None)
    }

    /// Runs the deferred records that can run now, and says whether that was all.
    pub fn retry_deferred(&mut self, resources: &Resources) -> bool {
        self.deferred.retry(&resources.exports)
    }

    pub fn abandon(&mut self, state: PeerState) {
        (self.reorder, self.message) = Default::default();
        if state == PeerState::Dead {
            // The program may now repair what the rank has left, and nothing must undo that.
            self.deferred = Deferred::default();
        }
    }
}
