//! Which ranks have left or died.

use super::message::Departure;
use crate::Rank;
use crate::peer_state::PeerState;

/// Called once for each other rank that leaves or dies.
pub type Changed = Box<dyn Fn(Rank, PeerState) + Send>;

/// The departures that this rank knows of, in the order in which it learnt of them.
pub struct Departures {
    me: Rank,
    state: Vec<PeerState>,
    log: Vec<Departure>,
    /// `None` once this rank leaves.
    changed: Option<Changed>,
    /// How much of the log the watcher must have before this rank may go.
    to_hand_off: usize,
    /// The exit status, once a rank has aborted the job.
    pub aborted: Option<u8>,
}

impl Departures {
    pub fn new(me: Rank, size: usize, changed: Changed) -> Self {
        let state = vec![PeerState::Present; size];
        Self { me, state, log: Vec::new(), changed: Some(changed), to_hand_off: 0, aborted: None }
    }

    pub fn log(&self) -> &[Departure] {
        &self.log
    }

    pub fn state(&self, rank: Rank) -> PeerState {
        self.state[usize::from(rank)]
    }

    pub fn is_present(&self, rank: Rank) -> bool {
        self.state(rank) == PeerState::Present
    }

    /// Takes note of another rank's departure. The first report on a rank is final.
    pub fn record(&mut self, departure: Departure) {
        let rank = departure.rank;
        if rank != self.me && usize::from(rank) < self.state.len() && self.is_present(rank) {
            self.append(departure);
            self.changed.iter().for_each(|changed| changed(rank, self.state(rank)));
        }
    }

    pub fn record_death(&mut self, rank: Rank) {
        self.record(Departure { rank, left: false });
    }

    pub fn record_own_leaving(&mut self) {
        self.changed = None;
        self.append(Departure { rank: self.me, left: true });
        self.accept_handoff();
    }

    /// From now on, this rank must hand off all that it knows so far before it leaves.
    pub fn accept_handoff(&mut self) {
        self.to_hand_off = self.log.len();
    }

    pub fn to_hand_off(&self) -> usize {
        self.to_hand_off
    }

    fn append(&mut self, departure: Departure) {
        let state = if departure.left { PeerState::Left } else { PeerState::Dead };
        self.state[usize::from(departure.rank)] = state;
        self.log.push(departure);
    }
}
