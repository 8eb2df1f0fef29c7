//! The thread that ends the rank for a signal handler that has interrupted a call.
//!
//! That call may hold any lock, even the allocator's. So the thread exists from init on and does
//! nothing else, and giving it work allocates nothing.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::sync::lock;
use crate::{Result, os};

/// How long a handler waits for each piece of work.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A rank has one term, and an exit has two steps.
const ORDERS_MAX: usize = 3;

#[derive(Default)]
pub(super) struct Standby {
    thread: Mutex<Option<JoinHandle<()>>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    orders: Mutex<Orders>,
    changed: Condvar,
    /// Counts the orders that have run. Its Release increment pairs with the Acquire load in
    /// [`Standby::run`].
    finished: AtomicU32,
}

#[derive(Default)]
struct Orders {
    waiting: VecDeque<fn()>,
    given: u32,
    is_stopped: bool,
}

impl Standby {
    pub(super) fn start(&self) -> Result<()> {
        lock(&self.shared.orders).waiting.reserve(ORDERS_MAX);
        let shared = Arc::clone(&self.shared);
        let thread = os::thread::spawn("gaspi-finalize", move || {
            while let Some(work) = shared.next_order() {
                work();
                shared.finished.fetch_add(1, Release);
            }
        })?;
        *lock(&self.thread) = Some(thread);
        Ok(())
    }

    /// Has the thread run `work`, and waits a bounded time for it. False if it has not finished.
    pub(super) fn run(&self, work: fn(), is_hopeless: impl Fn() -> bool) -> bool {
        let number = self.shared.change(|orders| {
            orders.waiting.push_back(work);
            orders.given += 1;
            orders.given
        });
        let start = Instant::now();
        while self.shared.finished.load(Acquire) < number {
            if is_hopeless() || start.elapsed() > TIMEOUT {
                return false;
            }
            thread::sleep(Duration::from_micros(100));
        }
        true
    }

    /// The thread itself calls this when it runs a term, and then ends after that.
    pub(super) fn stop(&self) {
        self.shared.change(|orders| orders.is_stopped = true);
        if let Some(thread) = lock(&self.thread).take() {
            os::thread::join_unless_current(thread);
        }
    }
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut Orders) -> T) -> T {
        let result = change(&mut lock(&self.orders));
        self.changed.notify_one();
        result
    }

    fn next_order(&self) -> Option<fn()> {
        let is_idle = |orders: &mut Orders| orders.waiting.is_empty() && !orders.is_stopped;
        let orders = self.changed.wait_while(lock(&self.orders), is_idle);
        orders.unwrap_or_else(PoisonError::into_inner).waiting.pop_front()
    }
}
