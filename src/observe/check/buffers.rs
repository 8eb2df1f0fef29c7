//! Local memory that is touched while a request may still be using it.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::finding::{Mistake, current_call, report};
use crate::Rank;
use crate::os::mapped_ranges::is_mapped;
use crate::sync::lock;
use crate::transport::local_segment::LocalSegment;

/// The local end of a request.
pub struct Buffer {
    pub memory: Arc<LocalSegment>,
    /// `None` for a put or a get, whose offsets are addresses.
    pub segment: Option<u8>,
    /// Of the blocks, ascending. There is at least one.
    pub offsets: Vec<u64>,
    pub block: u64,
    pub peer: Rank,
    pub queue: u8,
}

/// What a request does with its buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Source,
    Destination,
    /// The request may be known to be complete without a wait, so its buffer is not watched.
    Unwatched,
}

struct Request {
    number: u64,
    call: &'static str,
    buffer: Buffer,
    /// Of the source of a write, as it was posted.
    checksum: Option<u64>,
}

/// The requests that no wait has completed.
struct Pending {
    writes: Vec<Request>,
    reads: Vec<Request>,
    posted: u64,
}

static PENDING: Mutex<Pending> =
    Mutex::new(Pending { writes: Vec::new(), reads: Vec::new(), posted: 0 });

impl Buffer {
    /// `None` if the memory has gone.
    fn checksum(&self) -> Option<u64> {
        const PIECE: u64 = 16 << 10;
        // A program that does not wait may also have freed the memory.
        let extent = self.extent();
        (!self.memory.is_borrowed() || is_mapped(extent.start as usize..extent.end as usize))
            .then_some(())?;
        let mut hasher = DefaultHasher::new();
        for offset in &self.offsets {
            for done in (0..self.block).step_by(PIECE as usize) {
                let length = PIECE.min(self.block - done) as usize;
                self.memory.with_copy(offset + done, length, |bytes| hasher.write(bytes))?;
            }
        }
        Some(hasher.finish())
    }

    /// Buffers are compared by address, since a segment may be bound to the memory of another.
    fn block_at(&self, offset: u64) -> Range<u64> {
        let start = self.memory.address().addr() as u64 + offset;
        start..start.saturating_add(self.block)
    }

    fn extent(&self) -> Range<u64> {
        self.block_at(self.offsets[0]).start
            ..self.block_at(self.offsets[self.offsets.len() - 1]).end
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meets = |range: Range<u64>| {
            let before = self.offsets.partition_point(|it| self.block_at(*it).end <= range.start);
            self.offsets.get(before).is_some_and(|it| self.block_at(*it).start < range.end)
        };
        meets(other.extent()) && other.offsets.iter().any(|offset| meets(other.block_at(*offset)))
    }

    fn place(&self) -> (u64, u64) {
        (self.segment.map_or(u64::MAX, u64::from), self.offsets[0])
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (offset, block) = (self.offsets[0], self.block);
        match self.offsets.len() {
            1 => write!(f, "{block} bytes at ")?,
            blocks => write!(f, "{blocks} blocks of {block} bytes from ")?,
        }
        match self.segment {
            Some(segment) => write!(f, "offset {offset} of segment {segment}"),
            None => write!(f, "address {offset:#x}"),
        }
    }
}

/// Before a request that has got its slot starts.
pub fn posted(buffer: Buffer, usage: Use) {
    let call = current_call();
    let checksum = if usage == Use::Source { buffer.checksum() } else { None };
    let mut pending = lock(&PENDING);
    if let Some(read) = pending.reads.iter().find(|read| read.buffer.overlaps(&buffer)) {
        let (Buffer { peer, queue, .. }, earlier) = (&read.buffer, read.call);
        let text = format!(
            "the destination of {earlier} from rank {peer} ({}) is posted again before a wait on \
             queue {queue}: {call} with rank {} uses {buffer}",
            read.buffer, buffer.peer
        );
        report(Mistake::DestinationReused, read.buffer.place(), text);
    }
    pending.posted += 1;
    let request = Request { number: pending.posted, call, buffer, checksum };
    match usage {
        Use::Source => pending.writes.push(request),
        Use::Destination => pending.reads.push(request),
        Use::Unwatched => {}
    }
}

/// Reports the chosen sources that have changed, and gives the number of the latest request.
fn verify(chosen: impl Fn(&Buffer) -> bool, remark: &str) -> u64 {
    let mut pending = lock(&PENDING);
    pending.writes.retain(|Request { call, buffer, checksum, .. }| {
        let has_changed = chosen(buffer) && buffer.checksum() != *checksum;
        if has_changed {
            let Buffer { peer, queue, .. } = buffer;
            let text = format!(
                "the source of {call} to rank {peer} ({buffer}) has changed before a wait on queue \
                 {queue}{remark}"
            );
            report(Mistake::SourceChanged, buffer.place(), text);
        }
        !has_changed
    });
    pending.posted
}

fn forget(chosen: impl Fn(&Request) -> bool) {
    let mut pending = lock(&PENDING);
    pending.writes.retain(|request| !chosen(request));
    pending.reads.retain(|request| !chosen(request));
}

/// Before a wait. The result is for [`completed`].
pub fn wait_begins(queue: u8) -> u64 {
    verify(|buffer| buffer.queue == queue, "")
}

/// Stops watching a queue's requests, up to the one with the number `last`.
pub fn completed(queue: u8, last: u64) {
    forget(|request| request.buffer.queue == queue && request.number <= last);
}

/// A program that never waits gets here sooner or later.
pub fn queue_is_full(queue: u8) {
    verify(|buffer| buffer.queue == queue, ", which has now filled up without one");
}

/// Before a segment goes, or with `None` before the rank leaves its puts and gets behind.
pub fn memory_ends(segment: Option<u8>) {
    verify(|buffer| buffer.segment == segment, ", and none has followed");
    forget(|request| request.buffer.segment == segment);
}
