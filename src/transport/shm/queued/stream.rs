//! The operations of one queue to one rank, in order: which way each goes, and those that must wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::record::{Record, Request};
use super::ring::Side;
use super::ring_memory::{RingMemory, chunk_size};
use super::sender::{Completion, Results, Sender, has_failed, note_failure};
use super::shared_copy::{self, SharedCopy};
use crate::memory::copy::copy;
use crate::memory::strided::Shape;
use crate::peer_state::PeerState;
use crate::sync::epoch::Guard;
use crate::transport::local_segment::LocalSegment;
use crate::transport::operation::{Action, Operation};
use crate::transport::remote_segment::{Bytes, RemoteSegment, SegmentLookup, SegmentName};
use crate::transport::request::{Failure, Update};
use crate::transport::shm::direct::Target;
use crate::{Rank, log};

/// How long a post spins on a ring that does not move, before it leaves the rest for later.
const PATIENCE: Duration = Duration::from_micros(30);
/// An operation that follows the last one after this long goes directly, which needs no other thread.
const LONE_GAP: Duration = Duration::from_millis(1);
/// A write of this size is worth waking the service thread for, even if it is the only one.
const LONE_SHARED_COPY_MIN: u64 = 4 << 20;

/// From this size on, one copy by the kernel beats two through the ring between distant cores.
const CMA_SIZE_MIN: u64 = 128 << 10;

/// What all streams of a rank have in common.
#[derive(Clone, Copy)]
pub struct Options {
    pub rank: Rank,
    /// A random number that all ranks of the node share.
    pub salt: u64,
    /// With more ranks than cores a target has no idle core, so nobody waits for its help.
    pub oversubscribed: bool,
    pub use_cma: bool,
}

/// A checked write to a peer's user memory, from bytes that the caller keeps mapped.
#[derive(Clone, Copy)]
pub struct ShortWrite<'a> {
    pub source: Bytes<'a>,
    pub remote: &'a RemoteSegment,
    pub offset: u64,
    /// An id and a value.
    pub notification: Option<(u32, u32)>,
}

/// What is left of an operation whose post has returned.
#[derive(Clone)]
struct Deferred {
    post: u64,
    action: Action,
    local: Option<Arc<LocalSegment>>,
    local_segment: u8,
    local_offset: u64,
    remote: SegmentName,
    remote_offset: u64,
    size: u64,
    notification: Option<(u32, u32)>,
    /// For a strided transfer, its shape and the bytes that have started. The other fields then
    /// describe its first block. One entry stands for all blocks, of which there may be millions.
    blocks: Option<(Arc<Shape>, u64)>,
}

impl Deferred {
    /// Splits into one plain operation, and the blocks that follow it.
    fn split_first(mut self) -> (Self, Option<Self>) {
        let Some((shape, done)) = self.blocks.take() else { return (self, None) };
        let (local, remote) =
            shape.rows_after((self.local_offset, self.remote_offset), done, self.size);
        let done = done + self.size;
        let rest =
            (done < shape.size()).then(|| Self { blocks: Some((shape, done)), ..self.clone() });
        (Self { local_offset: local.offset, remote_offset: remote.offset, ..self }, rest)
    }

    fn new(post: u64, operation: Operation<'_>) -> Self {
        let Operation {
            action,
            local_segment,
            local_offset,
            remote_offset,
            size,
            notification,
            ..
        } = operation;
        let (local, remote) = (operation.local.cloned(), operation.remote.name());
        Self {
            post,
            action,
            local,
            local_segment,
            local_offset,
            remote,
            remote_offset,
            size,
            notification,
            blocks: None,
        }
    }
}

pub struct Stream {
    target: Target,
    options: Options,
    /// Made on first use.
    sender: Option<Sender>,
    /// What found the ring full or an accumulate lock taken, and all that came after it.
    backlog: VecDeque<Deferred>,
    pub results: Results,
    /// Whether operations come often enough to be worth queueing.
    pub is_busy: bool,
    last_direct: Option<Instant>,
}

impl Stream {
    pub fn new(target: Target, options: Options) -> Self {
        let (sender, backlog, results, is_busy, last_direct) = Default::default();
        Self { target, options, sender, backlog, results, is_busy, last_direct }
    }

    /// The number of the first post that is not complete.
    #[inline]
    pub fn oldest_post(&self) -> Option<u64> {
        let in_ring = self.sender.as_ref().and_then(Sender::oldest_post);
        in_ring.or_else(|| self.backlog.front().map(|deferred| deferred.post))
    }

    /// Whether something is left that only this rank can do.
    #[inline]
    pub fn needs_poster(&self) -> bool {
        !self.backlog.is_empty() || self.sender.as_ref().is_some_and(Sender::needs_poster)
    }

    pub fn target_serves(&self) -> bool {
        self.sender.as_ref().is_none_or(|sender| sender.target_serves)
    }

    /// Whether an unfinished operation has yet to read or write `segment`.
    pub fn uses(&self, segment: &LocalSegment) -> bool {
        let mut sources = self.backlog.iter().filter_map(|deferred| deferred.local.as_deref());
        sources.any(|local| std::ptr::eq(local, segment))
            || self.sender.as_ref().is_some_and(|sender| sender.reads_into(segment))
    }

    pub fn drop_backlog(&mut self) {
        self.backlog.clear();
    }

    /// Starts an operation, or keeps it for later. False if it has failed.
    #[inline]
    pub fn post(
        &mut self,
        table: &dyn SegmentLookup,
        post: u64,
        mut operation: Operation<'_>,
    ) -> bool {
        match self.backlog.is_empty().then(|| self.start(table, post, &mut operation, PATIENCE)) {
            Some(Ok(true)) => {}
            Some(Ok(false)) | None => self.backlog.push_back(Deferred::new(post, operation)),
            Some(Err(failure)) => {
                note_failure(&mut self.results, post, failure);
                return false;
            }
        }
        true
    }

    /// As `post` for each block of a shape, and then for the notification of `first`.
    pub fn post_blocks(
        &mut self,
        table: &dyn SegmentLookup,
        post: u64,
        first: Operation<'_>,
        shape: &Shape,
    ) {
        let block = Operation { notification: None, ..first };
        let offsets = shape.blocks((first.local_offset, first.remote_offset));
        for (index, (local_offset, remote_offset)) in (0..).zip(offsets) {
            if !self.backlog.is_empty() {
                let blocks = Some((Arc::new(shape.clone()), index * shape.block()));
                self.backlog.push_back(Deferred { blocks, ..Deferred::new(post, block) });
                break;
            }
            if !self.post(table, post, Operation { local_offset, remote_offset, ..block }) {
                return;
            }
        }
        if first.notification.is_some() {
            self.post(table, post, Operation { size: 0, ..first });
        }
    }

    /// Puts a write into the ring as one record. False, with nothing done, if it needs more than that.
    #[inline(always)]
    pub fn try_append(&mut self, post: u64, write: &ShortWrite<'_>) -> bool {
        let (ShortWrite { source, remote, offset, notification }, length) =
            (*write, write.source.length() as u64);
        let Some(sender) = self.sender.as_mut().filter(|sender| {
            self.backlog.is_empty()
                && length <= chunk_size(sender.ring())
                && sender.has_room(length)
        }) else {
            return false;
        };
        // SAFETY: `source` is a checked range, and `payload` has checked its own.
        unsafe { copy(source.start(), sender.next_slot().payload(length), length as usize) };
        let (request, segment) = (Request::Write { notification }, remote.name());
        sender.push(post, Record { request, segment, offset, length }, Completion::Nothing);
        true
    }

    /// Queues an atomic. False if the ring is full.
    pub fn post_atomic(
        &mut self,
        post: u64,
        segment: SegmentName,
        offset: u64,
        update: Update,
    ) -> Result<bool, Failure> {
        let sender = self.sender()?;
        if !sender.has_room(8) {
            return Ok(false);
        }
        let (request, operand) = match update {
            Update::Add { amount } => (Request::FetchAdd, amount),
            Update::Swap { expected, new } => (Request::CompareSwap { expected }, new),
        };
        sender.next_slot().operands(1)[0].store(operand, Relaxed);
        sender.push(post, Record { request, segment, offset, length: 8 }, Completion::Atomic);
        Ok(true)
    }

    /// Does what can be done without waiting, and says whether anything has moved.
    pub fn advance(&mut self, table: &dyn SegmentLookup) -> bool {
        let mut has_moved = self.advance_ring(table, false);
        while let Some(deferred) = self.backlog.pop_front() {
            let (post, guard) = (deferred.post, Guard::new());
            let is_write = !matches!(deferred.action, Action::Read);
            let (deferred, rest) = deferred.split_first();
            if let Some(rest) = rest.filter(|_| !has_failed(&self.results, post)) {
                self.backlog.push_front(rest);
            }
            let started = match table.find(&guard, self.target.rank, deferred.remote) {
                _ if has_failed(&self.results, post) => Ok(()),
                // Only a read's notification is left, which needs no remote segment.
                _ if deferred.size == 0 && matches!(deferred.action, Action::Read) => {
                    if self.sender.as_ref().is_some_and(|sender| sender.oldest_post().is_some()) {
                        self.backlog.push_front(deferred);
                        return has_moved;
                    }
                    if let (Some(local), Some((id, value))) =
                        (&deferred.local, deferred.notification)
                    {
                        local.notify(id, value);
                    }
                    Ok(())
                }
                _ if self.target.is_dead() => Err(Failure::Dead(self.target.rank)),
                None => self.target.too_late(matches!(deferred.action, Action::Read)),
                Some(remote) => {
                    let Deferred {
                        action,
                        local_segment,
                        local_offset,
                        remote_offset,
                        size,
                        notification,
                        ..
                    } = deferred;
                    let local = deferred.local.as_ref();
                    let mut operation = Operation {
                        action,
                        local,
                        local_segment,
                        local_offset,
                        remote,
                        remote_offset,
                        size,
                        notification,
                    };
                    match self.start(table, post, &mut operation, Duration::ZERO) {
                        Ok(false) => {
                            self.backlog.push_front(Deferred::new(post, operation));
                            return has_moved || operation.size < size;
                        }
                        started => started.map(drop),
                    }
                }
            };
            if let Err(failure) = started {
                note_failure(&mut self.results, post, failure);
                if is_write {
                    // A notification among these would otherwise arrive without that write's data.
                    for later in self.backlog.drain(..) {
                        note_failure(&mut self.results, later.post, failure);
                    }
                }
            }
            has_moved = true;
        }
        has_moved
    }

    /// Completes everything, unless that takes waiting for more than a few microseconds.
    pub fn flush(&mut self, table: &dyn SegmentLookup) {
        while self.advance_until(table, PATIENCE, |sender| sender.oldest_post().is_none())
            && self.advance(table)
        {}
    }

    fn advance_ring(&mut self, table: &dyn SegmentLookup, at_once: bool) -> bool {
        let (target, at_once) = (&self.target, at_once || self.options.oversubscribed);
        self.sender.as_mut().is_some_and(|it| it.advance(target, table, &mut self.results, at_once))
    }

    /// False if the ring has stood still for `patience` before `is_ready` held.
    #[inline]
    fn advance_until(
        &mut self,
        table: &dyn SegmentLookup,
        patience: Duration,
        is_ready: impl Fn(&Sender) -> bool,
    ) -> bool {
        while self.sender.as_ref().is_some_and(|sender| !is_ready(sender)) {
            let is_stalled =
                |sender: &Sender| patience.is_zero() || sender.is_stalled_for(patience);
            if !self.advance_ring(table, false) && self.sender.as_ref().is_some_and(is_stalled) {
                return false;
            }
            std::hint::spin_loop();
        }
        true
    }

    #[inline]
    fn sender(&mut self) -> Result<&mut Sender, Failure> {
        let (Options { rank, salt, .. }, target) = (self.options, &self.target);
        match &mut self.sender {
            Some(sender) => Ok(sender),
            none => match RingMemory::create(&target.node, rank, target.local_rank, salt) {
                Ok(memory) => Ok(none.insert(Sender::new(memory))),
                Err(error) => {
                    log::line(format_args!("a request to rank {} failed: {error}", target.rank));
                    Err(Failure::Unserved(target.rank))
                }
            },
        }
    }

    /// Carries an operation out, or puts it into the ring. False if some of it is left in `operation`.
    #[inline]
    fn start(
        &mut self,
        table: &dyn SegmentLookup,
        post: u64,
        operation: &mut Operation<'_>,
        patience: Duration,
    ) -> Result<bool, Failure> {
        let is_empty = |sender: &Sender| sender.oldest_post().is_none();
        if operation.size > 0 && self.target.is_mapped(operation.remote) {
            if !self.advance_until(table, patience, is_empty) {
                return Ok(false);
            }
            if self.target.is_dead() {
                return Err(Failure::Dead(self.target.rank));
            }
            if !self.share_copy(table, post, operation) {
                return self.run_directly(operation);
            }
        }
        if operation.size >= CMA_SIZE_MIN
            && !matches!(operation.action, Action::Accumulate(_))
            && self.target.cma.is_allowed()
            && self.advance_until(table, patience, is_empty)
            && self.run_directly(operation)?
        {
            return Ok(true);
        }
        let (mut is_first, notifies) = (true, operation.notification.is_some());
        while operation.size > 0 || operation.notification.is_some() {
            let is_direct = self.sender.as_ref().is_none_or(is_empty)
                && (operation.size == 0 || !is_first && !self.target_serves() || !self.is_busy);
            // The notification of a read must not follow a chunk that has failed.
            if is_direct && (has_failed(&self.results, post) || self.run_directly(operation)?) {
                return Ok(true);
            }
            let length = operation.size.min(chunk_size(self.sender()?.ring()));
            if !self.advance_until(table, patience, |sender| sender.has_room(length)) {
                return Ok(false);
            }
            self.push_chunk(post, operation, length)?;
            if operation.size > 0 {
                // This finds out early whether the target helps, and whether it is still there.
                let liveness = &self.target.node.ranks()[self.target.local_rank].liveness;
                match liveness.peer_state() {
                    PeerState::Dead => return Err(Failure::Dead(self.target.rank)),
                    PeerState::Left => {
                        return self.target.too_late(operation.is_read()).map(|()| true);
                    }
                    PeerState::Present if self.target_serves() && !operation.is_read() => {}
                    PeerState::Present => _ = self.advance_ring(table, false),
                }
            }
            is_first = false;
        }
        if !is_first && notifies && self.has_sleeper(operation) {
            self.advance_ring(table, true);
        }
        Ok(true)
    }

    /// A thread that sleeps until a notification comes does not poll the ring.
    #[inline]
    fn has_sleeper(&self, operation: &Operation<'_>) -> bool {
        !operation.is_read() && operation.remote.mapped_or_empty().notifications.event.has_sleeper()
    }

    /// Whether an operation is a reason to start queueing.
    pub fn will_queue(&self, operation: &Operation<'_>) -> bool {
        match self.target.is_mapped(operation.remote) {
            true if !can_be_shared(&self.target, self.options, operation) => false,
            true if operation.size >= LONE_SHARED_COPY_MIN => true,
            _ => operation.size > 0 && self.last_direct.is_some_and(|it| it.elapsed() < LONE_GAP),
        }
    }

    fn run_directly(&mut self, operation: &mut Operation<'_>) -> Result<bool, Failure> {
        let outcome = self.target.run(operation);
        if !self.is_busy {
            self.last_direct = Some(Instant::now());
        }
        outcome
    }

    /// Puts the next `length` bytes into the ring, and the notification if they are the last.
    #[inline]
    fn push_chunk(
        &mut self,
        post: u64,
        operation: &mut Operation<'_>,
        length: u64,
    ) -> Result<(), Failure> {
        let deleted = Failure::Unserved(self.target.rank);
        let sender = self.sender()?;
        let (request, completion) = match operation.action {
            Action::Read => {
                let local = Arc::clone(operation.local.ok_or(deleted)?);
                match operation.notification.take_if(|_| length == 0) {
                    Some((id, value)) => (
                        Request::Write { notification: None },
                        Completion::Notify { local, id, value },
                    ),
                    None => {
                        (Request::Read, Completion::Read { local, offset: operation.local_offset })
                    }
                }
            }
            Action::Accumulate(how) if length > 0 => {
                (Request::Accumulate(how.encode()), Completion::Nothing)
            }
            _ => {
                let notification = operation.notification.take_if(|_| length == operation.size);
                (Request::Write { notification }, Completion::Nothing)
            }
        };
        if length > 0 && !operation.is_read() {
            let payload = sender.next_slot().payload(length);
            // SAFETY: `payload` and `with_local` have each checked their range.
            let fill = |from: *mut u8| unsafe { copy(from, payload, length as usize) };
            operation.with_local(length, fill).ok_or(deleted)?;
        }
        let (segment, offset) = match completion {
            // No segment has generation 0, so the target only steps over this record.
            Completion::Notify { .. } => (SegmentName::default(), 0),
            _ => (operation.remote.name(), operation.remote_offset),
        };
        sender.push(post, Record { request, segment, offset, length }, completion);
        operation.skip(length);
        Ok(())
    }

    /// Copies a large write together with the target, if that can pay. The ring is empty.
    fn share_copy(
        &mut self,
        table: &dyn SegmentLookup,
        post: u64,
        operation: &mut Operation<'_>,
    ) -> bool {
        let Operation { local_offset, remote, remote_offset: offset, size, .. } = *operation;
        let mapped = remote.mapped_or_empty();
        let (Some(local), Some(to)) = (operation.local, mapped.bytes(offset, size)) else {
            return false;
        };
        if !can_be_shared(&self.target, self.options, operation)
            || !mapped.state.is_live()
            || !self.is_busy
        {
            return false;
        }
        let Ok(sender) = self.sender() else { return false };
        let request = Request::SharedCopy {
            source: SegmentName { id: operation.local_segment, generation: local.generation() },
        };
        let record =
            Record { request, segment: remote.name(), offset, length: shared_copy::PAYLOAD };
        let copy_all = |from: *mut u8| {
            SharedCopy::prepare(sender.next_slot(), local_offset, size);
            let position =
                sender.push(post, record, Completion::SharedCopy { _source: Arc::clone(local) });
            let shared = SharedCopy::of(sender.ring().slot(position));
            // SAFETY: both ranges have been checked, and they are library memory of different ranks.
            while unsafe { shared.copy_chunk(Side::Poster, from, to.start()) } {}
        };
        if operation.with_local(size, copy_all).is_none() {
            return false;
        }
        operation.skip(size);
        self.advance_ring(table, true);
        self.advance_until(table, PATIENCE, |sender| sender.oldest_post().is_none());
        true
    }
}

/// Whether a waiting target could help with an operation on its library memory.
#[inline]
pub fn can_be_shared(target: &Target, options: Options, operation: &Operation<'_>) -> bool {
    operation.size >= shared_copy::SIZE_MIN
        && matches!(operation.action, Action::Write)
        && !options.oversubscribed
        && target.rank != options.rank
        && operation.local.is_some_and(|local| !local.is_borrowed())
}
