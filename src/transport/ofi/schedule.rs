//! When the progress thread runs.
//!
//! One timer serves as the deadline of packed posts and as a dead man's switch: callers that poll
//! keep pushing it ahead, so the thread does not wake at all until they stop.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::{Error, ErrorKind, Result};

/// The thread takes over between half of this and all of it after the last poll.
pub const POLLING_LEASE: Duration = Duration::from_micros(600);

pub struct Schedule {
    timer: OwnedFd,
    /// When the timer fires or fired.
    alarm: Instant,
    /// Callers drive progress until then.
    polled_until: Instant,
    /// The thread waits for the timer alone, and not for the network.
    pub parked: bool,
    pub debts_due: Option<Instant>,
    pub review_due: Instant,
    pub last_activity: Instant,
}

impl Schedule {
    pub fn new() -> Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .map_err(|error| Error::os(ErrorKind::Device, "creating a timer", error))?;
        let now = Instant::now();
        Ok(Self {
            timer,
            alarm: now,
            polled_until: now,
            parked: false,
            debts_due: None,
            review_due: now,
            last_activity: now,
        })
    }

    pub fn timer(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }

    /// Replaces the alarm, and clears one that has fired.
    pub fn wake_at(&mut self, when: Instant) {
        self.alarm = when;
        // Zero would turn the timer off.
        let delay = when.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: delay.try_into().expect("at most a second"),
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting).expect("a valid timer");
    }

    pub fn wake_by(&mut self, when: Instant) {
        if when < self.alarm {
            self.wake_at(when);
        }
    }

    /// A caller has made a pass, which did all that the alarm was set for.
    #[inline]
    pub fn note_poll(&mut self, now: Instant) {
        if now + POLLING_LEASE / 2 > self.alarm.min(self.polled_until) {
            // A thread that still watches the network would be woken by every message, though the
            // caller takes it first. Wake it once, so that it parks.
            let must_park = !self.parked && now < self.polled_until;
            self.polled_until = now + POLLING_LEASE;
            self.wake_at(if must_park { now } else { self.polled_until });
            self.parked |= must_park;
            self.alarm = self.polled_until;
        }
    }

    /// Until when callers poll, if they do.
    pub fn polled_until(&self, now: Instant) -> Option<Instant> {
        (now < self.polled_until).then_some(self.polled_until)
    }

    pub fn hand_over(&mut self) {
        let now = Instant::now();
        if std::mem::replace(&mut self.polled_until, now) > now {
            self.wake_at(now);
        }
    }
}
