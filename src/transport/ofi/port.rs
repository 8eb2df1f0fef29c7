//! What all peers share: the endpoint, the buffers, the exposed regions and the queues' records.

use std::rc::Rc;

use super::QUEUES;
use super::libfabric::{Endpoint, Pool};
use super::regions::{Memory, Regions};
use crate::Rank;
use crate::transport::request::Failure;

/// The lane of letters, after those of the queues.
pub const LETTERS: usize = QUEUES;
/// The lane of answers to reads, and of leases.
pub const CONTROL: usize = QUEUES + 1;
pub const LANES: usize = QUEUES + 2;

/// What comes back with a completion.
pub struct Tag {
    pub rank: Rank,
    /// `None` for a packet.
    pub chunk: Option<Chunk>,
}

/// One RMA under way.
pub struct Chunk {
    pub queue: usize,
    /// Its place among the lane's transfers.
    pub transfer: u64,
    /// The generation of the peer's segment.
    pub lease: u64,
    pub is_write: bool,
    /// Stays registered and mapped while the provider may use it, even if the peer has gone.
    pub _memory: Rc<Memory>,
}

/// One queue across all peers.
#[derive(Default)]
pub struct Queue {
    /// The peers whose lane may have something outstanding.
    pub active: Vec<Rank>,
    /// Posts up to this number are forgotten.
    pub purged: u64,
    pub failure: Option<Failure>,
}

impl Queue {
    pub fn fail(&mut self, number: u64, failure: Failure) {
        if number > self.purged {
            self.failure.get_or_insert(failure);
        }
    }
}

/// The endpoint comes first, so that it is closed before the memory that it uses.
pub struct Port {
    pub endpoint: Endpoint<Tag>,
    pub pool: Pool,
    pub regions: Regions,
    pub queues: [Queue; LANES],
    /// The peers that have held records.
    pub holding: Vec<Rank>,
    pub rank: Rank,
    /// Changes whenever a caller waits or polls, which ends a burst of posts.
    pub epoch: u32,
    /// Packets that the provider has taken and not yet completed.
    pub sends_in_flight: usize,
    /// Every packet gets a completion, since the process may be about to end.
    pub ending: bool,
    /// The provider may have opened a socket.
    pub new_connection: bool,
}
