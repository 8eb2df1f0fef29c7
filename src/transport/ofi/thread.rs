//! The progress thread, which serves peers while no caller polls.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::engine::Engine;
use super::lock::EngineLock;
use crate::{Error, ErrorKind, Result};

/// The shortest timed sleep. They grow with the time since something happened.
const NAP_MIN: Duration = Duration::from_micros(50);
/// The longest where only polling finds out: without a wait descriptor, and after a refusal.
const BLIND_NAP_MAX: Duration = Duration::from_millis(5);
const RETRY_NAP_MAX: Duration = Duration::from_millis(20);
const DEPARTURE_NAP: Duration = Duration::from_millis(2);

/// While traffic comes with gaps shorter than this, the thread spins through them: a sleep would
/// cost both ranks more than the gap. A lone request never makes it spin.
const LINGER: Duration = Duration::from_micros(100);
/// A yield that takes longer has let another thread run. The thread then keeps from spinning for
/// many times as long, since a thread that computes holds the core for a whole time slice.
const IDLE_YIELD_MAX: Duration = Duration::from_micros(10);
const BAN_FACTOR: u32 = 100;
const BAN_MAX: Duration = Duration::from_secs(1);

/// Wakes the thread without the engine's lock.
pub struct Waker {
    event: OwnedFd,
    /// The event descriptor orders it.
    stop: AtomicBool,
}

impl Waker {
    pub fn new() -> Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Error::os(ErrorKind::Device, "creating an event descriptor", error))?;
        Ok(Self { event, stop: AtomicBool::new(false) })
    }

    pub fn ring(&self) {
        // It fails only if it has rung 2^64 times unheard.
        let _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
    }

    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
        self.ring();
    }
}

/// Spinning between requests, for as long as nobody else wants the core.
struct Linger {
    until: Instant,
    banned_until: Instant,
}

impl Linger {
    fn extend(&mut self) {
        let now = Instant::now();
        if now >= self.banned_until {
            self.until = now + LINGER;
        }
    }

    fn offer_core(&mut self) {
        let before = Instant::now();
        std::thread::yield_now();
        let lost = before.elapsed();
        if lost > IDLE_YIELD_MAX {
            self.until = before;
            self.banned_until = before + (lost * BAN_FACTOR).min(BAN_MAX);
        }
    }
}

/// Runs until the bell says stop.
pub fn run(lock: &EngineLock, bell: &Waker) {
    let mut linger = Linger { until: Instant::now(), banned_until: Instant::now() };
    while !bell.stop.load(Relaxed) {
        let Some(mut engine) = lock.lock() else { return };
        let now = Instant::now();
        let happened = engine.pass(now);
        // A caller that is delivering a letter sets the alarm when it has finished.
        let delivering = engine.in_pass.then(|| now + BLIND_NAP_MAX);
        let polled_until = engine.schedule.polled_until(now).or(delivering);
        let lingers = now < linger.until;
        if polled_until.is_none()
            && (happened || lingers || !engine.port.endpoint.queue.may_sleep())
        {
            engine.release(happened);
            match (lingers, happened) {
                (true, true) => linger.extend(),
                (true, false) => linger.offer_core(),
                (false, _) => {}
            }
            stand_back(lock);
            continue;
        }
        let network = engine.port.endpoint.queue.descriptor().filter(|_| polled_until.is_none());
        let alarm = polled_until.unwrap_or_else(|| engine.next_alarm(now, network.is_none()));
        engine.schedule.parked = polled_until.is_some();
        engine.schedule.wake_at(alarm);
        let timer = engine.schedule.timer().as_raw_fd();
        engine.release(happened);
        let asleep = Instant::now();
        // Incoming RMA completes nothing here, so only the descriptor shows that traffic.
        if sleep(bell, timer, network) && asleep.elapsed() < LINGER {
            linger.extend();
        }
    }
}

/// Lets the program's calls have the lock first, but not for ever.
fn stand_back(lock: &EngineLock) {
    if lock.is_wanted() {
        let start = Instant::now();
        while lock.is_wanted() && start.elapsed() < LINGER {
            std::thread::yield_now();
        }
    }
}

/// Says whether the network ended it. The engine keeps both descriptors open until this thread has
/// ended.
fn sleep(bell: &Waker, timer: RawFd, network: Option<RawFd>) -> bool {
    let mut watched = [bell.event.as_raw_fd(), timer, network.unwrap_or(-1)]
        .map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    // SAFETY: the pointer and the count are those of the array.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, -1) };
    if watched[0].revents != 0 {
        let _ = rustix::io::read(&bell.event, &mut [0; 8]);
    }
    watched[2].revents != 0
}

impl Engine {
    /// When there is work that the network will not announce. `blind` says that it announces none.
    fn next_alarm(&self, now: Instant, blind: bool) -> Instant {
        let quiet = now.duration_since(self.schedule.last_activity);
        let nap = |longest| now + (quiet / 4).clamp(NAP_MIN, longest);
        let retries = !self.pending.is_empty()
            || !self.unposted.is_empty()
            || !self.port.holding.is_empty()
            || self.port.new_connection;
        [
            self.schedule.debts_due,
            blind.then(|| nap(BLIND_NAP_MAX)),
            retries.then(|| nap(RETRY_NAP_MAX)),
            (!self.departures.is_empty()).then(|| now + DEPARTURE_NAP),
        ]
        .into_iter()
        .flatten()
        .fold(self.schedule.review_due, Instant::min)
    }
}
