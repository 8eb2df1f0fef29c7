//! The target's side: carrying out the requests that other ranks have queued for this one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::list::GrowingList;
use super::record::{Record, Request};
use super::ring::{Side, Slot};
use super::ring_memory::{RingMemory, chunk_size};
use super::shared_copy::SharedCopy;
use crate::memory::copy::copy;
use crate::sync::epoch::Guard;
use crate::transport::local_segment::LocalSegment;
use crate::transport::remote_segment::{RemoteSegment, SegmentLookup};
use crate::transport::shm::accumulate_locks::IfLocked;
use crate::transport::shm::node::Node;
use crate::transport::update::Update;
use crate::{Rank, log};

/// The head moves after this many bytes of small writes. Each move takes a cache line from the poster.
const PROGRESS_BYTES: u64 = 4096;

struct Inbound {
    memory: RingMemory,
    poster: Rank,
    /// The head at the last poll. It is only a hint, so it orders nothing.
    seen: AtomicU64,
}

pub struct Server {
    node: Arc<Node>,
    rank: Rank,
    salt: u64,
    rings: GrowingList<Inbound>,
    /// The address of the newest ring that has been dealt with.
    newest: AtomicU64,
    attaching: Mutex<()>,
    is_closed: AtomicBool,
}

impl Server {
    pub fn new(node: Arc<Node>, rank: Rank, salt: u64) -> Self {
        let (rings, newest, attaching, is_closed) = Default::default();
        Self { node, rank, salt, rings, newest, attaching, is_closed }
    }

    /// Whether some ring has a request, or has moved since the last `serve`. It takes no lock.
    #[inline]
    pub fn has_news(&self) -> bool {
        // Both words are hints: a poster does not rely on being served by a waiting thread.
        self.node.own().newest_request_ring.load(Relaxed) != self.newest.load(Relaxed)
            || self.rings.iter().any(|inbound| {
                let (ring, seen) = (inbound.memory.ring(), inbound.seen.load(Relaxed));
                ring.slot(seen).is_published() || ring.head() != seen
            })
    }

    /// Carries out what has been queued, and tells `served` of each poster that it has worked for. It
    /// helps with large copies if `has_idle_core`. True if any ring has moved, by anyone's work.
    pub fn serve(
        &self,
        table: &dyn SegmentLookup,
        has_idle_core: bool,
        served: impl Fn(Rank),
    ) -> bool {
        if self.node.own().newest_request_ring.load(Relaxed) != self.newest.load(Relaxed) {
            self.attach_new_rings();
        }
        let mut has_moved = false;
        for inbound in self.rings.iter() {
            if self.serve_ring(inbound, table, has_idle_core) {
                served(inbound.poster);
                has_moved = true;
            }
            let head = inbound.memory.ring().head();
            if head != inbound.seen.load(Relaxed) {
                inbound.seen.store(head, Relaxed);
                has_moved = true;
            }
        }
        has_moved
    }

    /// Carries out writes, up to a notification or another request. It takes no lock, and relies
    /// on the caller's fast guard to keep the segments' memory. True if it has done any.
    #[inline(always)]
    pub fn serve_writes<'a>(&self, own: impl Fn(u8) -> Option<&'a RemoteSegment>) -> bool {
        let write = |record: Record, slot: Slot<'_>| {
            let Request::Write { notification } = record.request else { return None };
            let segment = own(record.segment.id).filter(|it| it.name() == record.segment)?;
            let mapped = Some(segment.mapped_or_empty()).filter(|it| it.state.is_live())?;
            let to = mapped.bytes(record.offset, record.length)?;
            // SAFETY: `payload` and `bytes` have each checked their range.
            unsafe { copy(slot.payload(record.length), to.start(), to.length()) };
            if let Some((id, value)) = notification {
                mapped.notifications.set(id, value);
            }
            Some(())
        };
        // A look at the record after a notification would keep the caller waiting for its cache line.
        let serve =
            |inbound| self.walk(inbound, true, |record, slot| write(record, slot).is_some());
        self.rings.iter().fold(false, |any, inbound| serve(inbound) | any)
    }

    #[cold]
    fn attach_new_rings(&self) {
        let _turn = crate::sync::lock(&self.attaching);
        // Pairs with the Release update in `RingMemory::create`.
        let newest = self.node.own().newest_request_ring.load(Acquire);
        let mut address = newest;
        while address != self.newest.load(Relaxed) {
            match RingMemory::attach(&self.node, address, self.salt) {
                Ok((memory, poster, older)) => {
                    self.rings.push(Inbound { memory, poster, seen: AtomicU64::new(0) });
                    address = older;
                }
                Err(error) => {
                    // Posters would wait for ever for what only this rank can do.
                    log::line(format_args!("cannot serve the other ranks, so I end: {error}"));
                    std::process::abort();
                }
            }
        }
        self.newest.store(newest, Release);
    }

    /// True if it has done any work.
    #[inline]
    fn serve_ring(
        &self,
        inbound: &Inbound,
        table: &dyn SegmentLookup,
        has_idle_core: bool,
    ) -> bool {
        let (guard, mut has_helped) = (Guard::new(), false);
        let has_moved = self.walk(inbound, false, |record, slot| {
            let segment =
                table.find(&guard, self.rank, record.segment).and_then(RemoteSegment::local);
            let Request::SharedCopy { source } = record.request else {
                apply(record, slot, segment.map(Arc::as_ref));
                return true;
            };
            let shared = SharedCopy::of(slot);
            has_helped = has_idle_core
                && shared.has_chunks()
                && segment
                    .zip(table.find(&guard, inbound.poster, source))
                    .is_some_and(|(segment, source)| help(&shared, source, segment, record.offset));
            !shared.has_chunks()
        });
        has_moved || has_helped
    }

    /// Claims a ring, and hands its records to `finish` until that gives false. True if any has ended.
    #[inline(always)]
    fn walk(
        &self,
        inbound: &Inbound,
        stops_at_notification: bool,
        mut finish: impl FnMut(Record, Slot<'_>) -> bool,
    ) -> bool {
        let ring = inbound.memory.ring();
        let head = ring.head();
        if !ring.slot(head).is_published() {
            return false;
        }
        let Some(mut claim) = ring.claim(Side::Target, head) else { return false };
        // Pairs with the fence in `close`: that sees the claim, or this sees the flag.
        fence(SeqCst);
        if self.is_closed.load(Relaxed) {
            return false;
        }
        let mut shown = head;
        // One lap holds all that was there, and a busy poster must not keep the caller from its wait.
        while claim.position - head < ring.capacity && ring.slot(claim.position).is_published() {
            let slot = ring.slot(claim.position);
            let record = Record::decode(slot.request());
            debug_assert!(record.length <= chunk_size(ring));
            if !finish(record, slot) {
                break;
            }
            claim.position += record.size();
            // The program may exit as soon as it sees a notification, and that must not fail the write.
            let has_notified = matches!(record.request, Request::Write { notification: Some(_) });
            if has_notified && stops_at_notification {
                break;
            }
            if has_notified || claim.position - shown >= PROGRESS_BYTES {
                claim.show_progress();
                shown = claim.position;
            }
        }
        inbound.seen.store(claim.position, Relaxed);
        claim.position != head
    }

    /// Stops serving. Returns once posters can see all that has been done, or at the time `limit`.
    pub fn close(&self, limit: Instant) {
        self.is_closed.store(true, Relaxed);
        // Pairs with the fence in `serve_ring`.
        fence(SeqCst);
        for inbound in self.rings.iter() {
            while inbound.memory.ring().is_claimed_by(Side::Target) && Instant::now() < limit {
                std::thread::yield_now();
            }
        }
    }
}

/// Copies one chunk of a shared copy, if one is left.
fn help(
    shared: &SharedCopy<'_>,
    source: &RemoteSegment,
    segment: &LocalSegment,
    offset: u64,
) -> bool {
    let Some(from) = source.mapped_or_empty().bytes(shared.source_offset, shared.size) else {
        return false;
    };
    // SAFETY: both ranges have been checked, and they are library memory of different ranks.
    let copy = |to| unsafe { shared.copy_chunk(Side::Target, from.start(), to) };
    segment.access(offset, shared.size as usize, copy) == Some(true)
}

/// Carries out a request. If its segment has been deleted, a write is dropped and others are refused.
#[inline]
fn apply(record: Record, slot: Slot<'_>, segment: Option<&LocalSegment>) {
    let (offset, length) = (record.offset, record.length as usize);
    let payload = slot.payload(record.length);
    let update = |update: fn(u64, u64) -> Update, argument| {
        let operand = &slot.operands(1)[0];
        let old = segment.and_then(|it| it.update(offset, update(argument, operand.load(Relaxed))));
        operand.store(old.unwrap_or(0), Relaxed);
        slot.answer(old.is_some());
    };
    match record.request {
        Request::Write { notification } => {
            let Some(segment) = segment else { return };
            // SAFETY: `payload` and `access` have each checked their range.
            let stored = segment.access(offset, length, |to| unsafe { copy(payload, to, length) });
            if let (Some(()), Some((id, value))) = (stored, notification) {
                segment.notify(id, value);
            }
        }
        Request::Read => {
            // SAFETY: as above.
            let load = |from: *mut u8| unsafe { copy(from, payload, length) };
            slot.answer(segment.and_then(|it| it.access(offset, length, load)).is_some());
        }
        Request::Accumulate(how) => {
            // SAFETY: the range has been checked, and the poster leaves it alone until the head passes.
            let elements = unsafe { std::slice::from_raw_parts(payload, length) };
            // Only threads of this process hold the locks of user memory.
            segment.and_then(|it| it.accumulate(offset, elements, &how, IfLocked::Wait));
        }
        Request::FetchAdd => update(|_, amount| Update::Add { amount }, 0),
        Request::CompareSwap { expected } => {
            update(|expected, new| Update::Swap { expected, new }, expected);
        }
        Request::SharedCopy { .. } => unreachable!("the caller deals with it"),
    }
}
