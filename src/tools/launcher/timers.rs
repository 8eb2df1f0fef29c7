//! The deadlines of the launcher's main loop.

use std::time::{Duration, Instant};

/// Something to do at a set time. `Job::handle_timer` does it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timer {
    /// No further host has become ready for `GASPI_RS_HOST_TIMEOUT`.
    HostsLate,
    /// `--timeout` has expired.
    Timeout,
    /// Rank 0 exited a while ago, and other ranks may still run.
    Stragglers,
    /// It is time to see whether the job is stuck.
    StuckCheck,
    /// Some host has not answered a status query.
    StatusLate,
    /// Some host has not confirmed that its ranks are suspended.
    SuspendLate,
    /// Some agent has not ended its ranks when told to.
    Abandon,
}

/// Each timer runs at most once at a time.
#[derive(Default)]
pub struct Timers(Vec<(Timer, Instant)>);

impl Timers {
    /// Starts or restarts a timer.
    pub fn set(&mut self, timer: Timer, delay: Duration) {
        self.0.retain(|(other, _)| *other != timer);
        self.0.extend(Instant::now().checked_add(delay).map(|time| (timer, time)));
    }

    pub fn time_to_next(&self) -> Duration {
        let next = self.0.iter().map(|(_, time)| *time).min();
        next.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()))
    }

    pub fn take_expired(&mut self) -> Option<Timer> {
        let now = Instant::now();
        let expired = self.0.iter().position(|(_, time)| now >= *time)?;
        Some(self.0.swap_remove(expired).0)
    }
}
