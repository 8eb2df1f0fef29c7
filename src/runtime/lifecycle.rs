//! The one runtime of the process, from init to term.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use super::Runtime;
use super::join::{Joined, join};
use crate::control::Presence;
use crate::error::ensure;
use crate::startup::Start;
use crate::sync::epoch::{self, Root, Stay};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::fabric::Fabric;
use crate::transport::shm::node::Topic;
use crate::{Config, ErrorKind, Rank, Result, Timeout, os, settings};

pub(super) static CURRENT: Root<Runtime> = Root::empty();
/// The packed identity while the rank is up, else 0. Signal handlers read it.
static IDENTITY: AtomicU64 = AtomicU64::new(0);
/// An init that has timed out. Its lock makes init and term take turns.
static STARTING: Mutex<Option<Start<Joined>>> = Mutex::new(None);

/// How long term waits for other threads to leave their calls before it leaves the freeing for later.
const STRAGGLERS: Duration = Duration::from_millis(200);
/// How long a signal handler that has interrupted a call waits for the rank's ending.
const HANDLER_PATIENCE: Duration = Duration::from_secs(2);

/// A rank's place in its job and on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub rank: Rank,
    pub size: Rank,
    pub local_rank: Rank,
    pub local_size: Rank,
}

/// `None` unless the rank is up. It is safe in a signal handler.
#[inline]
pub fn identity() -> Option<Identity> {
    // Pairs with the store in `init`.
    let word = IDENTITY.load(Acquire);
    let [rank, size, local_rank, local_size] = [0, 16, 32, 48].map(|shift| (word >> shift) as Rank);
    (word != 0).then_some(Identity { rank, size, local_rank, local_size })
}

/// Joins the job. After a timeout, the next call carries on.
pub fn init(config: &Config, timeout: Timeout) -> Result<()> {
    let mut starting = lock(&STARTING);
    ensure!(CURRENT.is_empty(), AlreadyInitialized, "this process has already joined its job");
    let start = match &mut *starting {
        Some(start) => start,
        none => {
            config.validate()?;
            settings::check_all()?;
            os::streams::reserve_closed();
            epoch::prepare();
            epoch::collect();
            let config = config.clone();
            none.insert(Start::begin(config.sn_port, move |session| join(session, config))?)
        }
    };
    let outcome = start.finish(&Deadline::new(timeout));
    if !outcome.as_ref().is_err_and(|error| error.is_timeout()) {
        *starting = None;
    }
    let runtime = outcome?.into_runtime();
    watch_process();
    let Identity { rank, size, local_rank, local_size } = runtime.identity;
    CURRENT.replace(Some(runtime));
    let fields = [local_size, local_rank, size, rank];
    IDENTITY.store(fields.iter().fold(0, |word, field| word << 16 | u64::from(*field)), Release);
    Ok(())
}

/// Leaves the job without waiting for the other ranks. What this rank has posted still arrives.
pub fn term(_timeout: Timeout) -> Result<()> {
    // The child of a fork stops here, before a lock that another thread may have held.
    ensure!(!CURRENT.is_empty(), NotInitialized, "this process is in no job");
    ensure!(IDENTITY.swap(0, Relaxed) != 0, NotInitialized, "this process is leaving its job");
    if epoch::is_held_here() {
        return with(|runtime| {
            let is_hopeless = || CURRENT.is_empty() && runtime.has_interrupted_network();
            if !run_aside(leave, is_hopeless) {
                runtime.leave_abruptly();
            }
            Ok(())
        });
    }
    leave();
    let start = Instant::now();
    while !epoch::collect() && start.elapsed() < STRAGGLERS {
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

fn leave() {
    let _turn = lock(&STARTING);
    if let Some(runtime) = CURRENT.replace(None) {
        runtime.close(Presence::Left);
    }
}

/// For a signal handler that has interrupted a call, which may hold any lock that `work` needs:
/// another thread does it, and this one waits a bounded time. False if it has not finished.
fn run_aside(work: fn(), is_hopeless: impl Fn() -> bool) -> bool {
    let Ok(thread) = os::thread::spawn("gaspi-ending", work) else {
        work();
        return true;
    };
    let start = Instant::now();
    while !thread.is_finished() {
        if is_hopeless() || start.elapsed() > HANDLER_PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    thread.join().is_ok()
}

/// Lends the runtime, or gives `NotInitialized`.
#[inline]
pub fn with<T>(call: impl FnOnce(&Runtime) -> Result<T>) -> Result<T> {
    if CURRENT.is_empty() {
        return Err(ErrorKind::NotInitialized.into());
    }
    let stay = Stay::new();
    call(CURRENT.visit(&stay).ok_or(ErrorKind::NotInitialized)?)
}

/// One step of a program's own spin loop. With more ranks than cores it sometimes yields.
#[inline]
pub fn idle() {
    std::hint::spin_loop();
    let _ = with(|runtime| {
        runtime.polled_in_vain();
        Ok(())
    });
}

/// Arranges for a fork, and for an exit without term.
fn watch_process() {
    extern "C" fn in_child() {
        IDENTITY.store(0, Relaxed);
        CURRENT.forget();
    }
    fn send_last_words() {
        let _ = with(|runtime| {
            runtime.send_last_words();
            Ok(())
        });
    }
    extern "C" fn at_exit() {
        if !epoch::is_held_here() {
            send_last_words();
        } else if with(|runtime| Ok(runtime.has_interrupted_network())) == Ok(false) {
            run_aside(send_last_words, || false);
        }
    }
    static HOOKS: Once = Once::new();
    // SAFETY: the fork handler only stores to atomics, and the library is never unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
    });
}

impl Runtime {
    fn has_interrupted_network(&self) -> bool {
        self.fabric.get().is_some_and(Fabric::is_interrupted)
    }

    /// Tells the others that this rank has left, with no lock that a call could hold.
    fn leave_abruptly(&self) {
        self.node.own().life.end(Presence::Left);
        if let Some(fabric) = self.fabric.get() {
            fabric.leave_abruptly();
        }
    }

    /// Gets everything that this rank has posted, contributed or answered to the other ranks.
    fn send_last_words(&self) {
        self.finish_serving();
        if let Some(fabric) = self.fabric.get() {
            fabric.drain();
            self.tend_collectives();
            if self.bequeath_all() {
                fabric.drain();
            }
        }
    }

    /// Ends this rank's part. It takes no lock that a call holds while it sleeps.
    pub(super) fn close(&self, how: Presence) {
        // The bells' fences publish it.
        self.closed.store(true, Relaxed);
        for topic in
            [Topic::Progress, Topic::Passive, Topic::Tagged, Topic::Collective, Topic::Turn]
        {
            self.bell(topic).ring();
        }
        self.node.ring_group_bells();
        self.send_last_words();
        self.node.own().life.end(how);
        if let Some(fabric) = self.fabric.get() {
            fabric.close();
        }
        self.stop_service();
        self.delete_all_segments();
        lock(&self.launcher).take();
    }
}
