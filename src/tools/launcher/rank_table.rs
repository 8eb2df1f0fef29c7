//! The state of each rank, and the job's outcome that follows from them.

use crate::Rank;
use crate::tools::messages::Exit;

/// Ranges beyond these are left out of a message.
const RANGES_MAX: usize = 16;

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
}

/// Whether every rank succeeded, or failed in a way that the program dealt with.
pub fn succeeded(ranks: &[RankState]) -> bool {
    let exited_well = |entry: &RankState| entry.ending == Some(Exit::SUCCESS);
    exited_well(&ranks[0]) && ranks.iter().all(|entry| exited_well(entry) || entry.handled)
}

/// "rank 3" or "ranks 0-2, 7", from ranks in rising order.
pub fn name_ranks(ranks: impl IntoIterator<Item = Rank>) -> String {
    let ranks: Vec<Rank> = ranks.into_iter().collect();
    let mut ranges = ranks.chunk_by(|rank, next| rank + 1 == *next).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    let listed = ranges.by_ref().take(RANGES_MAX).collect::<Vec<_>>().join(", ");
    let more = if ranges.next().is_some() { " and more" } else { "" };
    format!("rank{} {listed}{more}", if ranks.len() == 1 { "" } else { "s" })
}
