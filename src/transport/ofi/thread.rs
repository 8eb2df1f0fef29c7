//! The progress thread, which serves peers while no caller polls.
//!
//! While callers poll, a thread that slept on the network would be woken by every message, only to
//! find it taken. So it sleeps on its timer alone, unless it has lately been finding messages that
//! the callers left lying. That is a program that computes, or spins on its memory, between calls.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::alarm::{CHECK_PERIOD, Callers};
use super::exit_pause;
use super::progress::{POLLS_PER_TIMER_RUN, Progress, SleepPlan};
use crate::sync::lock;
use crate::{Result, os};

/// The shortest timed sleep. Sleeps grow with the time since something happened.
const SLEEP_MIN: Duration = Duration::from_micros(50);
/// The longest where only polling finds out: without a wait descriptor, and after a refusal.
const UNSIGNALLED_SLEEP_MAX: Duration = Duration::from_millis(5);
const RETRY_SLEEP_MAX: Duration = Duration::from_millis(20);
const PEER_EXIT_SLEEP: Duration = Duration::from_millis(2);

/// The wake-ups in vain that one useful wake-up pays for, and the most that can be saved up.
const CREDIT_PER_MESSAGE: u32 = 4;
const CREDIT_MAX: u32 = 12;

/// While traffic comes with gaps shorter than this, the thread spins through them: a sleep would
/// cost both ranks more than the gap. A lone request never makes it spin.
const BUSY_POLL: Duration = Duration::from_micros(100);
/// A yield that takes longer has let another thread run. The thread then keeps from spinning for
/// many times as long, since a thread that computes holds the core for a whole time slice.
const IDLE_YIELD_MAX: Duration = Duration::from_micros(10);
const BAN_FACTOR: u32 = 100;
const BAN_MAX: Duration = Duration::from_secs(1);

/// The running thread.
pub struct ProgressThread {
    progress: Arc<Progress>,
    /// The alarm's descriptor orders it.
    stop: Arc<AtomicBool>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl ProgressThread {
    pub fn start(progress: &Arc<Progress>) -> Result<Self> {
        let (stop, now) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let busy_poll = BusyPoll { until: now, banned_until: now };
        let mut state = State {
            progress: progress.clone(),
            busy_poll,
            polls_seen: 0,
            credit: 0,
            last_activity: now,
        };
        let for_thread = stop.clone();
        let handle = os::thread::spawn("gaspi-fabric", move || {
            while !for_thread.load(Relaxed) {
                os::lag::maybe_pause("the progress thread");
                exit_pause::unless_paused(|sleeping| state.turn(sleeping));
            }
        })?;
        if progress.rma.is_some() {
            exit_pause::register();
        }
        Ok(Self { progress: progress.clone(), stop, handle: Mutex::new(Some(handle)) })
    }

    /// A caller stops polling and goes to sleep, so the thread takes over at once.
    pub fn hand_over(&self) {
        exit_pause::resume();
        self.progress.alarm.hand_over();
    }

    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
        self.progress.alarm.wake_now();
        let handle = lock(&self.handle).take();
        if let Some(handle) = handle {
            os::thread::join_unless_current(handle);
        }
    }
}

/// Spinning between requests, for as long as nobody else wants the core.
struct BusyPoll {
    until: Instant,
    banned_until: Instant,
}

impl BusyPoll {
    fn extend(&mut self) {
        let now = Instant::now();
        if now >= self.banned_until {
            self.until = now + BUSY_POLL;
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

struct State {
    progress: Arc<Progress>,
    busy_poll: BusyPoll,
    polls_seen: u32,
    /// While it lasts, the thread sleeps on the network even though callers poll.
    credit: u32,
    last_activity: Instant,
}

impl State {
    /// Polls, and sleeps if there is nothing more to do. It calls `sleeping` before it does.
    fn turn(&mut self, sleeping: &dyn Fn()) {
        let Callers { polls, are_waiting, left_work } =
            self.progress.alarm.look_at_callers(&mut self.polls_seen);
        let are_polling = polls > 0;
        let is_needed = polls < POLLS_PER_TIMER_RUN || left_work || self.credit > 0;
        let activity = if is_needed { self.progress.poll_thoroughly() } else { Default::default() };
        if activity.received && !are_waiting {
            self.credit = CREDIT_MAX.min(self.credit + CREDIT_PER_MESSAGE);
        } else if are_polling {
            self.credit = self.credit.saturating_sub(1);
        }
        let (alarm, now) = (&self.progress.alarm, Instant::now());
        if activity.happened || are_polling {
            self.last_activity = now;
        }
        if are_polling && self.credit == 0 {
            alarm.keep_checking(now);
            sleeping();
            alarm.sleep(&[]);
            return;
        }
        if now < self.busy_poll.until && !are_polling {
            if activity.happened {
                self.busy_poll.extend()
            } else {
                self.busy_poll.offer_core()
            }
            return self.stand_back();
        }
        let plan = if activity.happened { None } else { self.progress.prepare_sleep(now) };
        let Some(plan) = plan else { return self.stand_back() };
        if self.credit > 0 && (are_polling || now < self.last_activity + CHECK_PERIOD) {
            alarm.keep_checking(now);
        } else if !alarm.stop_checking(self.polls_seen) {
            return;
        }
        alarm.wake_by(self.deadline(&plan, now));
        sleeping();
        // Incoming RMA may complete nothing here, so only the descriptor shows that traffic.
        if alarm.sleep(&plan.descriptors) && !are_polling && now.elapsed() < BUSY_POLL {
            self.busy_poll.extend();
        }
    }

    /// When there is work that the network will not announce.
    fn deadline(&self, plan: &SleepPlan, now: Instant) -> Instant {
        let quiet = now.duration_since(self.last_activity);
        let after = |longest| now + (quiet / 4).clamp(SLEEP_MIN, longest);
        let deadlines = [
            plan.is_unsignalled.then(|| after(UNSIGNALLED_SLEEP_MAX)),
            plan.needs_retry.then(|| after(RETRY_SLEEP_MAX)),
            plan.has_pending_exits.then(|| now + PEER_EXIT_SLEEP),
        ];
        // A deadline has passed only while a caller is in the handler of an active message.
        deadlines.into_iter().flatten().fold(plan.deadline.max(now + SLEEP_MIN), Instant::min)
    }

    /// Lets the program's calls have the lock first, but not for ever.
    fn stand_back(&self) {
        let (messenger, start) = (&self.progress.messenger, Instant::now());
        while messenger.is_wanted() && start.elapsed() < BUSY_POLL {
            std::thread::yield_now();
        }
    }
}
