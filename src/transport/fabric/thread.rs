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

/// Requests that follow each other this closely keep the thread awake, each for `LINGER`.
const DENSE_TRAFFIC: Duration = Duration::from_micros(100);
const LINGER: Duration = Duration::from_micros(25);

/// Wakes the thread without the engine's lock.
pub struct Bell {
    event: OwnedFd,
    /// The event descriptor orders it.
    stop: AtomicBool,
}

impl Bell {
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

/// Runs until the bell says stop. With `may_linger`, it has a core to spin on for a moment.
pub fn run(lock: &EngineLock, bell: &Bell, may_linger: bool) {
    let mut linger_until = Instant::now();
    while !bell.stop.load(Relaxed) {
        let Some(mut engine) = lock.lock() else { return };
        let (now, last_activity) = (Instant::now(), engine.schedule.last_activity);
        let happened = engine.pass(now);
        let polled_until = engine.schedule.polled_until(now);
        if happened && may_linger && now.duration_since(last_activity) < DENSE_TRAFFIC {
            linger_until = Instant::now() + LINGER;
        }
        // A caller that is delivering a letter sets the alarm when it has finished.
        let polled_until = polled_until.or(engine.in_pass.then(|| now + BLIND_NAP_MAX));
        if polled_until.is_none()
            && (happened || now < linger_until || !engine.port.endpoint.queue.may_sleep())
        {
            engine.release(happened);
            continue;
        }
        let network = engine.port.endpoint.queue.descriptor().filter(|_| polled_until.is_none());
        let alarm = polled_until.unwrap_or_else(|| engine.next_alarm(now, network.is_none()));
        engine.schedule.parked = polled_until.is_some();
        engine.schedule.wake_at(alarm);
        let timer = engine.schedule.timer().as_raw_fd();
        engine.release(happened);
        sleep(bell, timer, network);
    }
}

/// The engine keeps both descriptors open until this thread has ended.
fn sleep(bell: &Bell, timer: RawFd, network: Option<RawFd>) {
    let mut watched = [bell.event.as_raw_fd(), timer, network.unwrap_or(-1)]
        .map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    // SAFETY: the pointer and the count are those of the array.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, -1) };
    if watched[0].revents != 0 {
        let _ = rustix::io::read(&bell.event, &mut [0; 8]);
    }
}

impl Engine {
    /// When there is work that the network will not announce. `blind` says that it announces none.
    fn next_alarm(&self, now: Instant, blind: bool) -> Instant {
        let quiet = now.duration_since(self.schedule.last_activity);
        let nap = |longest| now + (quiet / 4).clamp(NAP_MIN, longest);
        let retries =
            !self.pending.is_empty() || !self.unposted.is_empty() || self.port.new_connection;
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
