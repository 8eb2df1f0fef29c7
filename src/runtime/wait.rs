//! Waiting: spin briefly, then yield, then sleep.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::context::Context;
use crate::diagnostics::wait_table::WaitReport;
use crate::error::error;
use crate::sync::event_count::{EventCount, WaitKey};
use crate::timeout::Deadline;
use crate::transport::ofi::Fabric;
use crate::transport::shm::node::WaitChannel;
use crate::{ErrorKind, Result, Timeout};

static INTERRUPT_CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Has every waiting thread call `check` after each sleep. If it gives true, the wait times out at
/// once. An interpreter answers Ctrl-C this way.
pub fn set_interrupt_check(check: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| check);
}

/// Probes between two readings of the clock.
const SPINS: u32 = 128;
const SPIN_TIME: Duration = Duration::from_micros(20);
/// Waking from sleep takes tens of microseconds, which is little after this long.
const YIELD_TIME: Duration = Duration::from_millis(2);
const OVERSUBSCRIBED_YIELD_TIME: Duration = Duration::from_micros(300);
/// Nobody wakes a sleeper when a rank dies, so sleepers check this often.
const TICK: Duration = Duration::from_millis(100);
/// Asking the network for unfinished writes may send messages, so only waits this long do it.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// A program's fruitless polls between two yields.
const POLLS_PER_YIELD: u32 = 8;

/// What a probe should do besides checking its condition.
#[derive(Default)]
pub(super) struct PollContext {
    /// There is time to check for failures.
    pub check_failures: bool,
    wants_description: bool,
    description: Option<String>,
    awaits_transfer: bool,
}

impl PollContext {
    /// Says what the call waits for. `text` runs only once the wait is long, and for
    /// a few timeouts a second.
    #[inline]
    pub fn describe(&mut self, text: impl FnOnce() -> String) {
        if self.wants_description {
            self.description = Some(text());
        }
    }

    /// As `describe`, for a wait that ends once data has moved. However long that takes, the
    /// launcher does not take it for a deadlock.
    #[inline]
    pub fn describe_transfer(&mut self, text: impl FnOnce() -> String) {
        if self.wants_description {
            (self.description, self.awaits_transfer) = (Some(text()), true);
        }
    }
}

/// The probes that are left before the clock is read. Most waits end within their first budget.
pub(super) struct SpinBudget(u32);

impl SpinBudget {
    const NONE: Self = Self(0);
    const FULL: Self = Self(SPINS);

    #[inline(always)]
    pub fn new(context: &Context, timeout: Timeout) -> Self {
        if context.oversubscribed || timeout == Timeout::TEST { Self::NONE } else { Self::FULL }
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
    /// The event count is prepared, and the last probe before sleeping is under way.
    AboutToSleep(WaitKey),
    /// The time is up, and the last probe is under way.
    Expired,
}

struct Waiter<'a> {
    context: &'a Context,
    fabric: Option<&'a Fabric>,
    event: &'a EventCount,
    deadline: &'a Deadline,
    phase: Phase,
    /// How much of the call had passed when this wait began or last served the network.
    began: Option<Duration>,
    /// The same for the last probe that checked for failures.
    checked: Duration,
    report: WaitReport<'a>,
}

/// Probes until it gives a value or an error, or the time is up. Whoever makes the probe succeed
/// must wake `event`.
#[inline]
pub(super) fn until<T>(
    context: &Context,
    event: &EventCount,
    deadline: &Deadline,
    probe: impl FnMut(&mut PollContext) -> Result<Option<T>>,
) -> Result<T> {
    until_polling(context, context.transport.network(), event, deadline, probe)
}

/// As `until`, where `fabric` is `None` if the condition does not depend on the network.
#[inline]
pub(super) fn until_polling<T>(
    context: &Context,
    fabric: Option<&Fabric>,
    event: &EventCount,
    deadline: &Deadline,
    mut probe: impl FnMut(&mut PollContext) -> Result<Option<T>>,
) -> Result<T> {
    let phase = Phase::Awake;
    let mut waiter = Waiter {
        context,
        fabric,
        event,
        deadline,
        phase,
        began: None,
        checked: Duration::ZERO,
        report: WaitReport::new(&context.wait_table),
    };
    let mut poll = PollContext::default();
    let mut pause = if fabric.is_some() {
        SpinBudget::NONE
    } else {
        SpinBudget::new(context, deadline.timeout())
    };
    let has_idle_core = !context.oversubscribed
        && deadline.timeout() != Timeout::TEST
        && !std::ptr::eq(event, context.transport.event(WaitChannel::Passive));
    loop {
        if let Some(value) = probe(&mut poll)? {
            return Ok(value);
        }
        if context.transport.node_rma.poll(has_idle_core) {
            // Ranks of this node have work for this one, so stay awake to serve more of it.
            waiter.began = waiter.began.filter(|_| !has_idle_core);
            if let Some(value) = probe(&mut poll)? {
                return Ok(value);
            }
        }
        if !pause.spin() {
            pause = waiter.pause(&mut poll)?;
        }
    }
}

/// Called when a program's poll has found nothing. What it waits for may need this core.
#[inline]
pub(super) fn after_empty_poll(context: &Context) {
    thread_local!(static POLLS: Cell<u32> = const { Cell::new(0) });
    if context.oversubscribed {
        POLLS.set((POLLS.get() + 1) % POLLS_PER_YIELD);
        if POLLS.get() == 0 {
            std::thread::yield_now();
        }
    }
}

impl Waiter<'_> {
    /// Passes the time until the next probe, and gives the spins that follow it.
    #[inline(never)]
    fn pause(&mut self, poll: &mut PollContext) -> Result<SpinBudget> {
        let context = self.context;
        if context.closed.load(Relaxed) {
            return Err(error!(NotInitialized, "another thread ended the job during the call"));
        }
        if let PollContext { description: Some(text), awaits_transfer, .. } = std::mem::take(poll) {
            self.report_wait(text, awaits_transfer);
        }
        match self.phase {
            Phase::Expired => {
                after_empty_poll(context);
                return Err(ErrorKind::Timeout.into());
            }
            _ if self.deadline.expired() => {
                self.poll();
                (self.phase, poll.check_failures) = (Phase::Expired, true);
                poll.wants_description = context.wait_table.wants_timeout();
            }
            Phase::AboutToSleep(key) => {
                self.sleep(key);
                if INTERRUPT_CHECK.get().is_some_and(|is_interrupted| is_interrupted()) {
                    return Err(ErrorKind::Timeout.into());
                }
            }
            Phase::Awake => return Ok(self.stay_awake(poll)),
        }
        Ok(SpinBudget::NONE)
    }

    fn stay_awake(&mut self, poll: &mut PollContext) -> SpinBudget {
        let (context, elapsed) = (self.context, self.deadline.elapsed());
        let idle = elapsed - *self.began.get_or_insert(elapsed);
        let should_sleep =
            idle >= if context.oversubscribed { OVERSUBSCRIBED_YIELD_TIME } else { YIELD_TIME };
        if should_sleep || elapsed - self.checked >= TICK {
            (self.checked, poll.check_failures, poll.wants_description) =
                (elapsed, true, elapsed >= TICK);
        }
        if should_sleep {
            self.phase = Phase::AboutToSleep(self.event.prepare_wait());
        } else if self.poll() {
            self.report.note_activity();
            // The network had work, so stay awake to serve more of it. A thread in a passive receive
            // does not, since it usually shares its core with one that computes.
            if !context.oversubscribed
                && !std::ptr::eq(self.event, context.transport.event(WaitChannel::Passive))
            {
                self.began = Some(elapsed);
            }
        } else if context.oversubscribed || idle >= SPIN_TIME {
            std::thread::yield_now();
        } else if self.fabric.is_none() && !poll.check_failures {
            return SpinBudget::FULL;
        }
        SpinBudget::NONE
    }

    fn poll(&self) -> bool {
        self.context.transport.node_rma.advance() | self.fabric.is_some_and(Fabric::poll)
    }

    #[cold]
    fn report_wait(&mut self, mut text: String, awaits_transfer: bool) {
        let context = self.context;
        if let Some(remark) = context.wait_remark.get().and_then(|remark| remark()) {
            text = format!("{text}; {remark}");
        }
        if let Phase::Expired = self.phase {
            return context.wait_table.show_timeout(&text);
        }
        let waited = self.deadline.elapsed();
        let is_writing = |fabric: &Fabric| !fabric.reached(&mut fabric.mark_writes());
        let moves_data = awaits_transfer
            || context.transport.node_rma.is_busy()
            || waited >= LONG_WAIT && context.transport.network().is_some_and(is_writing);
        let is_open_ended = self.deadline.timeout() == Timeout::BLOCK && !moves_data;
        self.report.show(waited, is_open_ended, text);
    }

    fn sleep(&mut self, key: WaitKey) {
        if let Some(fabric) = self.context.transport.network() {
            fabric.hand_over();
        }
        self.event.sleep(key, self.deadline.remaining().map_or(TICK, |left| left.min(TICK)));
        if self.event.was_woken(key) {
            self.report.note_activity();
        }
        self.phase = Phase::Awake;
    }
}
