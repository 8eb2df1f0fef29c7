//! Peers that go. The failure detector's news travels apart from their last packets and can
//! overtake them, so it takes effect only once the network has been quiet for a moment.

use std::time::{Duration, Instant};

use crate::Rank;
use crate::peer_state::PeerState;

/// How long nothing must have come from the rank.
const GRACE: Duration = Duration::from_millis(20);
/// The polls that must have found nothing, since time alone also goes by while this rank is
/// stopped. Accepting a connection and reading from it takes the provider several.
const QUIET_POLLS: u32 = 8;
/// Other peers' traffic may leave no poll quiet; then this many count as one.
const BUSY_POLLS_PER_QUIET: u32 = 256;

struct Exit {
    rank: Rank,
    state: PeerState,
    not_before: Instant,
    /// Counted in busy polls.
    polls: u32,
}

/// The ranks that the failure detector has reported gone, and that still count as present.
#[derive(Default)]
pub struct PendingExits(Vec<Exit>);

impl PendingExits {
    pub fn add(&mut self, rank: Rank, state: PeerState) {
        self.0.push(Exit { rank, state, not_before: Instant::now() + GRACE, polls: 0 });
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.0.iter().any(|exit| exit.rank == rank)
    }

    /// Something has come from the rank, so its wait starts again.
    pub fn postpone(&mut self, rank: Rank) {
        if let Some(exit) = self.0.iter_mut().find(|exit| exit.rank == rank) {
            (exit.not_before, exit.polls) = (Instant::now() + GRACE, 0);
        }
    }

    /// Counts a poll, and gives the ranks whose wait is over.
    pub fn take_due(&mut self, now: Instant, was_busy: bool) -> Vec<(Rank, PeerState)> {
        let due = self.0.extract_if(.., |exit| {
            exit.polls = exit.polls.saturating_add(if was_busy { 1 } else { BUSY_POLLS_PER_QUIET });
            exit.polls >= QUIET_POLLS * BUSY_POLLS_PER_QUIET && now >= exit.not_before
        });
        due.map(|exit| (exit.rank, exit.state)).collect()
    }
}
