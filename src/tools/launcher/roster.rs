//! What has become of each rank, and what that makes of the job.

use crate::Rank;
use crate::tools::messages::Ending;

/// Ranges beyond these are left out of a message.
const RANGES_MAX: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    BeforeInit,
    Joined,
    Left,
    /// It went without `gaspi_proc_term`.
    Vanished,
}

#[derive(Clone, Default)]
pub struct Entry {
    pub host: usize,
    pub stage: Stage,
    pub ending: Option<Ending>,
    /// The program knows of its end, or asked for it.
    pub handled: bool,
}

/// Whether every rank succeeded, or failed in a way that the program dealt with.
pub fn succeeded(roster: &[Entry]) -> bool {
    let exited_well = |entry: &Entry| entry.ending == Some(Ending::SUCCESS);
    exited_well(&roster[0]) && roster.iter().all(|entry| exited_well(entry) || entry.handled)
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
