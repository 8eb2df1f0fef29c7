//! What every part of the runtime needs to know.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock};

use crate::bootstrap::LauncherLink;
use crate::diagnostics::wait_table::WaitTable;
use crate::error::ensure;
use crate::transport::Transport;
use crate::{Config, Rank, Result};

/// A rank's place in its job and on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub rank: Rank,
    pub size: Rank,
    pub local_rank: Rank,
    pub local_size: Rank,
}

pub struct Context {
    pub config: Config,
    pub identity: Identity,
    /// Whether the ranks of this host outnumber its cores.
    pub oversubscribed: bool,
    /// Set by `term`, for the calls that are still waiting.
    pub closed: AtomicBool,
    pub transport: Transport,
    /// Dropping it tells the launcher that this rank has left.
    pub launcher: Mutex<Option<LauncherLink>>,
    pub wait_table: WaitTable,
    pub wait_remark: OnceLock<WaitRemark>,
}

/// Gives what may explain any long wait of this rank, whichever call it is in.
pub type WaitRemark = Box<dyn Fn() -> Option<String> + Send + Sync>;

impl Context {
    #[inline]
    pub fn check_rank(&self, rank: Rank) -> Result<()> {
        let size = self.identity.size;
        ensure!(rank < size, Rank, "rank {rank} is not below {size}");
        Ok(())
    }

    #[inline]
    pub fn check_size(&self, size: u64) -> Result<()> {
        let limit = self.config.transfer_size_max;
        ensure!(size <= limit, TransferSize, "{size} bytes exceed transfer_size_max ({limit})");
        Ok(())
    }
}
