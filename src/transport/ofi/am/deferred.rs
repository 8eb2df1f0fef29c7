//! Accumulates that find their lock taken, and what follows them on their queue.
//!
//! The lock's holder may be a stopped rank of this node, and no other traffic may wait for it. So
//! the records are deferred, their packet counts as handled, and every header says that some are
//! deferred. Until it hears otherwise, the peer counts no queue with an accumulate as complete,
//! starts no read or RMA on it, and sends only a window of packets for it.

use std::collections::VecDeque;

use super::exports::Exports;
use super::packet::{PACKET_MAX, Record, Violation, WINDOW};
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::Accumulation;
use crate::transport::shm::accumulate_locks::IfLocked;

/// More than a peer that keeps to its window sends.
const BYTES_MAX: usize = (WINDOW as usize + 2) * PACKET_MAX;

/// One peer's records, in the order of their arrival. They outlast its leaving, but not its death.
#[derive(Default)]
pub struct Deferred {
    records: VecDeque<Entry>,
    /// A bit for each queue that has had a record here since this was last empty.
    queues: u32,
    /// The size of all those records.
    bytes: usize,
}

struct Entry {
    generation: u64,
    record: Record,
    payload: Vec<u8>,
    /// How much of the payload has taken effect.
    done: usize,
}

/// Runs a write, an accumulate or a notification, from byte `done` of its payload. If a lock is in
/// the way, the error says how far it has got.
#[inline(always)]
pub fn run(
    segment: &LocalSegment,
    record: Record,
    payload: &[u8],
    done: usize,
) -> Result<(), usize> {
    match record {
        Record::Write { offset, .. } => _ = segment.store(offset, payload),
        Record::WriteRow { .. } => _ = record.row().map(|row| segment.scatter(row, payload)),
        Record::Notify { id, value } => _ = segment.notify(id, value),
        Record::Accumulate { offset, operation, datatype, scale, .. } => {
            let how = Accumulation { operation, datatype, scale };
            let (offset, rest) = (offset + done as u64, &payload[done..]);
            if let Some(left_out @ 1..) = segment.accumulate(offset, rest, &how, IfLocked::Stop) {
                return Err(payload.len() - left_out);
            }
        }
        _ => unreachable!("no other record changes a segment"),
    }
    Ok(())
}

impl Deferred {
    /// Whether the queue's further records have to be deferred too.
    #[inline(always)]
    pub fn blocks(&self, queue: u8) -> bool {
        self.queues & 1 << queue != 0
    }

    #[cold]
    pub fn add(
        &mut self,
        (generation, queue): (u64, u8),
        record: Record,
        payload: &[u8],
        done: usize,
    ) -> Result<(), Violation> {
        self.bytes += record.size() + payload.len();
        if self.bytes > BYTES_MAX {
            return Err(Violation);
        }
        self.queues |= 1 << queue;
        self.records.push_back(Entry { generation, record, payload: payload.to_vec(), done });
        Ok(())
    }

    /// Runs what can run now, and says whether that was everything.
    pub fn retry(&mut self, exports: &Exports) -> bool {
        while let Some(entry) = self.records.front_mut() {
            if let Some(segment) = exports.served(entry.generation)
                && let Err(done) = run(segment, entry.record, &entry.payload, entry.done)
            {
                entry.done = done;
                return false;
            }
            self.records.pop_front();
        }
        *self = Self::default();
        true
    }
}
