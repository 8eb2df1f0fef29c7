//! The state of each rank, and the job's outcome that follows from them.

use crate::tools::messages::Exit;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    BeforeInit,
    Joined,
    Left,
    /// Its connection closed without `gaspi_proc_term`.
    Vanished,
}

#[derive(Clone, Default)]
pub struct RankState {
    pub host: usize,
    pub stage: Stage,
    pub ending: Option<Exit>,
    /// Another rank has killed it, or has learnt of its death through the API.
    pub handled: bool,
    /// It has asked for the state vector or pinged, so its program may recover from a failure.
    pub watches_failures: bool,
}

impl RankState {
    /// Whether it has ended badly, or gone without `gaspi_proc_term`.
    pub fn has_failed(&self) -> bool {
        self.stage == Stage::Vanished || self.ending.is_some_and(|ending| ending != Exit::SUCCESS)
    }
}

/// Whether every rank succeeded, or failed in a way that the program dealt with.
pub fn succeeded(ranks: &[RankState]) -> bool {
    let exited_well = |entry: &RankState| entry.ending == Some(Exit::SUCCESS);
    exited_well(&ranks[0]) && ranks.iter().all(|entry| exited_well(entry) || entry.handled)
}
