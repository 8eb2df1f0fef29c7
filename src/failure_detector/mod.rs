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

mod contact;
mod kill;
mod ledger;
mod link;
mod message;
mod ring;
mod roster;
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

use self::kill::KillPort;
pub use self::kill::die;
use self::ledger::Ledger;
#[cfg(any(test, fuzzing))]
pub use self::message::fuzz;
use self::roster::{Card, Roster};
use self::socket::Listener;
use self::worker::{Order, Worker};
use crate::bootstrap::Session;
use crate::peer_state::PeerState;
use crate::wire::Wire;
use crate::{Error, ErrorKind, Rank, Result, os, settings};

type Changed = Box<dyn Fn(Rank, PeerState) + Send>;

/// Tells every rank, whatever launched it, when any other rank has left or died.
pub struct FailureDetector {
    /// The process that has the thread. In a forked child the mesh does nothing.
    process: Pid,
    /// `None` in a job of one rank.
    roster: Option<Arc<Roster>>,
    running: Mutex<Option<Running>>,
}

struct Running {
    thread: JoinHandle<()>,
    orders: Arc<OwnedFd>,
}

impl FailureDetector {
    /// Collective. `changed` runs on the mesh's thread, once for each other rank that goes before
    /// this one. It must not wait for long.
    pub fn open(session: &mut Session, changed: Changed) -> Result<Self> {
        let link_timeout = settings::LINK_TIMEOUT.get()?;
        let placement = session.placement().clone();
        if placement.node_of.len() == 1 {
            return Ok(Self { process: getpid(), roster: None, running: Mutex::new(None) });
        }
        let listener = Listener::open(placement.own_address()?, patience(link_timeout))?;
        let address = listener.address();
        // Where a sandbox refuses it, a rank that runs can still be killed by a letter.
        let kill_port =
            KillPort::open(address.ip(), roster::warrant(&placement, placement.rank)).ok();
        let card = Card { address, kill_port: kill_port.as_ref().map(KillPort::number) };
        let cards = session.allgather(&card.to_bytes())?;
        Self::start(Roster::new(placement, &cards)?, listener, kill_port, changed)
    }

    fn start(
        roster: Roster,
        listener: Listener,
        kill_port: Option<KillPort>,
        changed: Changed,
    ) -> Result<Self> {
        let orders = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Error::os(ErrorKind::Control, "starting to watch ranks", error))?;
        let (orders, roster) = (Arc::new(orders), Arc::new(roster));
        let ledger = Ledger::new(roster.me(), roster.size(), changed);
        let worker = Worker::new(roster.clone(), ledger, listener, kill_port, orders.clone());
        // The rank may be stopped as soon as this returns, and must be killable by then.
        let ready = Arc::new(Barrier::new(2));
        let for_thread = ready.clone();
        let thread = os::thread::spawn("gaspi-mesh", move || worker.run(&for_thread))?;
        ready.wait();
        let running = Mutex::new(Some(Running { thread, orders }));
        Ok(Self { process: getpid(), roster: Some(roster), running })
    }

    /// Orders a rank to [`die`], even a stopped one. It takes no lock, and the order may get lost.
    pub fn kill(&self, rank: Rank) {
        if let Some((warrant, address)) = self.roster.as_ref().and_then(|it| it.kill_order(rank)) {
            kill::send(&warrant, address);
        }
    }

    /// Tells the others that this rank leaves in good order, and frees the thread and sockets.
    /// Dropping the mesh without this call looks like a death.
    pub fn leave(&self) {
        self.stop(Order::Leave);
    }

    fn stop(&self, order: Order) {
        if getpid() != self.process {
            return;
        }
        let mut running = self.running.lock().unwrap();
        let Some(Running { thread, orders }) = running.take() else { return };
        order.give(&orders);
        // `changed` may have dropped the mesh's last owner.
        if thread.thread().id() != thread::current().id() {
            thread.join().expect("a panic aborts");
        }
    }
}

impl Drop for FailureDetector {
    fn drop(&mut self) {
        self.stop(Order::Vanish);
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
