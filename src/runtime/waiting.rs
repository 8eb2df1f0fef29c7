//! Waiting: spin briefly, then yield, then sleep.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Runtime;
use crate::control::board::Posting;
use crate::error::error;
use crate::sync::bell::{Armed, Bell};
use crate::timeout::Deadline;
use crate::transport::fabric::Fabric;
use crate::transport::shm::node::Topic;
use crate::{ErrorKind, Result, Timeout};

/// Probes between two looks at the clock.
const SPINS: u32 = 128;
const SPIN_TIME: Duration = Duration::from_micros(20);
/// Waking from sleep takes tens of microseconds, which is little after this long.
const YIELD_TIME: Duration = Duration::from_millis(2);
const CROWDED_YIELD_TIME: Duration = Duration::from_micros(300);
/// Nobody rings for a death, so sleepers look this often.
const TICK: Duration = Duration::from_millis(100);
/// A program's fruitless polls between two yields.
const POLLS_PER_YIELD: u32 = 8;

/// What a probe should do besides checking its condition.
#[derive(Default)]
pub(super) struct Look {
    /// There is time to check for failures.
    pub thorough: bool,
    wants_notice: bool,
    notice: Option<String>,
}

impl Look {
    /// Says what the call waits for. `text` runs only once the wait is long, and for
    /// a few timeouts a second.
    #[inline]
    pub fn describe(&mut self, text: impl FnOnce() -> String) {
        if self.wants_notice {
            self.notice = Some(text());
        }
    }
}

/// The spins before a look at the clock. Most waits need only their first.
pub(super) struct Pause(u32);

impl Pause {
    const NONE: Self = Self(0);
    const FULL: Self = Self(SPINS);

    #[inline(always)]
    pub fn new(runtime: &Runtime, timeout: Timeout) -> Self {
        if runtime.crowded || timeout == Timeout::TEST { Self::NONE } else { Self::FULL }
    }

    /// False once they are used up.
    #[inline(always)]
    pub fn spin(&mut self) -> bool {
        if self.0 == 0 {
            return false;
        }
        self.0 -= 1;
        std::hint::spin_loop();
        true
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Awake,
    Armed(Armed),
    /// The time is up, and the last probe is under way.
    Expired,
}

struct Waiter<'a> {
    runtime: &'a Runtime,
    fabric: Option<&'a Fabric>,
    bell: &'a Bell,
    deadline: &'a Deadline,
    phase: Phase,
    /// How much of the call had passed when this wait began or last served the network.
    began: Option<Duration>,
    /// The same for the last thorough probe.
    checked: Duration,
    posting: Option<Posting<'a>>,
}

impl Runtime {
    /// Probes until it gives a value or an error, or the time is up. Whoever makes the probe succeed
    /// must ring `bell`.
    #[inline]
    pub(super) fn wait_for<T>(
        &self,
        bell: &Bell,
        deadline: &Deadline,
        probe: impl FnMut(&mut Look) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_driving(self.fabric.get(), bell, deadline, probe)
    }

    /// As `wait_for`, where `fabric` is `None` if the condition does not depend on the network.
    #[inline]
    pub(super) fn wait_driving<T>(
        &self,
        fabric: Option<&Fabric>,
        bell: &Bell,
        deadline: &Deadline,
        mut probe: impl FnMut(&mut Look) -> Result<Option<T>>,
    ) -> Result<T> {
        let phase = Phase::Awake;
        let mut waiter = Waiter {
            runtime: self,
            fabric,
            bell,
            deadline,
            phase,
            began: None,
            checked: Duration::ZERO,
            posting: None,
        };
        let mut look = Look::default();
        let mut pause =
            if fabric.is_some() { Pause::NONE } else { Pause::new(self, deadline.timeout()) };
        loop {
            if let Some(value) = probe(&mut look)? {
                return Ok(value);
            }
            if !pause.spin() {
                pause = waiter.pause(&mut look)?;
            }
        }
    }

    /// Called when a program's poll has found nothing. What it waits for may need this core.
    #[inline]
    pub(super) fn polled_in_vain(&self) {
        thread_local!(static POLLS: Cell<u32> = const { Cell::new(0) });
        if self.crowded {
            POLLS.set((POLLS.get() + 1) % POLLS_PER_YIELD);
            if POLLS.get() == 0 {
                std::thread::yield_now();
            }
        }
    }
}

impl Waiter<'_> {
    /// Passes the time until the next probe, and gives the spins that follow it.
    #[inline(never)]
    fn pause(&mut self, look: &mut Look) -> Result<Pause> {
        let runtime = self.runtime;
        if runtime.closed.load(Relaxed) {
            return Err(error!(NotInitialized, "another thread ended the job during the call"));
        }
        if let Some(text) = std::mem::take(look).notice {
            self.post_notice(text);
        }
        match self.phase {
            Phase::Expired => {
                runtime.polled_in_vain();
                return Err(ErrorKind::Timeout.into());
            }
            _ if self.deadline.expired() => {
                self.poll();
                (self.phase, look.thorough) = (Phase::Expired, true);
                look.wants_notice = runtime.board.wants_timeout();
            }
            Phase::Armed(armed) => self.sleep(armed),
            Phase::Awake => return Ok(self.stay_awake(look)),
        }
        Ok(Pause::NONE)
    }

    fn stay_awake(&mut self, look: &mut Look) -> Pause {
        let (runtime, elapsed) = (self.runtime, self.deadline.elapsed());
        let idle = elapsed - *self.began.get_or_insert(elapsed);
        let is_tired = idle >= if runtime.crowded { CROWDED_YIELD_TIME } else { YIELD_TIME };
        if is_tired || elapsed - self.checked >= TICK {
            (self.checked, look.thorough, look.wants_notice) = (elapsed, true, elapsed >= TICK);
        }
        if is_tired {
            self.phase = Phase::Armed(self.bell.arm());
        } else if self.poll() {
            // Peers are served fastest by a thread that has a core and nothing else to do. A thread
            // in a passive receive usually has none.
            if !runtime.crowded && !std::ptr::eq(self.bell, runtime.bell(Topic::Passive)) {
                self.began = Some(elapsed);
            }
        } else if runtime.crowded || idle >= SPIN_TIME {
            std::thread::yield_now();
        } else if self.fabric.is_none() && !look.thorough {
            return Pause::FULL;
        }
        Pause::NONE
    }

    fn poll(&self) -> bool {
        self.fabric.is_some_and(Fabric::poll)
    }

    fn post_notice(&mut self, text: String) {
        if let Phase::Expired = self.phase {
            return self.runtime.board.show_timeout(&text);
        }
        if self.posting.is_none() {
            self.posting = self.runtime.board.claim(self.deadline.elapsed());
        }
        if let Some(posting) = &mut self.posting {
            posting.show(text);
        }
    }

    fn sleep(&mut self, armed: Armed) {
        if let Some(fabric) = self.runtime.fabric.get() {
            fabric.hand_over();
        }
        self.bell.sleep(armed, self.deadline.remaining().map_or(TICK, |left| left.min(TICK)));
        self.phase = Phase::Awake;
    }
}
