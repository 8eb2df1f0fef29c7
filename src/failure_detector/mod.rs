//! Liveness between nodes, on a small TCP overlay.
//!
//! The ranks form a ring. Each watches the next one that is present, and has shortcuts to those
//! 4, 16, 64, ... places on. News of a departure floods all of these connections.
//!
//! Only a kernel's word makes a rank dead: its connection ends without a farewell, its port is
//! closed, or its host stops acknowledging packets. A rank that merely does not answer is *quiet*.
//! Its watcher then watches the ranks behind it too, so stopped ranks hide no death and hold up no
//! news.
//!
//! A closed port cannot tell leaving from dying. So a rank that leaves first *bequeaths* what it
//! knows to the nearest rank before it that answers, which is the one that would find the port
//! closed.
//!
//! Beside the overlay, each rank has a port for the order to [`kill`] it.

mod address_table;
mod connection;
mod departures;
mod kill;
mod message;
mod peer;
mod ring;
mod socket;
#[cfg(test)]
mod tests;
mod worker;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, getpid};

use self::address_table::{AddressTable, Ports};
use self::departures::Departures;
use self::kill::KillPort;
pub use self::kill::die;
#[cfg(any(test, fuzzing))]
pub use self::message::fuzz;
use self::socket::Listener;
use self::worker::{Stop, Worker};
use crate::bootstrap::Session;
use crate::peer_state::PeerState;
use crate::wire::Wire;
use crate::{Error, ErrorKind, Rank, Result, os, settings};

type Changed = Box<dyn Fn(Rank, PeerState) + Send>;

/// Tells every rank, whatever launched it, when any other rank has left or died.
pub struct FailureDetector {
    /// The process that has the thread. In a forked child the detector does nothing.
    process: Pid,
    /// `None` in a job of one rank.
    addresses: Option<Arc<AddressTable>>,
    running: Mutex<Option<Running>>,
}

struct Running {
    thread: JoinHandle<()>,
    stop_event: Arc<OwnedFd>,
}

impl FailureDetector {
    /// Collective. `changed` runs on the detector's thread, once for each other rank that goes before
    /// this one. It must not wait for long.
    pub fn open(session: &mut Session, changed: Changed) -> Result<Self> {
        let link_timeout = settings::LINK_TIMEOUT.get()?;
        let placement = session.placement().clone();
        if placement.node_of.len() == 1 {
            return Ok(Self { process: getpid(), addresses: None, running: Mutex::new(None) });
        }
        let listener = Listener::open(placement.own_address()?, patience(link_timeout))?;
        let address = listener.address();
        // Where a sandbox refuses it, a rank that runs can still be killed by a letter.
        let kill_port =
            KillPort::open(address.ip(), address_table::kill_token(&placement, placement.rank))
                .ok();
        let record = Ports { address, kill_port: kill_port.as_ref().map(KillPort::number) };
        let records = session.allgather(&record.to_bytes())?;
        Self::start(AddressTable::new(placement, &records)?, listener, kill_port, changed)
    }

    fn start(
        addresses: AddressTable,
        listener: Listener,
        kill_port: Option<KillPort>,
        changed: Changed,
    ) -> Result<Self> {
        let stop_event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Error::os(ErrorKind::Control, "starting to watch ranks", error))?;
        let (stop_event, addresses) = (Arc::new(stop_event), Arc::new(addresses));
        let known = Departures::new(addresses.me(), addresses.size(), changed);
        let worker = Worker::new(addresses.clone(), known, listener, kill_port, stop_event.clone());
        // The rank may be stopped as soon as this returns, and must be killable by then.
        let ready = Arc::new(Barrier::new(2));
        let for_thread = ready.clone();
        let thread = os::thread::spawn("gaspi-detector", move || worker.run(&for_thread))?;
        ready.wait();
        let running = Mutex::new(Some(Running { thread, stop_event }));
        Ok(Self { process: getpid(), addresses: Some(addresses), running })
    }

    /// Orders a rank to [`die`], even a stopped one. It takes no lock, and the order may get lost.
    pub fn kill(&self, rank: Rank) {
        if let Some((token, address)) = self.addresses.as_ref().and_then(|it| it.kill_order(rank)) {
            kill::send(&token, address);
        }
    }

    /// Tells the others that this rank leaves in good order, and frees the thread and sockets.
    /// Dropping the detector without this call looks like a death.
    pub fn leave(&self) {
        self.stop(Stop::Leave);
    }

    fn stop(&self, order: Stop) {
        if getpid() != self.process {
            return;
        }
        let mut running = self.running.lock().unwrap();
        let Some(Running { thread, stop_event }) = running.take() else { return };
        order.give(&stop_event);
        // `changed` may have dropped the detector's last owner.
        if thread.thread().id() != thread::current().id() {
            thread.join().expect("a panic aborts");
        }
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
