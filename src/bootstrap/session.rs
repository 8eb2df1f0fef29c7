//! What the runtime sees of a start-up in progress.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use super::allgather::Allgather;
use super::exchange::{CreateFiles, Exchange};
use super::launcher::LauncherLink;
use super::placement::Placement;
use super::rank_table::RankTable;
use super::{mpi, reinit, slow_start};
use crate::Result;

/// One start-up in progress. Its calls block, and fail once a rank has gone that they need.
pub struct Session {
    exchange: Exchange,
    placement: Placement,

    files: Vec<OwnedFd>,
    launcher: LauncherLink,
    /// Rank 0's address, once the second allgather has succeeded.
    root: Option<IpAddr>,
    barrier: Option<Box<dyn FnOnce() -> Result<()>>>,
}

/// Runs `join` on every rank. A failure before [`Session::exchange`] fails all ranks, and a later
/// one looks like this rank's death.
pub(super) fn run<T>(
    allgather: Allgather,
    launcher: LauncherLink,
    create_files: CreateFiles,
    join: impl FnOnce(&mut Session) -> Result<T>,
) -> Result<T> {
    let serves_once = allgather.serves_once();
    let mut exchange = Exchange::new(allgather);
    let (placement, files) = exchange.introduce(create_files)?;
    let (root, barrier) = (None, None);
    let mut session = Session { exchange, placement, files, launcher, root, barrier };
    let joined = join(&mut session).map_err(|error| session.exchange.fail(error))?;
    if session.root.is_none() {
        session.exchange([])?;
    }
    if let Some(root) = session.root.filter(|_| serves_once) {
        reinit::remember(&session.placement, root);
        // `MPI_Init` talks to the same launcher, which must have seen every rank disconnect by then.
        let barrier = session.barrier.take().filter(|_| mpi::may_be_initialized_later());
        drop(session);
        slow_start::waiting("for the other ranks to disconnect from the launcher");
        barrier.map_or(Ok(()), |barrier| barrier())?;
        mpi::report_if_open_mpi_5_hangs();
    }
    Ok(joined)
}

impl Session {
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// What [`CreateFiles`] made for this node.
    pub fn take_files(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.files)
    }

    /// The connection to `gaspi_run`, which outlasts the start-up. It does nothing under other launchers.
    pub fn launcher(&self) -> LauncherLink {
        self.launcher.clone()
    }

    /// The second and last allgather: for each of `parts`, the table of all ranks' bytes. Other
    /// ranks may finish init and send to this one as soon as it has been called.
    pub fn exchange<const N: usize>(&mut self, parts: [&[u8]; N]) -> Result<[RankTable; N]> {
        let (root, table) = self.exchange.share_addresses(&self.placement, &parts)?;
        self.root = Some(root);
        Ok(std::array::from_fn(|part| RankTable::new(table.share(1 + part))))
    }

    /// Announces one more [`Self::exchange`], for the rare job whose ranks must first agree on a
    /// provider. All ranks must call it, and each then reads every record itself.
    pub fn expect_another_exchange(&mut self) {
        self.exchange.expect_another();
    }

    /// Gives a way to wait for all ranks without the launcher, for use after the last allgather.
    pub fn offer_barrier(&mut self, barrier: impl FnOnce() -> Result<()> + 'static) {
        self.barrier = Some(Box::new(barrier));
    }
}
