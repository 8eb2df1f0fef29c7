//! How posts are named, and how their failures are remembered. Both data paths use this.
//!
//! Posts are numbered from 1, so "everything posted so far" is just a number.

use std::collections::VecDeque;

use crate::Rank;
use crate::peer_state::PeerState;
use crate::transport::request::{Failure, RmaOp};

/// The queues that take posts: the program's, and one for the library's own reads.
pub const QUEUES: usize = crate::config::QUEUE_MAX + 1;

/// How many unserved reads are remembered for their tickets, for each queue and peer.
const UNSERVED_MAX: usize = 1 << 14;

/// One post or confirmed active message.
#[derive(Clone, Copy, Debug)]
pub enum Ticket {
    Posted { rank: Rank, queue: u8, number: u64 },
    Settled(Result<(), Failure>),
}

/// What a rank that ends still has to deliver.
#[derive(Default)]
pub struct Remaining {
    /// Changes whenever a peer takes something.
    pub progress: u64,
    /// The peers to wait for, each with whether it may lack something that the program has asked
    /// for. Otherwise only a confirmation is outstanding.
    pub ranks: Vec<(Rank, bool)>,
}

/// The outcome of a post to a rank that has gone. Only reads fail if it left in good order.
pub fn post_to_absent(rank: Rank, ops: &[RmaOp<'_>], gone: PeerState) -> Result<(), Failure> {
    if gone == PeerState::Dead {
        return Err(Failure::Dead(rank));
    }
    ops.iter().try_for_each(|op| match op {
        _ if op.is_read() => Err(Failure::Unserved(rank)),
        RmaOp::NotifyLocal { local, id } => {
            local.notify(*id, 1);
            Ok(())
        }
        _ => Ok(()),
    })
}

/// What the next wait on a queue reports.
#[derive(Default)]
pub struct QueueStatus {
    /// Posts up to this number are forgotten.
    purged: u64,
    failure: Option<Failure>,
}

impl QueueStatus {
    pub fn fail(&mut self, number: u64, failure: Failure) {
        if number > self.purged {
            self.failure.get_or_insert(failure);
        }
    }

    pub fn has_failure(&self) -> bool {
        self.failure.is_some()
    }

    pub fn take_failure(&mut self) -> Option<Failure> {
        self.failure.take()
    }

    pub fn purged(&self) -> u64 {
        self.purged
    }

    /// Forgets the posts up to `latest`, and gives where the previous purge ended.
    pub fn purge(&mut self, latest: u64) -> u64 {
        self.failure = None;
        std::mem::replace(&mut self.purged, latest)
    }
}

/// Which posts of one queue to one peer have failed.
#[derive(Default)]
pub struct FailedPosts {
    unserved: VecDeque<u64>,
    dead_from: Option<u64>,
}

impl FailedPosts {
    /// A read of this post found no segment. Numbers come in ascending order.
    pub fn note_unserved(&mut self, number: u64, peer: Rank, queue: &mut QueueStatus) {
        queue.fail(number, Failure::Unserved(peer));
        if !self.is_latest_unserved(number) {
            if self.unserved.len() == UNSERVED_MAX {
                self.unserved.pop_front();
            }
            self.unserved.push_back(number);
        }
    }

    pub fn is_latest_unserved(&self, number: u64) -> bool {
        self.unserved.back() == Some(&number)
    }

    /// The peer died before the posts from `first` to `last` were complete.
    pub fn note_death(&mut self, (first, last): (u64, u64), peer: Rank, queue: &mut QueueStatus) {
        self.dead_from.get_or_insert(first);
        queue.fail(last, Failure::Dead(peer));
    }

    /// How a complete post ended.
    pub fn result(&self, number: u64, peer: Rank) -> Result<(), Failure> {
        if self.unserved.binary_search(&number).is_ok() {
            Err(Failure::Unserved(peer))
        } else if self.dead_from.is_some_and(|first| first <= number) {
            Err(Failure::Dead(peer))
        } else {
            Ok(())
        }
    }
}
