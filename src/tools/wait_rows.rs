//! The table of what ranks wait for, as `gaspi_run` and `gaspi_info` print it.

use std::collections::HashMap;
use std::fmt::Write;

use super::messages::RankStatus;
use crate::Rank;

/// Ranges beyond these are left out of a message.
const RANGES_MAX: usize = 16;
/// A merged row lists up to this many hosts, processes or threads, and otherwise only the first.
const LISTED_MAX: usize = 3;

/// One waiting thread, or a rank that has none.
struct Row {
    rank: Rank,
    host: String,
    pid: Option<i32>,
    thread: Option<u32>,
    milliseconds: Option<u64>,
    state: String,
}

/// Ranks must be added in rising order.
#[derive(Default)]
pub struct WaitRows(Vec<Row>);

impl WaitRows {
    /// Adds a row for each waiting thread of the rank, or else one that says `otherwise`.
    pub fn add(&mut self, rank: Rank, host: &str, status: Option<&RankStatus>, otherwise: &str) {
        let stopped = if status.is_some_and(|status| status.stopped) { "stopped; " } else { "" };
        let mut add = |thread, milliseconds, state: &str| {
            let (pid, state) = (status.map(|status| status.pid), format!("{stopped}{state}"));
            self.0.push(Row { rank, host: host.into(), pid, thread, milliseconds, state });
        };
        match status.map_or(&[][..], |status| &status.waits) {
            [] => add(None, None, otherwise),
            waits => {
                waits.iter().for_each(|it| add(Some(it.thread), Some(it.milliseconds), &it.text))
            }
        }
    }

    /// The table with one line for all rows that have the same state.
    pub fn merged(&self) -> String {
        let (mut lines, mut line_of) = (Vec::<Vec<&Row>>::new(), HashMap::new());
        for row in &self.0 {
            let index = *line_of.entry(&row.state).or_insert_with(|| {
                lines.push(Vec::new());
                lines.len() - 1
            });
            lines[index].push(row);
        }
        table(lines)
    }

    /// The table with one line for each row.
    pub fn unmerged(&self) -> String {
        table(self.0.iter().map(|row| vec![row]).collect())
    }
}

fn table(lines: Vec<Vec<&Row>>) -> String {
    let cells = |rows: Vec<&Row>| {
        let mut ranks: Vec<_> = rows.iter().map(|row| row.rank).collect();
        ranks.dedup();
        let longest = rows.iter().filter_map(|row| row.milliseconds).max();
        [
            ranges(&ranks).collect::<Vec<_>>().join(","),
            list(rows.iter().map(|row| &row.host)),
            list(rows.iter().filter_map(|row| row.pid)),
            list(rows.iter().filter_map(|row| row.thread)),
            longest.map_or("-".into(), |time| format!("{:.1} s", time as f64 / 1000.0)),
            rows[0].state.clone(),
        ]
    };
    align(["RANK", "HOST", "PID", "THREAD", "WAITED", "STATE"], lines.into_iter().map(cells))
}

fn list<T: PartialEq + ToString>(values: impl Iterator<Item = T>) -> String {
    let mut distinct = Vec::new();
    for value in values {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
        if distinct.len() > LISTED_MAX {
            return format!("{},...", distinct[0].to_string());
        }
    }
    let listed = distinct.iter().map(T::to_string).collect::<Vec<_>>().join(",");
    if listed.is_empty() { "-".into() } else { listed }
}

/// Lines up the columns under their titles.
pub fn align<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [titles.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..N - 1).map(width).collect();
    let mut table = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths) {
            let _ = write!(table, "{cell:width$}  ");
        }
        let _ = writeln!(table, "{}", row[N - 1]);
    }
    table
}

/// "0-2" and "7", from ranks in rising order. After `RANGES_MAX` of them, "..." stands for the rest.
pub fn ranges(ranks: &[Rank]) -> impl Iterator<Item = String> {
    let runs = ranks.chunk_by(|rank, next| rank + 1 == *next).take(RANGES_MAX + 1);
    runs.enumerate().map(|(index, run)| match run {
        _ if index == RANGES_MAX => "...".into(),
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    })
}

/// "rank 3" or "ranks 0-2, 7", from ranks in rising order.
pub fn name_ranks(ranks: impl IntoIterator<Item = Rank>) -> String {
    let ranks: Vec<Rank> = ranks.into_iter().collect();
    let listed = ranges(&ranks).collect::<Vec<_>>().join(", ");
    format!("rank{} {listed}", if ranks.len() == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::messages::Wait;

    #[test]
    fn rows_with_one_state_share_a_line() {
        let mut rows = WaitRows::default();
        for rank in 0..8 {
            let (pid, host) = (100 + i32::from(rank), if rank < 4 { "a" } else { "b" });
            let wait = Wait {
                thread: pid as u32,
                milliseconds: 1000 * u64::from(rank),
                text: "waits".into(),
            };
            let waits = if rank == 2 { vec![] } else { vec![wait] };
            let status = RankStatus { rank, pid, stopped: false, has_wait_table: true, waits };
            rows.add(rank, host, Some(&status), "computes");
        }
        let expected = "RANK     HOST  PID      THREAD   WAITED  STATE\n\
                        0-1,3-7  a,b   100,...  100,...  7.0 s   waits\n\
                        2        a     102      -        -       computes\n";
        assert_eq!(rows.merged(), expected);
        assert_eq!(rows.unmerged().lines().count(), 9);
    }
}
