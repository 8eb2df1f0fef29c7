//! What start-up needs from a launcher.

use std::net::IpAddr;

use crate::{Rank, Result};

/// What all ranks gave to one allgather.
pub enum Records {
    /// By rank.
    Delivered(Vec<Vec<u8>>),
    /// The launcher keeps them, and each call fetches one rank's.
    AtLauncher(Box<dyn Fn(Rank) -> Result<Vec<u8>>>),
}

/// A way to reach the other ranks. Each init makes a new one, and drops it when it ends.
pub trait Backend: Send {
    fn rank(&self) -> Rank;
    fn size(&self) -> Rank;

    /// Where an allgather waits, for the message about a slow start.
    fn name(&self) -> &'static str;

    /// Gives this rank's record, of any length, and waits for all others. It runs on the start-up
    /// thread, and not again after an error. It must succeed if every rank has given its record,
    /// even one that has left since, and should name a rank that ended without giving it.
    fn allgather(&mut self, record: &[u8]) -> Result<Records>;

    /// The address by which the launcher knows this host, or by which an allgather reached others.
    fn address(&self) -> Option<IpAddr> {
        None
    }

    /// Whether the launcher may serve this process neither a second init, nor anything else while
    /// a rank has yet to drop this backend.
    fn serves_once(&self) -> bool {
        false
    }
}

/// A backend that only the thread inside `gaspi_proc_init` may use. No call blocks.
pub trait PolledBackend: Send {
    fn rank(&self) -> Rank;
    fn size(&self) -> Rank;
    fn begin_allgather(&mut self, record: &[u8]) -> Result<()>;

    /// Makes progress, and gives every rank's record once all are there. It is called between
    /// allgathers too.
    fn poll_allgather(&mut self) -> Result<Option<Vec<Vec<u8>>>>;
}

/// The backend of a process that no launcher started.
pub struct Alone;

impl Backend for Alone {
    fn rank(&self) -> Rank {
        0
    }

    fn size(&self) -> Rank {
        1
    }

    fn name(&self) -> &'static str {
        "this process"
    }

    fn allgather(&mut self, record: &[u8]) -> Result<Records> {
        Ok(Records::Delivered(vec![record.to_vec()]))
    }
}
