//! Locks that a signal handler can tell it has interrupted.
//!
//! Programs call `gaspi_proc_term` and `gaspi_proc_kill` from handlers, which would wait for ever
//! for a lock that their own thread holds.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A thread that finds a lock taken leaves it alone for this long, a few times, before it sleeps.
/// The holder then gets through many posts in a row, with the data in its own core's cache.
const BACKOFF: Duration = Duration::from_micros(2);
const RETRIES: u32 = 8;

/// The kinds of lock. A thread holds one of each kind at most, and takes them in this order.
pub const QUEUE: u8 = 1;
pub const ENDPOINT: u8 = 2;
pub const WORKER: u8 = 4;
/// No lock: the thread is running the handler of an active message, so no other can be handled.
const HANDLER: u8 = 8;

thread_local! {
    /// The kinds that this thread holds.
    static HELD: Cell<u8> = const { Cell::new(0) };
}

/// Whether this thread holds a lock. At the start of a call, only a signal handler finds that.
#[inline]
pub fn is_held_here() -> bool {
    HELD.get() & !HANDLER != 0
}

/// Whether no active message can be handled until this thread moves on.
pub fn blocks_progress_here() -> bool {
    HELD.get() != 0
}

/// Sets a bit of [`HELD`] for as long as it lives.
struct Entered<const KIND: u8>;

impl<const KIND: u8> Entered<KIND> {
    #[inline(always)]
    fn new() -> Option<Self> {
        let before = HELD.with(|held| held.replace(held.get() | KIND));
        // A handler on this thread sees the bit before the lock is taken.
        compiler_fence(SeqCst);
        (before & KIND == 0).then(|| Self)
    }
}

impl<const KIND: u8> Drop for Entered<KIND> {
    #[inline(always)]
    fn drop(&mut self) {
        // And until the lock has been released.
        compiler_fence(SeqCst);
        HELD.with(|held| held.set(held.get() & !KIND));
    }
}

/// Holds a value until it is closed. Locking gives `None` after that, and in a signal handler
/// that has interrupted the holder of such a lock.
pub struct Lock<T, const KIND: u8> {
    value: Mutex<Option<T>>,
    /// Threads that wait for the mutex. Only a hint to pollers, so it orders nothing.
    waiting: AtomicU32,
}

type Held<'a, T, const KIND: u8> = (MutexGuard<'a, Option<T>>, Entered<KIND>);

impl<T, const KIND: u8> Lock<T, KIND> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(Some(value)), waiting: AtomicU32::new(0) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Option<Guard<'_, T, KIND>> {
        self.guard(self.acquire()?)
    }

    /// For polling. It gives way to threads that wait, since the mutex is not fair.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T, KIND>> {
        if self.is_wanted() {
            std::thread::yield_now();
            return None;
        }
        let entered = Entered::new()?;
        self.guard((self.value.try_lock().ok()?, entered))
    }

    /// Whether another thread waits for the lock.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// Takes the value out for good, if it `is_ready`.
    pub fn close_if(&self, is_ready: impl FnOnce(&mut T) -> bool) -> Option<T> {
        self.acquire()?.0.take_if(is_ready)
    }

    #[inline(always)]
    fn acquire(&self) -> Option<Held<'_, T, KIND>> {
        let entered = Entered::new()?;
        Some((self.value.try_lock().ok().unwrap_or_else(|| self.wait()), entered))
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, Option<T>> {
        self.waiting.fetch_add(1, Relaxed);
        let retry = |_| {
            let start = Instant::now();
            while start.elapsed() < BACKOFF {
                std::hint::spin_loop();
            }
            self.value.try_lock().ok()
        };
        let held = (0..RETRIES).find_map(retry).unwrap_or_else(|| crate::sync::lock(&self.value));
        self.waiting.fetch_sub(1, Relaxed);
        held
    }

    #[inline(always)]
    fn guard<'a>(&'a self, held: Held<'a, T, KIND>) -> Option<Guard<'a, T, KIND>> {
        held.0.is_some().then(|| Guard { lock: self, held: Some(held) })
    }
}

/// The value, open and locked.
pub struct Guard<'a, T, const KIND: u8> {
    lock: &'a Lock<T, KIND>,
    held: Option<Held<'a, T, KIND>>,
}

impl<T, const KIND: u8> Guard<'_, T, KIND> {
    /// Lets go of the lock to run the handler of an active message. The caller must have marked
    /// the value so that nobody closes it meanwhile.
    #[inline]
    pub fn unlocked(&mut self, handler: impl FnOnce()) {
        let _handling = Entered::<HANDLER>::new();
        self.held = None;
        handler();
        self.held = self.lock.acquire();
    }
}

impl<T, const KIND: u8> Deref for Guard<'_, T, KIND> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.held.as_ref().and_then(|held| held.0.as_ref()).expect("open and locked")
    }
}

impl<T, const KIND: u8> DerefMut for Guard<'_, T, KIND> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().and_then(|held| held.0.as_mut()).expect("open and locked")
    }
}
