//! Both data paths together, as callers and the progress thread poll them.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::alarm::Alarm;
use super::am::{Activity, Messenger};
use super::descriptors::{self, Sockets};
use super::lock;
use super::rma::RmaPath;
use crate::log;

/// One in this many of the callers' polls also does what depends on the clock.
pub const POLLS_PER_TIMER_RUN: u32 = 32;
const HEALTH_PERIOD_MAX: Duration = Duration::from_secs(1);

/// What the progress thread sleeps on, and for how long it may.
pub struct SleepPlan {
    pub descriptors: Vec<RawFd>,
    /// An endpoint has no descriptor.
    pub is_unsignalled: bool,
    /// There is work that only another try can move.
    pub needs_retry: bool,
    pub has_pending_exits: bool,
    pub deadline: Instant,
}

/// What is done now and then, by one thread at a time.
struct Periodic {
    health_check_due: Instant,
    /// Deleted segments that requests were still using.
    deleted: Vec<u64>,
    checks_descriptors: bool,
}

pub struct Progress {
    pub messenger: Arc<Messenger>,
    /// `None` on sockets.
    pub rma: Option<RmaPath>,
    pub alarm: Arc<Alarm>,
    pub link_timeout: Duration,
    sockets: Arc<Sockets>,
    periodic: Mutex<Periodic>,
    /// Whether `periodic` has deleted segments. Only a hint, so it orders nothing.
    has_deleted: AtomicBool,
}

impl Progress {
    pub fn new(
        (messenger, rma): (Arc<Messenger>, Option<RmaPath>),
        alarm: Arc<Alarm>,
        sockets: Arc<Sockets>,
        link_timeout: Duration,
    ) -> Self {
        let (health_check_due, checks_descriptors) = (Instant::now(), rma.is_none());
        let periodic =
            Mutex::new(Periodic { health_check_due, deleted: Vec::new(), checks_descriptors });
        Self {
            messenger,
            rma,
            alarm,
            link_timeout,
            sockets,
            periodic,
            has_deleted: AtomicBool::new(false),
        }
    }

    /// One poll by a caller. Says whether anything happened.
    #[inline]
    pub fn poll(&self) -> bool {
        if lock::is_held_here() {
            return false;
        }
        let timers = self.alarm.count_poll().is_multiple_of(POLLS_PER_TIMER_RUN);
        let happened = self.poll_with(timers, || self.messenger.poll(timers)).happened;
        self.alarm.end_poll(happened);
        happened
    }

    /// One poll by the progress thread.
    pub fn poll_thoroughly(&self) -> Activity {
        self.poll_with(true, || {
            let worker = self.messenger.lock();
            worker.map_or(Activity::default(), |worker| self.messenger.poll_locked(worker, true))
        })
    }

    #[inline(always)]
    fn poll_with(&self, timers: bool, poll_packets: impl FnOnce() -> Activity) -> Activity {
        // Notifications come first, so that a rank's last ones are set before it counts as gone.
        let mut activity =
            self.rma.as_ref().map_or(Activity::default(), |rma| rma.poll_endpoints(timers));
        activity |= poll_packets();
        activity.happened |= self.rma.as_ref().is_some_and(RmaPath::advance_queues);
        if activity.happened {
            self.messenger.wake_waiters();
        }
        if self.sockets.is_scan_due() {
            self.sockets.scan();
        }
        if timers {
            self.run_periodic();
        }
        activity
    }

    #[inline(never)]
    fn run_periodic(&self) {
        let Ok(mut periodic) = self.periodic.try_lock() else { return };
        periodic.deleted.retain(|&generation| !self.release_segment(generation));
        self.has_deleted.store(!periodic.deleted.is_empty(), Relaxed);
        let (now, period) = (Instant::now(), HEALTH_PERIOD_MAX.min(self.link_timeout / 4));
        if now < periodic.health_check_due {
            return;
        }
        periodic.health_check_due = now + period;
        self.rma.iter().for_each(|rma| rma.check_health(period, self.link_timeout));
        if periodic.checks_descriptors
            && let Err(error) = descriptors::require_spare(1)
        {
            log::line(format_args!("no further rank can connect: {error}"));
            periodic.checks_descriptors = false;
        }
    }

    /// Lets go of a deleted segment, unless a request of this rank or of a peer may still use it.
    pub fn release_segment(&self, generation: u64) -> bool {
        // The RMA path goes first, since it may yet hand an accumulate to the other.
        self.rma.as_ref().is_none_or(|rma| rma.release_segment(generation))
            && self.messenger.lock().is_none_or(|mut worker| worker.release_segment(generation))
    }

    /// Leaves `release_segment` to later polls.
    pub fn release_segment_later(&self, generation: u64) {
        crate::sync::lock(&self.periodic).deleted.push(generation);
        self.has_deleted.store(true, Relaxed);
        self.alarm.request_progress();
    }

    /// Arms the descriptors. `None` if there is work already.
    pub fn prepare_sleep(&self, now: Instant) -> Option<SleepPlan> {
        let mut worker = self.messenger.lock()?;
        let (timers, descriptor) = (worker.timers(now), worker.descriptor());
        worker.endpoint().queue.may_sleep().then_some(())?;
        drop(worker);
        let (mut descriptors, mut is_unsignalled) =
            (Vec::from_iter(descriptor), descriptor.is_none());
        let watch = |descriptor: Option<RawFd>| {
            is_unsignalled |= descriptor.is_none();
            descriptors.extend(descriptor);
        };
        self.rma.as_ref().is_none_or(|rma| rma.prepare_sleep(watch)).then_some(())?;
        let needs_retry = timers.needs_retry
            || self.sockets.is_scan_due()
            || self.has_deleted.load(Relaxed)
            || self.rma.as_ref().is_some_and(RmaPath::needs_retry);
        let (has_pending_exits, deadline) = (timers.has_pending_exits, timers.deadline);
        Some(SleepPlan { descriptors, is_unsignalled, needs_retry, has_pending_exits, deadline })
    }
}
