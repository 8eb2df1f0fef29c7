//! Who has gone.

use super::Changed;
use super::message::Departure;
use crate::Rank;
use crate::peer_state::PeerState;

/// The departures that this rank knows of, in the order in which it learnt of them.
pub struct Ledger {
    me: Rank,
    presence: Vec<PeerState>,
    log: Vec<Departure>,
    /// `None` once this rank leaves.
    changed: Option<Changed>,
    /// How much of the log an heir must have before this rank may go.
    estate: usize,
}

impl Ledger {
    pub fn new(me: Rank, size: usize, changed: Changed) -> Self {
        let presence = vec![PeerState::Present; size];
        Self { me, presence, log: Vec::new(), changed: Some(changed), estate: 0 }
    }

    pub fn log(&self) -> &[Departure] {
        &self.log
    }

    pub fn presence(&self, rank: Rank) -> PeerState {
        self.presence[usize::from(rank)]
    }

    pub fn is_present(&self, rank: Rank) -> bool {
        self.presence(rank) == PeerState::Present
    }

    /// Takes note of another rank's departure. The first word on a rank is final.
    pub fn record(&mut self, departure: Departure) {
        let rank = departure.rank;
        if rank != self.me && usize::from(rank) < self.presence.len() && self.is_present(rank) {
            self.append(departure);
            self.changed.iter().for_each(|changed| changed(rank, self.presence(rank)));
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
        let presence = if departure.left { PeerState::Left } else { PeerState::Dead };
        self.presence[usize::from(departure.rank)] = presence;
        self.log.push(departure);
    }
}
