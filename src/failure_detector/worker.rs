//! The detector's thread.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::address_table::AddressTable;
use super::connection::Connection;
use super::departures::Departures;
use super::kill::{self, KillPort, Order, die, exit_aborted};
use super::peer::{Finding, Peer};
use super::ring::{self, Response, Search};
use super::socket::ListenSocket;
use super::stop::Stop;
use crate::error::error;
use crate::{Rank, Result, log, os};

/// How often the watched rank is asked whether it still answers, and shortcuts are renewed.
const PING_EVERY: Duration = Duration::from_millis(500);
/// How often to look at the clock while an answer is due.
pub const TICK: Duration = Duration::from_millis(50);
/// The longest that a leaving rank waits for its handoff to be acknowledged.
pub const LINGER: Duration = Duration::from_secs(2);
/// How many callers may have yet to say who they are, and for how long. A rank that is turned
/// away calls again.
const UNKNOWN_CALLERS: usize = 16;
const UNKNOWN_FOR: Duration = Duration::from_secs(5);
/// The most callers to accept before serving the others again.
const ACCEPT_AT_ONCE: usize = 256;

pub struct Worker {
    addresses: Arc<AddressTable>,
    known: Departures,
    // Closes before the connections, so that a rank that calls again finds the port closed.
    listener: ListenSocket,
    /// False while there is no descriptor for a waiting caller.
    accepting: bool,
    callers: Vec<Connection>,
    peers: BTreeMap<Rank, Peer>,
    kill_port: Option<KillPort>,
    stop_event: Arc<OwnedFd>,
}

impl Worker {
    pub fn new(
        addresses: Arc<AddressTable>,
        known: Departures,
        listener: ListenSocket,
        kill_port: Option<KillPort>,
        stop_event: Arc<OwnedFd>,
    ) -> Self {
        let (callers, peers) = (Vec::new(), BTreeMap::new());
        Self { addresses, known, listener, accepting: true, callers, peers, kill_port, stop_event }
    }

    /// `ready` gets the outcome of the first connections. The rank can be killed from then on.
    pub fn run(mut self, ready: Sender<Result<()>>) {
        // If this fails, the order waits until something else continues the rank.
        let _ = self.kill_port.as_ref().map(KillPort::continue_on_arrival);

        if let Stop::Leave = self.watch(ready) {
            self.hand_off();
            let called = self.peers.into_values().filter_map(Peer::into_connection);
            for connection in called.chain(self.callers) {
                connection.send_shutdown(self.addresses.me(), &self.known);
            }
        }
    }

    fn watch(&mut self, ready: Sender<Result<()>>) -> Stop {
        let mut ready = Some(ready);
        let mut shortcuts = Vec::new();
        let mut next_ping = Instant::now();
        loop {
            os::lag::maybe_pause("the failure detector");
            match Stop::take(&self.stop_event) {
                Some(Stop::Abort { status }) => self.abort(status),
                Some(stop) => return stop,
                None => {}
            }
            let now = self.serve();
            if let Some(ready) = &ready
                && let Err(error) = self.ensure_reachable(now)
            {
                let _ = ready.send(Err(error));
                return Stop::Abandon;
            }
            let mut watched = self.search(self.addresses.others(), now);
            while self.judge(&watched.ranks, now) {
                watched = self.search(self.addresses.others(), now);
            }
            let ping = now >= next_ping;
            if ping {
                next_ping = now + PING_EVERY;
                shortcuts = ring::shortcuts(self.present(self.addresses.others()));
            }
            shortcuts.retain(|rank| self.known.is_present(*rank));
            let mut wanted = [watched.ranks.as_slice(), &shortcuts].concat();
            wanted.sort_unstable();
            self.peers.retain(|rank, _| wanted.binary_search(rank).is_ok());
            self.call(&wanted, now);
            self.send_news(watched.found.filter(|_| ping), &[]);

            if let Some(ready) = ready.take_if(|_| !self.peers.values().any(Peer::is_silent)) {
                let _ = ready.send(Ok(()));
            }

            let unsettled = self.peers.values().any(|peer| peer.is_unsettled(now))
                || self.connections().any(|it| it.has_delayed_news(&self.known));
            self.sleep(if unsettled { TICK } else { next_ping - now });
        }
    }

    /// During init, a silent host means a wrong address or a firewall, and is no death.
    fn ensure_reachable(&self, now: Instant) -> Result<()> {
        let is_silent = |peer: &Peer| matches!(peer.finding(now), Some(Finding::HostSilent));
        let Some((&rank, _)) = self.peers.iter().find(|(_, peer)| is_silent(peer)) else {
            return Ok(());
        };
        let (host, address) = (self.addresses.node_name(rank), self.addresses.address(rank));
        Err(error!(Control, "cannot reach rank {rank} on host {host} at {address}"))
    }

    /// Returns once the nearest rank before this one that answers knows what this one must pass on.
    fn hand_off(&mut self) {
        self.known.record_own_leaving();
        let deadline = Instant::now() + LINGER;
        loop {
            let now = self.serve();
            // A watcher that is leaving too passes the handoff on, and no search finds it any more.
            let has_handoff = |peer: &Peer| {
                peer.connection().is_some_and(|connection| connection.has_handoff(&self.known))
            };
            let watchers = self.search(self.addresses.others().rev(), now);
            let passed_on = self.peers.iter().any(|(rank, peer)| {
                has_handoff(peer) && (watchers.complete || !self.known.is_present(*rank))
            });
            if passed_on || (watchers.complete && watchers.found.is_none()) || now >= deadline {
                return;
            }
            self.call(&watchers.ranks, now);
            self.send_news(None, &watchers.ranks);
            self.sleep(TICK);
        }
    }

    /// Reads all sockets. Gives a time before which everything that arrived has been handled.
    fn serve(&mut self) -> Instant {
        match self.kill_port.as_ref().and_then(KillPort::take_order) {
            Some(Order::Die) => die(),
            Some(Order::Abort { status }) => self.abort(status),
            None => {}
        }
        let now = Instant::now();
        let Self { addresses, known, .. } = self;
        self.callers.retain_mut(|connection| connection.serve(addresses, known).is_ok());
        self.peers.values_mut().for_each(|peer| peer.serve(addresses, known));
        self.callers.retain(|connection| {
            connection.peer().is_some() || now < connection.heard() + UNKNOWN_FOR
        });
        self.accept();
        if let Some(status) = self.known.aborted {
            self.abort(status);
        }
        now
    }

    /// Passes an abort on and exits. The datagrams reach ranks that are stopped.
    fn abort(&mut self, status: u8) -> ! {
        let called = self.peers.values_mut().filter_map(Peer::connection_mut);
        called.chain(&mut self.callers).for_each(|connection| connection.send_abort(status));
        for (token, address) in
            self.peers.keys().filter_map(|rank| self.addresses.kill_order(*rank))
        {
            kill::send(&token, Order::Abort { status }, address);
        }
        exit_aborted(status)
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPT_AT_ONCE {
            let mut connection = match self.listener.accept() {
                Ok(socket) => Connection::accepted(socket),
                Err(error) => return self.accepting = error == Errno::AGAIN,
            };
            if connection.serve(&self.addresses, &mut self.known).is_ok() {
                self.callers.push(connection);
            }
            let is_unknown = |connection: &Connection| connection.peer().is_none();
            if self.callers.iter().filter(|connection| is_unknown(connection)).count()
                > UNKNOWN_CALLERS
            {
                let oldest = self.callers.iter().position(is_unknown).expect("just counted");
                self.callers.remove(oldest);
            }
        }
    }

    fn present(&self, ranks: impl Iterator<Item = Rank>) -> impl Iterator<Item = Rank> {
        ranks.filter(|rank| self.known.is_present(*rank))
    }

    fn search(&self, order: impl Iterator<Item = Rank>, now: Instant) -> Search {
        let candidates = self.present(order).map(|rank| (rank, self.addresses.node(rank)));
        let not_called = Response::Called { reached: false };
        ring::search(candidates, |rank| {
            self.peers.get(&rank).map_or(not_called, |peer| peer.response(now))
        })
    }

    /// Declares those of the watched ranks dead that have proved so, and says if there were any.
    fn judge(&mut self, watched: &[Rank], now: Instant) -> bool {
        let known = self.known.log().len();
        for &rank in watched {
            match self.peers.get(&rank).and_then(|peer| peer.finding(now)) {
                Some(Finding::RankDead) => self.known.record_death(rank),
                Some(Finding::HostSilent) => self.give_up_host(rank),
                None => {}
            }
        }
        self.known.log().len() > known
    }

    fn give_up_host(&mut self, rank: Rank) {
        let node = self.addresses.node(rank);
        // This rank's own host is alive, even if it has lost its address.
        if node == self.addresses.node(self.addresses.me()) || !self.known.is_present(rank) {
            return;
        }
        log::line(format_args!(
            "host {} does not answer at {}, so its ranks count as dead (see GASPI_RS_LINK_TIMEOUT)",
            self.addresses.node_name(rank),
            self.addresses.address(rank),
        ));
        for other in self.addresses.others().filter(|other| self.addresses.node(*other) == node) {
            self.known.record_death(other);
        }
    }

    fn call(&mut self, ranks: &[Rank], now: Instant) {
        for &rank in ranks {
            let new = || Peer::new(rank, self.listener.patience(), now);
            self.peers.entry(rank).or_insert_with(new).dial(&self.addresses, now);
        }
    }

    fn send_news(&mut self, ping: Option<Rank>, watchers: &[Rank]) {
        for (rank, peer) in &mut self.peers {
            if let Some(connection) = peer.connection_mut() {
                connection.send_news(&self.known, ping == Some(*rank), watchers.contains(rank));
            }
        }
        self.callers
            .iter_mut()
            .for_each(|connection| connection.send_news(&self.known, false, false));
    }

    fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.peers.values().filter_map(Peer::connection).chain(&self.callers)
    }

    fn sleep(&self, longest: Duration) {
        let mut files: Vec<_> = self.connections().map(Connection::interest).collect();
        files.push(PollFd::new(&self.stop_event, PollFlags::IN));
        files.extend(self.kill_port.iter().map(|port| PollFd::new(port, PollFlags::IN)));
        files.extend(self.accepting.then(|| PollFd::new(&self.listener, PollFlags::IN)));
        if poll(&mut files, Some(&longest.try_into().expect("a pause fits a timespec"))).is_err() {
            std::thread::sleep(TICK);
        }
    }
}
