//! Detecting that a rank on another node has left or died, over a few TCP connections.
//!
//! The ranks form a ring. Each watches the next one that is present, and has shortcuts to those
//! 4, 16, 64, ... places on. News of departures spreads over all of these connections, in batches.
//!
//! A rank counts as dead only on evidence from a kernel: its connection closes without a shutdown
//! message, its port is closed, or its host stops acknowledging packets. A rank that merely does not
//! answer is *quiet*. Its watcher then also watches the ranks behind it, so a stopped rank hides no
//! death and delays no news.
//!
//! A closed port does not show whether its rank left or died. So a rank that leaves first *hands
//! off* what it knows to its watcher: the nearest rank before it that answers, which is the one that
//! would find the port closed.
//!
//! Each rank also has a UDP port on which it can be told to [`kill`] itself.

mod address_table;
mod connection;
mod departures;
mod kill;
mod message;
mod peer;
mod ring;
mod socket;
mod stop;
#[cfg(test)]
mod tests;
mod worker;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, getpid};

use self::address_table::{AddressTable, Ports};
use self::departures::{Changed, Departures};
use self::kill::KillPort;
pub use self::kill::{Order, die, exit_aborted, stay_if_aborting};
#[cfg(any(test, fuzzing))]
pub use self::message::fuzz;
use self::socket::ListenSocket;
use self::stop::Stop;
use self::worker::{LINGER, TICK, Worker};
use crate::bootstrap::{Placement, RankTable};

use crate::wire::Wire;
use crate::{Error, ErrorKind, Rank, Result, os, settings};

/// A rank's open ports, before the others know them.
pub struct Listener {
    placement: Placement,
    socket: ListenSocket,
    kill_port: Option<KillPort>,
}

impl Listener {
    pub fn open(placement: &Placement) -> Result<Self> {
        let socket =
            ListenSocket::open(placement.address, patience(settings::LINK_TIMEOUT.get()?))?;
        let token = address_table::kill_token(placement, placement.rank);
        // Where a sandbox refuses this, an active message can still kill a rank that runs.
        let kill_port = KillPort::open(socket.address().ip(), token).ok();
        Ok(Self { placement: placement.clone(), socket, kill_port })
    }

    /// This rank's entry in the table that [`FailureDetector::start`] takes.
    pub fn record(&self) -> Vec<u8> {
        let kill_port = self.kill_port.as_ref().map(KillPort::number);
        Ports { address: self.socket.address(), kill_port }.to_bytes()
    }
}

/// Tells every rank, whatever launched it, when any other rank has left or died.
pub struct FailureDetector {
    /// The process that has the thread. In a forked child the detector does nothing.
    process: Pid,
    addresses: Arc<AddressTable>,
    running: Mutex<Option<Running>>,
}

struct Running {
    thread: JoinHandle<()>,
    stop_event: Arc<OwnedFd>,
    is_told: bool,
}

impl Running {
    /// Only the first order counts.
    fn tell(&mut self, order: Stop) {
        if !std::mem::replace(&mut self.is_told, true) {
            order.signal(&self.stop_event);
        }
    }
}

impl FailureDetector {
    /// Returns once the hosts of this rank's first peers have answered, and fails if one does not.
    /// `changed` runs on the detector's thread, once for each other rank that goes before this one.
    /// It must not wait for long.
    pub fn start(listener: Listener, ports: RankTable, changed: Changed) -> Result<Self> {
        let Listener { placement, socket: listener, kill_port } = listener;
        let addresses = AddressTable::new(placement, ports);
        let stop_event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Error::os(ErrorKind::Control, "starting to watch ranks", error))?;
        let (stop_event, addresses) = (Arc::new(stop_event), Arc::new(addresses));
        let known = Departures::new(addresses.me(), addresses.size(), changed);
        let worker = Worker::new(addresses.clone(), known, listener, kill_port, stop_event.clone());
        let (ready, outcome) = mpsc::channel();
        let thread = os::thread::spawn("gaspi-detector", move || worker.run(ready))?;
        let running = Mutex::new(Some(Running { thread, stop_event, is_told: false }));
        let detector = Self { process: getpid(), addresses, running };
        outcome.recv().expect("the thread answers before it ends").map(|()| detector)
    }

    /// Orders a rank to [`die`], even a stopped one. It takes no lock, and the order may get lost.
    pub fn kill(&self, rank: Rank) {
        if let Some((token, address)) = self.addresses.kill_order(rank) {
            kill::send(&token, Order::Die, address);
        }
    }

    /// Tells the others that this rank leaves in good order, and frees the thread and sockets.
    /// Dropping the detector without this call looks like a death.
    pub fn leave(&self) {
        self.stop(Stop::Leave);
    }

    /// As `leave`, for a signal handler that may have interrupted the allocator. The thread may
    /// need that too, so the wait for it is bounded.
    pub fn leave_without_freeing(&self) {
        let has_left = || {
            let Ok(mut running) = self.running.try_lock() else { return false };
            running.as_mut().is_none_or(|running| {
                running.tell(Stop::Leave);
                running.thread.is_finished()
            })
        };
        let start = Instant::now();
        // The thread sends its shutdown messages only after it has lingered.
        while !has_left() && start.elapsed() < LINGER + 4 * TICK {
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// Ends every rank of the job with `status`. It returns only if this rank has left already.
    pub fn abort(&self, status: u8) {
        self.stop(Stop::Abort { status });
    }

    fn stop(&self, order: Stop) {
        if getpid() != self.process {
            return;
        }
        let mut guard = self.running.lock().unwrap();
        let Some(mut running) = guard.take() else { return };
        running.tell(order);
        // `changed` may have dropped the detector's last owner.
        os::thread::join_unless_current(running.thread);
    }
}

impl Drop for FailureDetector {
    fn drop(&mut self) {
        self.stop(Stop::Abandon);
        // A handle is left only in a forked child, where it names no thread.
        std::mem::forget(self.running.get_mut().map(Option::take));
    }
}

/// How long a host may be silent. The rest of `link_timeout` is for a rank that is cut off to try
/// all the other hosts, and for the kernel's keep-alives, which count whole seconds.
fn patience(link_timeout: Duration) -> Duration {
    let reserve = Duration::from_secs(2).min(link_timeout / 2);
    (link_timeout - reserve).clamp(Duration::from_secs(1), Duration::from_secs(7 * 24 * 3600))
}
