//! Access to one part of a window under its lock.

use std::ops::{Deref, DerefMut};
use std::{fmt, slice, thread};

use bytemuck::Pod;

use super::Window;
use super::lock::{Lock, Mode};
use crate::api::{Number, Operation};
use crate::{Rank, Result, Timeout};

/// The shared or exclusive lock of one member's part of a [`Window`], and the access that it gives.
/// Dropping it is [`LockGuard::unlock`] without the result.
///
/// Under a shared lock, other holders may access the part too, and only accumulates are atomic.
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard<'a, T: Pod> {
    window: &'a Window<'a, T>,
    lock: Lock<'a>,
    released: bool,
    /// Whether a panic would leave the part half changed.
    poisons: bool,
}

impl<'a, T: Pod> LockGuard<'a, T> {
    pub(super) fn new(
        window: &'a Window<'a, T>,
        rank: Rank,
        mode: Mode,
        timeout: Timeout,
    ) -> Result<Self> {
        window.check_phase(super::Phase::Locks)?;
        let lock = Lock::acquire((&window.group, &window.memory), rank, mode, timeout)?;
        let poisons = mode == Mode::Exclusive && !thread::panicking();
        Ok(Self { window, lock, released: false, poisons })
    }

    /// Copies `values` to the elements from `index` on. They have arrived after the unlock.
    #[inline]
    pub fn put(&self, index: usize, values: &[T]) -> Result<()> {
        self.window.send(self.lock.target, index, values, None)
    }

    /// Fills `values` with the elements from `index` on, after this rank's earlier puts.
    #[inline]
    pub fn get(&self, index: usize, values: &mut [T]) -> Result<()> {
        self.window.fetch(self.lock.target, index, values)
    }

    /// As [`Window::accumulate`]. The values have arrived after the unlock.
    #[inline]
    pub fn accumulate(&self, index: usize, values: &[T], operation: Operation) -> Result<()>
    where
        T: Number,
    {
        self.window.send(self.lock.target, index, values, Some(operation.on::<T>()))
    }

    /// Completes this rank's puts and accumulates on the window, and keeps the lock.
    pub fn flush(&self, timeout: impl Into<Timeout>) -> Result<()> {
        self.window.flush(timeout.into())
    }

    /// Completes this rank's puts and accumulates, then releases the lock. It reports one that
    /// failed, and waits for as long as their targets live.
    pub fn unlock(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        self.released = true;
        let flushed = self.window.flush(Timeout::BLOCK);
        let released = self.lock.release(self.poisons && thread::panicking());
        flushed.and(released)
    }
}

impl<T: Pod> Drop for LockGuard<'_, T> {
    fn drop(&mut self) {
        if !self.released {
            let _ = self.release();
        }
    }
}

impl<T: Pod> fmt::Debug for LockGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("rank", &self.lock.target).finish_non_exhaustive()
    }
}

/// This rank's part of a [`Window`] as a plain slice, under its exclusive lock.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct LocalGuard<'a, T: Pod>(LockGuard<'a, T>);

impl<'a, T: Pod> LocalGuard<'a, T> {
    pub(super) fn new(window: &'a Window<'a, T>, timeout: Timeout) -> Result<Self> {
        LockGuard::new(window, window.group.job.rank(), Mode::Exclusive, timeout).map(Self)
    }
}

impl<T: Pod> Deref for LocalGuard<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let part = self.0.window.part();
        // SAFETY: the part is mapped, any bytes are a `T`, and the exclusive lock keeps every other
        // access away, this rank's included.
        unsafe { slice::from_raw_parts(part.as_ptr(), part.len()) }
    }
}

impl<T: Pod> DerefMut for LocalGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let part = self.0.window.part();
        // SAFETY: as in `deref`, and the guard is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(part.as_ptr(), part.len()) }
    }
}
