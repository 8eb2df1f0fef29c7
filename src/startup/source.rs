//! What a launcher must offer, and which launcher started this process.

use std::net::IpAddr;

use super::link::{self, LauncherLink};
use super::{mpi, pmi, pmix, variables};
use crate::{Rank, Result};

/// A way to reach the other ranks. Each init makes a new one, and drops it when it ends.
///
/// It needs no way to abort: a rank that fails says so in its next card.
pub trait Source: Send {
    fn rank(&self) -> Rank;
    fn size(&self) -> Rank;

    /// Every rank's card, by rank. Cards differ in length. It runs on the start-up thread, never in
    /// a job of one rank, and not again after an error. It must succeed if every rank has given its
    /// card, even one that has left since, and should name a rank that went without giving it.
    fn allgather(&mut self, card: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// The address by which this host reaches the others. Asked after the first allgather.
    fn address(&self) -> Option<IpAddr> {
        None
    }

    fn link(&self) -> LauncherLink {
        LauncherLink::default()
    }
}

/// A source that only the thread inside `gaspi_proc_init` may use. No call blocks.
pub trait PolledSource: Send {
    fn rank(&self) -> Rank;
    fn size(&self) -> Rank;
    fn begin_allgather(&mut self, card: &[u8]) -> Result<()>;

    /// Makes progress, and gives every rank's card once all are there.
    fn poll_allgather(&mut self) -> Result<Option<Vec<Vec<u8>>>>;
}

pub enum Found {
    Blocking(Box<dyn Source>),
    Polled(Box<dyn PolledSource>),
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
    if let Some(source) = link::find()? {
        return Ok(Found::Blocking(source));
    }
    if let Some(source) = variables::find(sn_port)? {
        return Ok(Found::Blocking(source));
    }
    // An initialised MPI has asked these launchers already, and owns the connection to them.
    if mpi_is_alone {
        return Ok(Found::Alone);
    }
    let source = match pmix::find()? {
        None => pmi::find()?,
        found => found,
    };
    Ok(source.map_or(Found::Alone, Found::Blocking))
}
