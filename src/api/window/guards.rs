//! Access to one part of a window under its lock.

use std::ops::{Deref, DerefMut};
use std::{fmt, slice, thread};

use bytemuck::Pod;

use super::lock::{Lock, Mode};
use super::parts::Parts;
use crate::api::number::{Number, Operation};
use crate::observe::{Event, Kind, function};
use crate::{Rank, Result, Timeout};

/// The shared or exclusive lock of one member's part of a [`Window`](crate::Window), and the access that it gives.
/// Dropping it is [`LockGuard::unlock`] without the result.
///
/// Under a shared lock, other holders may access the part too, and only accumulates and the
/// atomic operations are safe from them.
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard<'a, T: Pod> {
    parts: &'a Parts<'a, T>,
    lock: Lock<'a>,
    released: bool,
    /// Whether a panic would leave the part half changed.
    poisons: bool,
}

impl<'a, T: Pod> LockGuard<'a, T> {
    pub(super) fn new(
        parts: &'a Parts<'a, T>,
        rank: Rank,
        mode: Mode,
        timeout: Timeout,
    ) -> Result<Self> {
        let acquire = || Lock::acquire(&parts.group, &parts.memory, rank, mode, timeout);
        let lock =
            function!("Window::lock").observe(|_| Event::new(Kind::Lock).peer(rank), acquire)?;
        let poisons = mode == Mode::Exclusive && !thread::panicking();
        Ok(Self { parts, lock, released: false, poisons })
    }

    /// Copies `values` to the elements from `index` on. They have arrived after the unlock.
    #[inline]
    pub fn put(&self, index: usize, values: &[T]) -> Result<()> {
        self.parts.put(self.lock.target, index, values, None)
    }

    /// Fills `values` with the elements from `index` on, after this rank's earlier puts.
    #[inline]
    pub fn get(&self, index: usize, values: &mut [T]) -> Result<()> {
        self.parts.get(self.lock.target, index, values)
    }

    /// As [`Window::accumulate`](crate::Window::accumulate). The values have arrived after the unlock.
    #[inline]
    pub fn accumulate(&self, index: usize, values: &[T], operation: Operation) -> Result<()>
    where
        T: Number,
    {
        self.parts.put(self.lock.target, index, values, Some(operation.on::<T>()))
    }

    /// Completes this rank's puts and accumulates on the window, and keeps the lock.
    pub fn flush(&self, timeout: impl Into<Timeout>) -> Result<()> {
        function!("LockGuard::flush")
            .observe(|_| Event::new(Kind::Wait), || self.parts.flush(timeout.into()))
    }

    /// Completes this rank's puts and accumulates, then releases the lock. It reports one that
    /// failed, and waits for as long as their targets live.
    pub fn unlock(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        self.released = true;
        let target = self.lock.target;
        function!("LockGuard::unlock").observe(
            |_| Event::new(Kind::Lock).peer(target),
            || {
                let flushed = self.parts.flush(Timeout::BLOCK);
                let released = self.lock.release(self.poisons && thread::panicking());
                flushed.and(released)
            },
        )
    }
}

/// These may overtake earlier puts and accumulates, unless [`LockGuard::flush`] comes between.
impl LockGuard<'_, u64> {
    /// As [`Window::fetch_add`](crate::Window::fetch_add), on the locked part.
    #[inline]
    pub fn fetch_add(&self, index: usize, amount: u64) -> Result<u64> {
        self.parts.fetch_add(self.lock.target, index, amount)
    }

    /// As [`Window::compare_swap`](crate::Window::compare_swap), on the locked part.
    #[inline]
    pub fn compare_swap(&self, index: usize, expected: u64, new: u64) -> Result<u64> {
        self.parts.compare_swap(self.lock.target, index, expected, new)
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

/// This rank's part of a [`Window`](crate::Window) as a plain slice, under its exclusive lock.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct LocalGuard<'a, T: Pod>(LockGuard<'a, T>);

impl<'a, T: Pod> LocalGuard<'a, T> {
    pub(super) fn new(parts: &'a Parts<'a, T>, timeout: Timeout) -> Result<Self> {
        LockGuard::new(parts, parts.group.job.identity.rank, Mode::Exclusive, timeout).map(Self)
    }
}

impl<T: Pod> Deref for LocalGuard<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let part = self.0.parts.local();
        // SAFETY: the part is mapped, any bytes are a `T`, and the exclusive lock keeps every other
        // access away, this rank's included.
        unsafe { slice::from_raw_parts(part.as_ptr(), part.len()) }
    }
}

impl<T: Pod> DerefMut for LocalGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let part = self.0.parts.local();
        // SAFETY: as in `deref`, and the guard is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(part.as_ptr(), part.len()) }
    }
}
