//! Peers that go. The mesh's word travels apart from their last packets and can overtake them, so
//! it takes effect only once the network has been quiet for a moment.

use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::link::Breakage;
use super::packet::Kind;
use crate::peer_state::PeerState;
use crate::{Rank, log};

/// How long nothing must have come from the rank.
const GRACE: Duration = Duration::from_millis(20);
/// The passes that must have found nothing, since time alone also goes by while this rank is
/// stopped. Accepting a connection and reading from it takes the provider several.
const QUIET_PASSES: u32 = 8;
/// Other peers' traffic may leave no pass quiet; then this many count as one.
const BUSY_PASSES_PER_QUIET: u32 = 256;

/// A rank that the mesh has reported gone.
pub struct Departure {
    pub rank: Rank,
    peer_state: PeerState,
    not_before: Instant,
    /// Counted in busy passes.
    passes: u32,
}

impl Departure {
    fn new(rank: Rank, peer_state: PeerState, now: Instant) -> Self {
        Self { rank, peer_state, not_before: now + GRACE, passes: 0 }
    }
}

impl Engine {
    /// Takes the mesh's news, and says whether a rank's peer_state has changed.
    pub fn see_off(&mut self, now: Instant, busy: bool) -> bool {
        while let Ok((rank, peer_state)) = self.notices.try_recv() {
            if self.peer_state(rank) == PeerState::Present {
                self.departures.push(Departure::new(rank, peer_state, now));
                if let Some(peer) = &mut self.peers[usize::from(rank)] {
                    peer.link.give_up(Breakage::Other("it has gone".into()));
                }
            }
        }
        let before = self.departures.len();
        for index in (0..before).rev() {
            let departure = &mut self.departures[index];
            let weight = if busy { 1 } else { BUSY_PASSES_PER_QUIET };
            departure.passes = departure.passes.saturating_add(weight);
            if departure.passes >= QUIET_PASSES * BUSY_PASSES_PER_QUIET
                && now >= departure.not_before
            {
                let Departure { rank, peer_state, .. } = self.departures.swap_remove(index);
                self.settle(rank, peer_state);
            }
        }
        self.departures.len() < before
    }

    pub fn extend_grace(&mut self, rank: Rank) {
        if let Some(departure) = self.departures.iter_mut().find(|it| it.rank == rank) {
            *departure = Departure::new(rank, departure.peer_state, Instant::now());
        }
    }

    /// Makes a rank's absence final and visible. Only a pass may call it.
    pub fn settle(&mut self, rank: Rank, peer_state: PeerState) {
        if self.peer_state(rank) != PeerState::Present {
            return;
        }
        if let Some(peer) = &mut self.peers[usize::from(rank)] {
            peer.link.give_up(Breakage::Other("it has gone".into()));
            peer.abandon(&mut self.port, peer_state);
            self.port.regions.release_all(rank);
        }
        self.published.peer_state[usize::from(rank)].store(peer_state as u8, Release);
    }

    /// Gives up on a rank that may be alive, and tries to tell it, so that neither side hangs.
    pub fn sever(&mut self, rank: Rank, cause: &str) {
        let host = self.directory.host(rank);
        log::line(format_args!("rank {rank} on {host} now counts as dead: {cause}"));
        self.peer(rank).0.health.severed = true;
        self.settle(rank, PeerState::Dead);
        self.repeat_severance(rank);
    }

    pub fn repeat_severance(&mut self, rank: Rank) {
        if let Some(peer) = &mut self.peers[usize::from(rank)]
            && peer.health.may_send_severance()
        {
            peer.link.send_header(&mut self.port, Kind::Severed);
        }
    }
}
