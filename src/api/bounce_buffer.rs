//! Moves bytes between the program's slices and windows.
//!
//! Within a node that is one direct copy. The network can only reach segments, and may still use
//! them after the call has returned, so there the bytes pass through a staging segment that all
//! windows share.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use super::owned_segment::{OwnedSegment, SEGMENT_IDS};
use super::time_left::time_left;
use crate::memory::reduce_op::Combine;
use crate::memory::snapshot::settle;
use crate::observe::check::notifications::unwatched;
use crate::runtime::{self, Direction, Notification, Runtime, Transfer};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::{Error, ErrorKind, Rank, Result, Timeout};

const STAGING_BYTES: usize = 4 << 20;
/// A long put goes in pieces, so that one is copied while another travels.
const PIECE_BYTES: usize = 512 << 10;
/// How often a call with a timeout tries for the staging segment.
const RETRY: Duration = Duration::from_micros(50);

/// A byte offset in one rank's part of a window. `window` is the id of its segment.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub window: u8,
    pub rank: Rank,
    pub offset: usize,
}

pub(super) struct BounceBuffer {
    staging: Mutex<Staging>,
    /// The queue for the notifications that wake lock waiters. On the staging queue, a notification
    /// would allow a wait to return before earlier writes have arrived.
    signals: u8,
}

struct Staging {
    segment: OwnedSegment,
    queue: u8,
    /// The bytes that requests in flight may still use.
    used: usize,
    /// The window that posted those requests. Only one has requests in flight at a time, so that
    /// a failed wait can be blamed on the right window.
    sender: Option<u8>,
    /// By window, what its next flush has to report.
    failures: HashMap<u8, Error>,
}

impl BounceBuffer {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let segment = OwnedSegment::allocate(runtime, SEGMENT_IDS as u8 - 1, STAGING_BYTES as u64)?;
        let (queue, signals) = (runtime.queues.create()?, runtime.queues.create()?);
        let staging = Staging { segment, queue, used: 0, sender: None, failures: HashMap::new() };
        Ok(Self { staging: Mutex::new(staging), signals })
    }

    /// Writes, or with `combine` accumulates. The bytes have arrived after `flush`.
    #[inline]
    pub fn put(&self, to: Address, bytes: &[u8], combine: Option<Combine>) -> Result<()> {
        let (local, offset) = ((bytes.as_ptr().cast_mut(), bytes.len() as u64), to.offset as u64);
        runtime::with(|runtime| {
            // SAFETY: a write only reads the slice, and only during the call.
            let done = unsafe {
                runtime.delivery.move_direct(
                    (Direction::Write, combine),
                    local,
                    (to.window, to.rank),
                    offset,
                )
            }?;
            if done { Ok(()) } else { lock(&self.staging).put(runtime, to, bytes, combine) }
        })
    }

    #[inline]
    pub fn get(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        let (local, offset) = ((bytes.as_mut_ptr(), bytes.len() as u64), from.offset as u64);
        runtime::with(|runtime| {
            // SAFETY: the slice is borrowed mutably, and is written only during the call.
            let done = unsafe {
                runtime.delivery.move_direct(
                    (Direction::Read, None),
                    local,
                    (from.window, from.rank),
                    offset,
                )
            };
            settle(bytes);
            if done? { Ok(()) } else { lock(&self.staging).get(runtime, from, bytes) }
        })
    }

    /// Completes a window's puts. After any result but a timeout, none of them is under way.
    pub fn flush(&self, window: u8, timeout: Timeout) -> Result<()> {
        let deadline = Deadline::new(timeout);
        let mut staging = self.await_staging(&deadline)?;
        if staging.sender == Some(window) {
            runtime::with(|runtime| staging.drain(runtime, time_left(&deadline)))?;
        }
        staging.failures.remove(&window).map_or(Ok(()), Err)
    }

    /// Locks the staging segment within the deadline. Another thread holds it for as long as the
    /// target of its own transfer is stopped.
    fn await_staging(&self, deadline: &Deadline) -> Result<MutexGuard<'_, Staging>> {
        if deadline.timeout() == Timeout::BLOCK {
            return Ok(lock(&self.staging));
        }
        loop {
            match self.staging.try_lock() {
                Ok(staging) => return Ok(staging),
                Err(TryLockError::Poisoned(staging)) => return Ok(staging.into_inner()),
                Err(_) if deadline.expired() => return Err(ErrorKind::Timeout.into()),
                Err(_) => std::thread::sleep(RETRY),
            }
        }
    }

    /// Sets a notification, if the rank is still there.
    pub fn signal(&self, window: u8, rank: Rank, id: u32) -> Result<()> {
        let notification = Notification { segment: window, id, value: 1 };
        runtime::with(|runtime| {
            loop {
                match unwatched(|| runtime.transfers.notify(rank, notification, self.signals)) {
                    // A purge frees the slots without waiting, and the notifications still arrive.
                    Err(error) if error.kind() == ErrorKind::QueueFull => {
                        runtime.queues.purge(self.signals)?;
                    }
                    outcome => return outcome,
                }
            }
        })
    }
}

impl Staging {
    /// Waits for everything in flight, and keeps a failure for its window.
    fn drain(&mut self, runtime: &Runtime, timeout: Timeout) -> Result<()> {
        let Some(window) = self.sender else { return Ok(()) };
        match runtime.queues.wait(self.queue, timeout) {
            Err(error) if error.is_timeout() => return Err(error),
            Err(failure) => _ = self.failures.entry(window).or_insert(failure),
            Ok(()) => {}
        }
        (self.used, self.sender) = (0, None);
        Ok(())
    }

    /// Makes room for one request, `done` bytes after `remote`.
    fn reserve(
        &mut self,
        runtime: &Runtime,
        remote: Address,
        done: usize,
        size: usize,
    ) -> Result<Transfer> {
        if self.sender != Some(remote.window)
            || self.used + size > STAGING_BYTES
            || runtime.queues.size(self.queue)? == runtime.config().queue_size_max
        {
            self.drain(runtime, Timeout::BLOCK)?;
        }
        let start = self.used;
        (self.used, self.sender) = ((start + size).next_multiple_of(8), Some(remote.window));
        Ok(Transfer {
            local_segment: self.segment.id,
            local_offset: start as u64,
            remote_segment: remote.window,
            remote_offset: (remote.offset + done) as u64,
            size: size as u64,
        })
    }

    fn put(
        &mut self,
        runtime: &Runtime,
        to: Address,
        bytes: &[u8],
        combine: Option<Combine>,
    ) -> Result<()> {
        for (number, piece) in bytes.chunks(PIECE_BYTES).enumerate() {
            let transfer = self.reserve(runtime, to, number * PIECE_BYTES, piece.len())?;
            self.segment.elements(0).write(transfer.local_offset as usize, piece)?;
            match combine {
                None => runtime.transfers.write(to.rank, &transfer, self.queue)?,
                Some(combine) => {
                    runtime.transfers.accumulate(to.rank, &transfer, combine, self.queue)?;
                }
            }
        }
        Ok(())
    }

    fn get(&mut self, runtime: &Runtime, from: Address, bytes: &mut [u8]) -> Result<()> {
        for (number, piece) in bytes.chunks_mut(STAGING_BYTES).enumerate() {
            // With the queue empty, a failure of the wait below can only come from this read.
            self.drain(runtime, Timeout::BLOCK)?;
            let transfer = self.reserve(runtime, from, number * STAGING_BYTES, piece.len())?;
            runtime.transfers.read(from.rank, &transfer, self.queue)?;
            let outcome = runtime.queues.wait(self.queue, Timeout::BLOCK);
            (self.used, self.sender) = (0, None);
            outcome?;
            self.segment.elements(0).read(transfer.local_offset as usize, piece)?;
        }
        Ok(())
    }
}
