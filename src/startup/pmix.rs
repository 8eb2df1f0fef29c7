//! Start-up under a PMIx launcher, such as Open MPI's `mpirun` or `srun --mpi=pmix`.

mod client;
mod library;

use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::environment;
use super::source::Source;
use crate::{Rank, Result, os};
use client::Client;

/// The launcher keeps keys from one init to the next, so each allgather has its own. Start-ups take
/// turns, so the counter orders nothing.
static ROUND: AtomicU64 = AtomicU64::new(0);

pub fn find() -> Result<Option<Box<dyn Source>>> {
    if environment::text("PMIX_NAMESPACE").or_else(|| environment::text("PMIX_RANK")).is_none() {
        return Ok(None);
    }
    // PMIx starts a thread, which inherits the blocked signals of ours.
    let connecting = os::thread::spawn("gaspi-pmix", Client::connect)?;
    let client = connecting.join().expect("a panic aborts")?;
    let (rank, size) = (client.rank().into(), client.job_size()?.into());
    let (rank, size) = environment::checked_place("PMIx", rank, size)?;
    Ok(Some(Box::new(Pmix { client, rank, size })))
}

/// Dropping it takes leave of the launcher, so after init the process may end in any way.
struct Pmix {
    client: Client,
    rank: Rank,
    size: Rank,
}

impl Source for Pmix {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    fn allgather(&mut self, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        let key = format!("gaspi.{}", ROUND.fetch_add(1, Relaxed));
        let key = CString::new(key).expect("no NUL in a number");
        self.client.publish(&key, card)?;
        self.client.fence()?;
        (0..self.size).map(|rank| self.client.bytes_of(rank.into(), &key)).collect()
    }
}
