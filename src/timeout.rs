//! How long a call may wait for other ranks.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A bound on waiting. A [`Duration`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout {
    nanoseconds: u64,
}

impl Timeout {
    /// Wait for as long as it takes.
    pub const BLOCK: Self = Self { nanoseconds: u64::MAX };
    /// Do what can be done without waiting for another rank.
    pub const TEST: Self = Self { nanoseconds: 0 };

    /// A finite timeout, however large `milliseconds` is.
    #[inline]
    pub const fn from_millis(milliseconds: u64) -> Self {
        Self::finite(milliseconds.saturating_mul(1_000_000))
    }

    #[inline]
    const fn finite(nanoseconds: u64) -> Self {
        let nanoseconds = if nanoseconds == u64::MAX { u64::MAX - 1 } else { nanoseconds };
        Self { nanoseconds }
    }

    /// The length, or `None` for [`Timeout::BLOCK`].
    pub fn duration(self) -> Option<Duration> {
        (self != Self::BLOCK).then(|| Duration::from_nanos(self.nanoseconds))
    }
}

impl From<Duration> for Timeout {
    fn from(duration: Duration) -> Self {
        Self::finite(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

/// One call's timeout across all of its steps. The clock starts at the first question, so a call
/// that never waits never reads it.
#[derive(Debug)]
pub(crate) struct Deadline {
    timeout: Timeout,
    start: Cell<Option<Instant>>,
}

impl Deadline {
    #[inline]
    pub fn new(timeout: Timeout) -> Self {
        Self { timeout, start: Cell::new(None) }
    }

    #[inline]
    pub fn timeout(&self) -> Timeout {
        self.timeout
    }

    /// The time since the call first waited.
    pub fn elapsed(&self) -> Duration {
        let now = Instant::now();
        let start = self.start.get().unwrap_or(now);
        self.start.set(Some(start));
        now - start
    }

    /// The time left, or `None` if there is no limit.
    pub fn remaining(&self) -> Option<Duration> {
        Some(self.timeout.duration()?.saturating_sub(self.elapsed()))
    }

    pub fn expired(&self) -> bool {
        self.timeout == Timeout::TEST || self.remaining() == Some(Duration::ZERO)
    }
}
