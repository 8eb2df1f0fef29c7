//! The mesh's thread.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{self, Errno};

use super::contact::{Contact, Finding};
use super::kill::{KillPort, die};
use super::ledger::Ledger;
use super::link::Link;
use super::ring::{self, Search, Standing};
use super::roster::Roster;
use super::socket::Listener;
use crate::{Rank, log};

/// How often the watched rank is asked whether it still answers, and shortcuts are renewed.
const PING_EVERY: Duration = Duration::from_millis(500);
/// How often to look at the clock while an answer is due.
const TICK: Duration = Duration::from_millis(50);
/// The longest that a leaving rank looks for an heir.
const LINGER: Duration = Duration::from_secs(2);
/// How many callers may have yet to say who they are, and for how long. A rank that is turned
/// away calls again.
const UNKNOWN_CALLERS: usize = 16;
const UNKNOWN_FOR: Duration = Duration::from_secs(5);
/// The most callers to accept before serving the others again.
const ACCEPT_AT_ONCE: usize = 256;

/// How the thread is to end. It travels as the count of an eventfd.
#[derive(Clone, Copy)]
pub enum Order {
    Leave = 1,
    Vanish = 2,
}

impl Order {
    pub fn give(self, orders: &OwnedFd) {
        io::write(orders, &(self as u64).to_ne_bytes()).expect("one order fits into an eventfd");
    }

    fn take(orders: &OwnedFd) -> Option<Self> {
        let mut count = [0; 8];
        io::read(orders, &mut count).ok()?;
        Some(if count == (Self::Leave as u64).to_ne_bytes() { Self::Leave } else { Self::Vanish })
    }
}

pub struct Worker {
    roster: Arc<Roster>,
    ledger: Ledger,
    // Closes before the connections, so that a rank that calls again finds the port closed.
    listener: Listener,
    /// False while there is no descriptor for a waiting caller.
    accepting: bool,
    callers: Vec<Link>,
    contacts: BTreeMap<Rank, Contact>,
    kill_port: Option<KillPort>,
    orders: Arc<OwnedFd>,
}

impl Worker {
    pub fn new(
        roster: Arc<Roster>,
        ledger: Ledger,
        listener: Listener,
        kill_port: Option<KillPort>,
        orders: Arc<OwnedFd>,
    ) -> Self {
        let (callers, contacts) = (Vec::new(), BTreeMap::new());
        Self { roster, ledger, listener, accepting: true, callers, contacts, kill_port, orders }
    }

    pub fn run(mut self, ready: &Barrier) {
        // If this fails, the order waits until something else continues the rank.
        let _ = self.kill_port.as_ref().map(KillPort::continue_on_arrival);
        ready.wait();
        if let Order::Leave = self.watch() {
            self.bequeath();
            let called = self.contacts.into_values().filter_map(Contact::into_link);
            for link in called.chain(self.callers) {
                link.say_farewell(self.roster.me(), &self.ledger);
            }
        }
    }

    fn watch(&mut self) -> Order {
        let mut shortcuts = Vec::new();
        let mut next_ping = Instant::now();
        loop {
            if let Some(order) = Order::take(&self.orders) {
                return order;
            }
            let now = self.serve();
            let mut watched = self.search(self.roster.others(), now);
            while self.judge(&watched.ranks, now) {
                watched = self.search(self.roster.others(), now);
            }
            let ping = now >= next_ping;
            if ping {
                next_ping = now + PING_EVERY;
                shortcuts = ring::shortcuts(self.present(self.roster.others()));
            }
            shortcuts.retain(|rank| self.ledger.is_present(*rank));
            let mut wanted = [watched.ranks.as_slice(), &shortcuts].concat();
            wanted.sort_unstable();
            self.contacts.retain(|rank, _| wanted.binary_search(rank).is_ok());
            self.call(&wanted, now);
            self.tell(watched.found.filter(|_| ping), &[]);

            let unsettled = self.contacts.values().any(|contact| contact.is_unsettled(now));
            self.sleep(if unsettled { TICK } else { next_ping - now });
        }
    }

    /// Returns once the nearest rank before this one that answers knows what this one must pass on.
    fn bequeath(&mut self) {
        self.ledger.record_own_leaving();
        let deadline = Instant::now() + LINGER;
        loop {
            let now = self.serve();
            // An heir that is leaving too passes the bequest on, and no search finds it any more.
            let has_inherited = |contact: &Contact| {
                contact.link().is_some_and(|link| link.has_inherited(&self.ledger))
            };
            let heirs = self.search(self.roster.others().rev(), now);
            let passed_on = self.contacts.iter().any(|(rank, contact)| {
                has_inherited(contact) && (heirs.complete || !self.ledger.is_present(*rank))
            });
            if passed_on || (heirs.complete && heirs.found.is_none()) || now >= deadline {
                return;
            }
            self.call(&heirs.ranks, now);
            self.tell(None, &heirs.ranks);
            self.sleep(TICK);
        }
    }

    /// Handles everything that arrived before the time that it gives.
    fn serve(&mut self) -> Instant {
        if self.kill_port.as_ref().is_some_and(KillPort::has_order) {
            die();
        }
        let now = Instant::now();
        let Self { roster, ledger, .. } = self;
        self.callers.retain_mut(|link| link.serve(roster, ledger).is_ok());
        self.contacts.values_mut().for_each(|contact| contact.serve(roster, ledger));
        self.callers.retain(|link| link.peer().is_some() || now < link.heard() + UNKNOWN_FOR);
        self.accept();
        now
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPT_AT_ONCE {
            let mut link = match self.listener.accept() {
                Ok(socket) => Link::accepted(socket),
                Err(error) => return self.accepting = error == Errno::AGAIN,
            };
            if link.serve(&self.roster, &mut self.ledger).is_ok() {
                self.callers.push(link);
            }
            let is_unknown = |link: &Link| link.peer().is_none();
            if self.callers.iter().filter(|link| is_unknown(link)).count() > UNKNOWN_CALLERS {
                let oldest = self.callers.iter().position(is_unknown).expect("just counted");
                self.callers.remove(oldest);
            }
        }
    }

    fn present(&self, ranks: impl Iterator<Item = Rank>) -> impl Iterator<Item = Rank> {
        ranks.filter(|rank| self.ledger.is_present(*rank))
    }

    fn search(&self, order: impl Iterator<Item = Rank>, now: Instant) -> Search {
        let candidates = self.present(order).map(|rank| (rank, self.roster.node(rank)));
        let not_called = Standing::Called { reached: false };
        ring::search(candidates, |rank| {
            self.contacts.get(&rank).map_or(not_called, |contact| contact.standing(now))
        })
    }

    /// Declares those of the watched ranks dead that have proved so, and says if there were any.
    fn judge(&mut self, watched: &[Rank], now: Instant) -> bool {
        let known = self.ledger.log().len();
        for &rank in watched {
            match self.contacts.get(&rank).and_then(|contact| contact.finding(now)) {
                Some(Finding::RankDead) => self.ledger.record_death(rank),
                Some(Finding::HostSilent) => self.give_up_host(rank),
                None => {}
            }
        }
        self.ledger.log().len() > known
    }

    fn give_up_host(&mut self, rank: Rank) {
        let node = self.roster.node(rank);
        // This host is there, whatever has become of its address.
        if node == self.roster.node(self.roster.me()) || !self.ledger.is_present(rank) {
            return;
        }
        log::line(format_args!(
            "host {} does not answer at {}, so its ranks count as dead (see GASPI_RS_LINK_TIMEOUT)",
            self.roster.node_name(rank),
            self.roster.address(rank),
        ));
        for other in self.roster.others().filter(|other| self.roster.node(*other) == node) {
            self.ledger.record_death(other);
        }
    }

    fn call(&mut self, ranks: &[Rank], now: Instant) {
        for &rank in ranks {
            let new = || Contact::new(rank, self.listener.patience(), now);
            self.contacts.entry(rank).or_insert_with(new).dial(&self.roster, now);
        }
    }

    fn tell(&mut self, ping: Option<Rank>, heirs: &[Rank]) {
        for (rank, contact) in &mut self.contacts {
            if let Some(link) = contact.link_mut() {
                link.tell(&self.ledger, ping == Some(*rank), heirs.contains(rank));
            }
        }
        self.callers.iter_mut().for_each(|link| link.tell(&self.ledger, false, false));
    }

    fn sleep(&self, longest: Duration) {
        let links = self.contacts.values().filter_map(Contact::link).chain(&self.callers);
        let mut files: Vec<_> = links.map(Link::interest).collect();
        files.push(PollFd::new(&self.orders, PollFlags::IN));
        files.extend(self.kill_port.iter().map(|port| PollFd::new(port, PollFlags::IN)));
        files.extend(self.accepting.then(|| PollFd::new(&self.listener, PollFlags::IN)));
        if poll(&mut files, Some(&longest.try_into().expect("under a second"))).is_err() {
            std::thread::sleep(TICK);
        }
    }
}
