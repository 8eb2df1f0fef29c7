//! How callers and the progress thread tell each other who drives the network.
//!
//! Callers only count their polls. While the count keeps changing, the thread looks at it once per
//! [`CHECK_PERIOD`] and stays out of their way, so a caller that polls makes no system call.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::sync::Padded;
use crate::{Error, ErrorKind, Result};

/// The thread takes over between one and two of these after a caller's last poll.
pub const CHECK_PERIOD: Duration = Duration::from_micros(400);

/// What the callers have done since the thread last looked.
pub struct Callers {
    pub polls: u32,
    /// Their last poll found nothing, so they are probably still waiting.
    pub are_waiting: bool,
    /// They have left work for the thread.
    pub left_work: bool,
}

#[derive(Default)]
struct Polls {
    /// SeqCst, with `is_checking`: a caller sees that the thread has stopped checking, or the
    /// thread sees the caller's poll.
    count: AtomicU32,
    /// Only a hint.
    last_was_empty: AtomicBool,
}

/// Wakes the progress thread, at once or by a deadline.
pub struct Alarm {
    polls: Padded<Polls>,
    /// The thread will look at the callers again within [`CHECK_PERIOD`].
    is_checking: AtomicBool,
    /// The timer or the event descriptor orders these two.
    left_work: AtomicBool,
    handed_over: AtomicBool,
    /// When the timer fires, in nanoseconds after `origin`. SeqCst: whoever finds it still set has
    /// left its work where the thread's next pass finds it.
    deadline: AtomicU64,
    origin: Instant,
    /// Held to change the deadline.
    setting: Mutex<()>,
    timer: OwnedFd,
    event: OwnedFd,
}

impl Alarm {
    pub fn new() -> Result<Self> {
        let failed = |error| Error::os(ErrorKind::Device, "creating a timer", error);
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            polls: Padded::default(),
            is_checking: AtomicBool::new(false),
            left_work: AtomicBool::new(false),
            handed_over: AtomicBool::new(false),
            deadline: AtomicU64::new(u64::MAX),
            origin: Instant::now(),
            setting: Mutex::new(()),
            timer: timerfd_create(TimerfdClockId::Monotonic, flags).map_err(failed)?,
            event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(failed)?,
        })
    }

    /// A caller starts a poll. Gives the number of polls so far.
    #[inline(always)]
    pub fn count_poll(&self) -> u32 {
        self.polls.count.fetch_add(1, SeqCst)
    }

    /// A caller will soon poll. The thread then does not take a reply that it happens to find for a
    /// sign that the program leaves its messages lying.
    #[inline(always)]
    pub fn expect_poll(&self) {
        self.polls.last_was_empty.store(true, Relaxed);
    }

    /// A caller has finished a poll. The thread will see to whatever that has left undone.
    #[inline(always)]
    pub fn end_poll(&self, happened: bool) {
        self.polls.last_was_empty.store(!happened, Relaxed);
        if !self.is_checking.load(SeqCst) {
            self.is_checking.store(true, SeqCst);
            self.wake_by(Instant::now() + CHECK_PERIOD);
        }
    }

    /// Makes sure that somebody polls soon, even if the caller makes no further call.
    #[inline]
    pub fn request_progress(&self) {
        // SeqCst pairs with `stop_checking`.
        self.left_work.store(true, SeqCst);
        if !self.is_checking.load(SeqCst) {
            self.wake_by(Instant::now() + CHECK_PERIOD);
        }
    }

    /// The same within `delay`, which may cost a system call.
    pub fn request_progress_within(&self, delay: Duration) {
        self.left_work.store(true, Relaxed);
        self.wake_by(Instant::now() + delay);
    }

    /// A caller stops polling and goes to sleep.
    pub fn hand_over(&self) {
        if self.is_checking.load(SeqCst) {
            self.handed_over.store(true, Relaxed);
            self.wake_now();
        }
    }

    pub fn wake_now(&self) {
        self.left_work.store(true, Relaxed);
        // It fails only after 2^64 writes with no read.
        let _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
    }

    pub fn wake_by(&self, when: Instant) {
        let deadline = when.saturating_duration_since(self.origin).as_nanos() as u64;
        if deadline >= self.deadline.load(SeqCst) {
            return;
        }
        // A signal handler may have interrupted the holder, so it must not wait here.
        let Ok(_setting) = self.setting.try_lock() else { return self.wake_now() };
        if self.deadline.fetch_min(deadline, SeqCst) > deadline {
            // Zero would turn the timer off.
            let delay = when.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let it_value = delay.try_into().expect("at most a second");
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
                .expect("a valid timer");
        }
    }

    /// For the thread, which has seen `seen` polls so far.
    pub fn look_at_callers(&self, seen: &mut u32) -> Callers {
        let count = self.polls.count.load(SeqCst);
        let polls = count.wrapping_sub(std::mem::replace(seen, count));
        let polls = if self.handed_over.swap(false, Relaxed) { 0 } else { polls };
        let are_waiting = polls > 0 && self.polls.last_was_empty.load(Relaxed);
        Callers { polls, are_waiting, left_work: self.left_work.swap(false, Relaxed) }
    }

    /// For the thread: it will look again within [`CHECK_PERIOD`].
    pub fn keep_checking(&self, now: Instant) {
        self.is_checking.store(true, SeqCst);
        self.wake_by(now + CHECK_PERIOD);
    }

    /// For the thread, before a long sleep. False if a caller has done something meanwhile.
    pub fn stop_checking(&self, seen: u32) -> bool {
        self.is_checking.store(false, SeqCst);
        self.polls.count.load(SeqCst) == seen && !self.left_work.load(SeqCst)
    }

    /// For the thread: sleeps until the alarm or one of `network` is ready, and says whether it
    /// was the network.
    pub fn sleep(&self, network: &[RawFd]) -> bool {
        let own = [self.event.as_raw_fd(), self.timer.as_raw_fd()];
        let watch = |&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        let mut watched: arrayvec::ArrayVec<_, 32> = own.iter().chain(network).map(watch).collect();
        // SAFETY: the pointer and the count are those of the array.
        unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, -1) };
        if watched[0].revents != 0 {
            let _ = rustix::io::read(&self.event, &mut [0; 8]);
        }
        if watched[1].revents != 0 {
            // The thread sets the timer again before its next sleep, which also clears it.
            let _setting = crate::sync::lock(&self.setting);
            self.deadline.store(u64::MAX, SeqCst);
        }
        watched[2..].iter().any(|network| network.revents != 0)
    }
}
