//! The transport between nodes, on libfabric.

use std::sync::Arc;

use super::region::Region;
use super::request::{Failure, Inbox, RemoteKey, Step};
use crate::control::Presence;
use crate::error::error;
use crate::startup::Session;
use crate::{Rank, Result};

/// The queues that [`Fabric::post`] takes: the program's, and one for the library's own reads.
pub const QUEUES: usize = crate::config::QUEUE_MAX + 1;

/// One post or confirmed letter.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {}

/// The requests that were outstanding at one moment.
#[derive(Debug)]
pub struct Mark {}

/// This rank's endpoint. Every call is thread-safe, harmless after `close`, and returns without
/// waiting for another rank unless it says otherwise.
pub struct Fabric {}

impl Fabric {
    /// Collective. Starts the progress thread and the liveness mesh. When it returns, peers may
    /// already be sending.
    pub fn open(_session: &mut Session, _inbox: Arc<dyn Inbox>) -> Result<Self> {
        Err(error!(Device, "no fabric"))
    }

    /// The provider and version in use, as one line.
    pub fn describe(&self) -> String {
        todo!()
    }

    /// Makes a region usable as either side of a request.
    pub fn expose(&self, _region: &Arc<Region>) -> Result<RemoteKey> {
        todo!()
    }

    /// Waits until this rank's requests have finished with the region and no peer's can touch it.
    /// Later writes to it are dropped and later reads fail, with no harm to other requests.
    pub fn withdraw(&self, _region: &Region) {
        todo!()
    }

    /// Always accepts. The steps go on with no further call.
    pub fn post(&self, _queue: usize, _peer: Rank, _steps: &[Step<'_>]) -> Ticket {
        todo!()
    }

    /// Sends the concatenation of `parts`, of any size, to the peer's [`Inbox::letter`]. A letter
    /// to a rank that has gone is dropped. The caller bounds how much it has under way.
    pub fn send(&self, _peer: Rank, _parts: &[&[u8]]) {
        todo!()
    }

    /// As `send`, with a ticket that completes once the peer has handled the letter or has left.
    pub fn send_confirmed(&self, _peer: Rank, _parts: &[&[u8]]) -> Ticket {
        todo!()
    }

    /// `None` while the request is under way; complete means what it does for `mark_queue`.
    pub fn outcome(&self, _ticket: Ticket) -> Option<Result<(), Failure>> {
        todo!()
    }

    /// What `wait` waits for: reads are in place, plain writes have arrived, and writes that a
    /// notification follows have left, or any of them has failed.
    pub fn mark_queue(&self, _queue: usize) -> Mark {
        todo!()
    }

    /// What a collective waits for: every write and notification so far has arrived or failed.
    /// Cheap when there is none.
    pub fn mark_writes(&self) -> Mark {
        todo!()
    }

    pub fn reached(&self, _mark: &mut Mark) -> bool {
        todo!()
    }

    /// Takes the record of the queue's failed requests, and gives the first.
    pub fn take_failure(&self, _queue: usize) -> Option<Failure> {
        todo!()
    }

    /// Forgets the queue's outstanding requests: no later mark waits for them or reports them.
    pub fn purge(&self, _queue: usize) {
        todo!()
    }

    /// Changes only after everything that arrived from that rank has been handled.
    pub fn presence(&self, _rank: Rank) -> Presence {
        todo!()
    }

    /// Drives progress from a waiting call, and says whether anything happened. The progress
    /// thread stays out of the way while callers keep polling, and takes over soon after they stop.
    pub fn poll(&self) -> bool {
        todo!()
    }

    /// The caller stops polling and goes to sleep: the progress thread takes over at once.
    pub fn hand_over(&self) {
        todo!()
    }

    /// Waits a bounded time until everything sent has reached the live peers. For a process that
    /// exits without `close`.
    pub fn drain(&self) {
        todo!()
    }

    /// Drains, tells the others that this rank has left, and frees everything, the inbox too.
    pub fn close(&self) {
        todo!()
    }
}

/// The libfabric version and usable providers on this host, or why there are none.
pub fn survey() -> Result<Vec<String>> {
    todo!()
}
