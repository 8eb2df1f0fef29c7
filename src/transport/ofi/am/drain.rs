//! Waiting, before this rank ends, until its packets have reached the live peers.

use super::connection::Closed;
use super::worker::Worker;
use crate::Rank;
use crate::transport::ofi::completion::Remaining;

/// Waits for what had been posted when it began, since peers may go on causing answers for ever.
pub struct Drain {
    posts: u64,
    /// No `Fin` will follow, so the peers also need this rank's acknowledgements.
    is_abrupt: bool,
    /// The peers that are not done, and the end of their packets once that is known.
    peers: Vec<(Rank, Option<u64>)>,
    /// A peer that this rank gave up on while it waited.
    pub disconnected: Option<Rank>,
}

impl Drain {
    pub fn new(worker: &mut Worker, is_abrupt: bool) -> Self {
        let mut ranks = worker.contacted().to_vec();
        ranks.retain(|&rank| !worker.peer(rank).is_disconnected());
        let peers = ranks.into_iter().map(|rank| (rank, None)).collect();
        Self { posts: worker.begin_wait(), is_abrupt, peers, disconnected: None }
    }

    pub fn advance(&mut self, worker: &mut Worker) -> Remaining {
        let mut remaining = Remaining::default();
        // The program may have acted on a message whose packet does not count as handled yet.
        let is_early = self.is_abrupt && worker.is_polling();
        self.peers.retain_mut(|(rank, end)| {
            let peer = worker.peer(*rank);
            if peer.is_disconnected() {
                self.disconnected = Some(*rank);
            }
            let sender = &mut peer.sender;
            if end.is_none() && !is_early && !sender.is_behind(self.posts) {
                *end = Some(sender.connection.end(self.is_abrupt));
            }
            let (has_undelivered, connection) = (sender.has_undelivered(), &mut sender.connection);
            // Without a `Fin` this looks like a death, after which the peer drops deferred records.
            let is_done = end.is_some_and(|end| {
                connection.await_acknowledgement(end)
                    && (!self.is_abrupt || connection.applied() >= end)
            });
            match connection.closed() {
                _ if is_done => return false,
                Some(Closed::PeerGone) => return false,
                Some(Closed::Failed(_)) if !has_undelivered => return false,
                _ => {}
            }
            remaining.progress += sender.progress();
            remaining.ranks.push((*rank, has_undelivered));
            worker.flush(*rank);
            true
        });
        remaining
    }
}
