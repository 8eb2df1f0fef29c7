//! What a launcher must offer, and which launcher started this process.

use std::net::IpAddr;

use super::launcher::{self, LauncherLink};
use super::{environment, mpi, pmi, pmix, reinit, slurm, variables};
use crate::error::error;
use crate::{Rank, Result};

/// A way to reach the other ranks. Each init makes a new one, and drops it when it ends.
///
/// It needs no way to abort: a rank that fails says so in its next record.
pub trait Backend: Send {
    fn rank(&self) -> Rank;
    fn size(&self) -> Rank;

    /// Every rank's record, by rank. Records differ in length. It runs on the start-up thread, never in
    /// a job of one rank, and not again after an error. It must succeed if every rank has given its
    /// record, even one that has left since, and should name a rank that went without giving it.
    fn allgather(&mut self, record: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// What the allgather waits in, if that never says which ranks are late.
    fn waits_silently_in(&self) -> Option<&'static str> {
        None
    }

    /// The address by which this host reaches the others. Asked after the first allgather.
    fn address(&self) -> Option<IpAddr> {
        None
    }

    /// Whether the launcher may serve this process neither a second init, nor anything else while
    /// a rank has yet to drop this backend.
    fn serves_once(&self) -> bool {
        false
    }

    fn link(&self) -> LauncherLink {
        LauncherLink::default()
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

pub enum Found {
    Blocking(Box<dyn Backend>),
    Polled(Box<dyn PolledBackend>),
    /// No sign of any launcher.
    Alone,
}

/// Takes the first launcher that applies. No `find` waits for another rank; each gives `None` if
/// there is no sign of its launcher, and an error if there is one that it cannot use.
pub fn find(sn_port: u32) -> Result<Found> {
    let mpi_is_alone = match mpi::find()? {
        Some(world) if world.size() > 1 => return Ok(Found::Polled(world)),
        world => world.is_some(),
    };
    if let Some(backend) = launcher::find()? {
        return Ok(Found::Blocking(backend));
    }
    if let Some(backend) = variables::find(sn_port)? {
        return Ok(Found::Blocking(backend));
    }
    if let Some(backend) = reinit::find()? {
        return Ok(Found::Blocking(backend));
    }
    let stated = environment::stated_size();
    // An MPI of one rank has asked the launcher already, unless it is another MPI's launcher.
    if mpi_is_alone && stated.is_none_or(|(_, size)| size == 1) {
        return Ok(Found::Alone);
    }
    match (find_outside_launcher(stated)?, stated) {
        (Some(backend), _) => Ok(Found::Blocking(backend)),
        (None, Some((name, 2..))) => Err(error!(
            Environment,
            "{name} says that this is one of several ranks, but the launcher offers neither PMIx \
             (PMIX_NAMESPACE) nor PMI (PMI_FD or PMI_PORT); a wrapper may have removed these"
        )),
        (None, _) => Ok(Found::Alone),
    }
}

/// Inside Slurm, `mpirun` starts its daemons with `srun`, and the ranks inherit the variables of
/// both. The inner launcher is the one that counts.
fn find_outside_launcher(stated: Option<(&str, u64)>) -> Result<Option<Box<dyn Backend>>> {
    let under_open_mpi = stated.is_some_and(|(name, _)| name.starts_with("OMPI_"));
    let mut backend = if under_open_mpi { None } else { pmi::find()? };
    if backend.is_none() {
        backend = pmix::find()?;
    }
    if backend.is_none() && !under_open_mpi {
        let agrees =
            |step: &dyn Backend| stated.is_some_and(|(_, size)| size == step.size().into());
        backend = slurm::step::find()?.filter(|step| agrees(&**step));
    }
    Ok(backend)
}
