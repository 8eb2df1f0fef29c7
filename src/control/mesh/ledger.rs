//! Who has gone.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Changed;
use super::message::Departure;
use crate::Rank;
use crate::control::Presence;

const PRESENT: u8 = 0;
const LEFT: u8 = 1;
const DEAD: u8 = 2;

/// Every rank's presence, for any thread to read.
#[derive(Clone)]
pub struct View(Arc<[AtomicU8]>);

impl View {
    pub fn new(size: usize) -> Self {
        Self((0..size).map(|_| AtomicU8::new(PRESENT)).collect())
    }

    #[inline]
    pub fn get(&self, rank: Rank) -> Presence {
        // Pairs with the store in `Ledger::append`: who sees a departure sees the earlier ones.
        match self.0[usize::from(rank)].load(Acquire) {
            PRESENT => Presence::Present,
            LEFT => Presence::Left,
            _ => Presence::Dead,
        }
    }
}

/// The departures that this rank knows of, in the order in which it learnt of them.
pub struct Ledger {
    me: Rank,
    view: View,
    log: Vec<Departure>,
    /// `None` once this rank leaves.
    changed: Option<Changed>,
    /// How much of the log an heir must have before this rank may go.
    estate: usize,
}

impl Ledger {
    pub fn new(me: Rank, view: View, changed: Changed) -> Self {
        Self { me, view, log: Vec::new(), changed: Some(changed), estate: 0 }
    }

    pub fn log(&self) -> &[Departure] {
        &self.log
    }

    pub fn presence(&self, rank: Rank) -> Presence {
        self.view.get(rank)
    }

    pub fn is_present(&self, rank: Rank) -> bool {
        self.presence(rank) == Presence::Present
    }

    /// Takes note of another rank's departure. The first word on a rank is final.
    pub fn record(&mut self, departure: Departure) {
        let rank = departure.rank;
        if rank != self.me && usize::from(rank) < self.view.0.len() && self.is_present(rank) {
            self.append(departure);
            self.changed.iter().for_each(|changed| changed(rank, self.view.get(rank)));
        }
    }

    pub fn record_death(&mut self, rank: Rank) {
        self.record(Departure { rank, left: false });
    }

    pub fn record_own_leaving(&mut self) {
        self.changed = None;
        self.append(Departure { rank: self.me, left: true });
        self.inherit();
    }

    /// Makes this rank answerable for all that it knows now.
    pub fn inherit(&mut self) {
        self.estate = self.log.len();
    }

    pub fn estate(&self) -> usize {
        self.estate
    }

    fn append(&mut self, departure: Departure) {
        // Pairs with the load in `View::get`.
        let state = if departure.left { LEFT } else { DEAD };
        self.view.0[usize::from(departure.rank)].store(state, Release);
        self.log.push(departure);
    }
}
