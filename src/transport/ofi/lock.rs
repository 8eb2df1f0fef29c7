//! The lock around the engine.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::engine::Engine;

thread_local! {
    /// This thread is inside the lock. A signal handler that ends the process checks it, since it
    /// would wait for ever for the code that it interrupted.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    /// This thread has let go of the lock in the middle of a pass, so no other pass can begin.
    static DELIVERING: Cell<bool> = const { Cell::new(false) };
}

/// Sets [`INSIDE`] for as long as it lives.
struct Inside;

impl Inside {
    #[inline]
    fn enter() -> Option<Self> {
        if INSIDE.replace(true) {
            return None;
        }
        // A handler on this thread sees the flag before the lock is taken.
        compiler_fence(SeqCst);
        Some(Self)
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        // And until the lock has been released.
        compiler_fence(SeqCst);
        INSIDE.set(false);
    }
}

/// Holds the engine until it is closed. Every method gives `None` after that, and in a signal
/// handler that interrupted the holder.
pub struct EngineLock {
    engine: Mutex<Option<Engine>>,
    /// Threads that are blocked on the mutex. Only a hint to pollers, so it orders nothing.
    waiting: AtomicU32,
}

type Held<'a> = (MutexGuard<'a, Option<Engine>>, Inside);

impl EngineLock {
    pub fn new(engine: Engine) -> Self {
        Self { engine: Mutex::new(Some(engine)), waiting: AtomicU32::new(0) }
    }

    #[inline]
    pub fn lock(&self) -> Option<Guard<'_>> {
        self.guard(self.acquire()?)
    }

    pub fn is_held_here(&self) -> bool {
        INSIDE.get()
    }

    /// Whether a signal handler on this thread must expect that no pass is made until it returns.
    pub fn is_stalled_here(&self) -> bool {
        INSIDE.get() || DELIVERING.get()
    }

    /// For polling, which gives way to every other use.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_>> {
        if self.is_wanted() {
            std::thread::yield_now();
            return None;
        }
        let inside = Inside::enter()?;
        self.guard((self.engine.try_lock().ok()?, inside))
    }

    #[inline(always)]
    fn acquire(&self) -> Option<Held<'_>> {
        let inside = Inside::enter()?;
        Some((self.engine.try_lock().unwrap_or_else(|_| self.wait()), inside))
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, Option<Engine>> {
        self.waiting.fetch_add(1, Relaxed);
        let held = self.engine.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Relaxed);
        held
    }

    /// Whether another thread waits for the lock. Whoever spins on it must then stand back, since
    /// the mutex is not fair.
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    #[inline]
    fn guard<'a>(&'a self, held: Held<'a>) -> Option<Guard<'a>> {
        held.0.is_some().then(|| Guard { lock: self, held: Some(held) })
    }
}

/// The engine, open and locked.
pub struct Guard<'a> {
    lock: &'a EngineLock,
    held: Option<Held<'a>>,
}

impl Guard<'_> {
    /// Lets go of the lock for a call into the core. Only a pass may, since it keeps `close` away.
    pub fn unlocked(&mut self, action: impl FnOnce()) {
        debug_assert!(self.in_pass);
        // The compiler fences of `Inside` make the two flags overlap.
        DELIVERING.set(true);
        self.held = None;
        action();
        self.held = self.lock.acquire();
        DELIVERING.set(false);
    }

    /// Takes the engine out for good, unless a pass still needs it.
    pub fn close(mut self) -> Option<Engine> {
        self.held.as_mut()?.0.take_if(|engine| !engine.in_pass)
    }

    /// Releases the lock, and then wakes the core's waiters if something `happened`.
    #[inline]
    pub fn release(self, happened: bool) -> bool {
        if happened {
            let inbox = self.inbox.clone();
            drop(self);
            inbox.wake();
        }
        happened
    }
}

impl Deref for Guard<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.held.as_ref().and_then(|held| held.0.as_ref()).expect("open and locked")
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.held.as_mut().and_then(|held| held.0.as_mut()).expect("open and locked")
    }
}
