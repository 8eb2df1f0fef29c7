//! Profiles as lines of text. Nothing that is zero gets a row.

use std::collections::BTreeMap;

use super::profile::{FunctionTotals, Profile};
use crate::Rank;

/// A rank holds up the others once its lead in busy time is this share of the run.
const NOTICEABLE_SHARE: f64 = 0.1;
/// Unfinished calls beyond this many ranks are only counted.
const RANKS_NAMED_MAX: usize = 8;

/// The report of one rank that prints for itself.
pub fn of_rank(profile: &Profile) -> Vec<String> {
    let profiles = [(0, profile)];
    let mut lines = vec![time_shares(&profiles)];
    lines.extend(function_table(&profiles));
    lines.extend(sizes(&profiles).into_iter().chain(paths(&profiles)));
    let unfinished = profile.unfinished.iter();
    lines.extend(unfinished.map(|call| {
        format!("still waiting in {}, for {} ms", call.name, milliseconds(call.time as f64))
    }));
    lines
}

/// The report of a job, from the ranks that gave a profile. There is at least one.
pub fn of_job(profiles: &[(Rank, &Profile)]) -> Vec<String> {
    if let [(_, profile)] = profiles {
        return of_rank(profile);
    }
    let mut lines = vec![time_shares(profiles)];
    lines.extend(function_table(profiles));
    lines.extend(sizes(profiles).into_iter().chain(paths(profiles)));
    lines.push(slowest_rank(profiles));
    lines.extend(unfinished_calls(profiles));
    lines
}

fn mean(profiles: &[(Rank, &Profile)], value: impl Fn(&Profile) -> f64) -> f64 {
    profiles.iter().map(|(_, profile)| value(profile)).sum::<f64>() / profiles.len() as f64
}

fn time_shares(profiles: &[(Rank, &Profile)]) -> String {
    let inside = mean(profiles, |it| it.functions.iter().map(|row| row.time as f64).sum());
    format!(
        "{} ms since init, {} ms in calls, {} ms of that waiting{}",
        milliseconds(mean(profiles, |it| it.run_time as f64)),
        milliseconds(inside),
        milliseconds(mean(profiles, |it| it.waiting_time as f64)),
        if profiles.len() > 1 { " (means over the ranks)" } else { "" },
    )
}

/// One function over all ranks.
#[derive(Clone)]
struct Row {
    calls: f64,
    failures: f64,
    bytes: f64,
    /// In the order of the profiles.
    times: Vec<f64>,
}

fn function_table(profiles: &[(Rank, &Profile)]) -> Vec<String> {
    let empty = Row { calls: 0.0, failures: 0.0, bytes: 0.0, times: vec![0.0; profiles.len()] };
    let mut rows = BTreeMap::new();
    for (index, (_, profile)) in profiles.iter().enumerate() {
        for FunctionTotals { name, calls, failures, bytes, time } in &profile.functions {
            let row = rows.entry(name.as_str()).or_insert_with(|| empty.clone());
            row.calls += *calls as f64;
            row.failures += *failures as f64;
            row.bytes += *bytes as f64;
            row.times[index] += *time as f64;
        }
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    let total = |row: &Row| row.times.iter().sum::<f64>();
    rows.sort_by(|(_, one), (_, other)| total(other).total_cmp(&total(one)));

    let titles = match profiles.len() {
        1 => &["function", "calls", "failed", "bytes", "ms"][..],
        _ => &["function", "calls", "failed", "bytes", "least ms", "mean ms", "most ms", "at rank"],
    };
    let mut cells = vec![titles.iter().map(|title| title.to_string()).collect()];
    for (name, row) in &rows {
        let count = |count: f64| if count == 0.0 { "-".into() } else { count.to_string() };
        let bytes = if row.bytes == 0.0 { "-".into() } else { amount(row.bytes) };
        let mut line = vec![name.to_string(), count(row.calls), count(row.failures), bytes];
        let by_rank = || row.times.iter().zip(profiles).map(|(time, (rank, _))| (*time, *rank));
        let (most, rank) = by_rank().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        let least = by_rank().map(|(time, _)| time).fold(most, f64::min);
        line.extend([least, total(row) / profiles.len() as f64, most].map(milliseconds));
        line.push(rank.to_string());
        line.truncate(titles.len());
        cells.push(line);
    }
    if rows.is_empty() { Vec::new() } else { align(&cells) }
}

/// Sets the first column flush left and the others flush right.
fn align(cells: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| cells.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let padded = row.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("{cell:<0$}", width(0)),
            _ => format!("  {cell:>0$}", width(column)),
        });
        padded.collect()
    };
    cells.iter().map(line).collect()
}

fn sizes(profiles: &[(Rank, &Profile)]) -> Vec<String> {
    const BAR_MAX: f64 = 30.0;
    let mut counts = BTreeMap::<usize, f64>::new();
    for (class, count) in profiles.iter().flat_map(|(_, it)| it.sizes.iter().enumerate()) {
        if *count > 0 {
            *counts.entry(class).or_default() += *count as f64;
        }
    }
    let Some(most) = counts.values().copied().reduce(f64::max) else { return Vec::new() };
    let mut cells = vec![vec!["size up to".to_string(), "calls".to_string()]];
    let row =
        |(class, count): (&usize, &f64)| vec![amount(2f64.powi(*class as i32)), count.to_string()];
    cells.extend(counts.iter().map(row));
    let mut lines = align(&cells);
    for (line, count) in lines[1..].iter_mut().zip(counts.values()) {
        *line += &format!("  {}", "#".repeat((BAR_MAX * count / most).ceil() as usize));
    }
    lines
}

fn paths(profiles: &[(Rank, &Profile)]) -> Option<String> {
    let sum = |bytes: fn(&Profile) -> u64| profiles.iter().map(|(_, it)| bytes(it) as f64).sum();
    let paths: [(_, f64); 3] = [
        ("shared memory", sum(|it| it.shared_memory_bytes)),
        ("user memory", sum(|it| it.user_memory_bytes)),
        ("network", sum(|it| it.network_bytes)),
    ];
    let used = paths.iter().filter(|(_, bytes)| *bytes > 0.0);
    let used: Vec<_> = used.map(|(path, bytes)| format!("{path} {}", amount(*bytes))).collect();
    (!used.is_empty()).then(|| format!("bytes by path: {}", used.join(", ")))
}

/// Waiting spreads from a slow rank to its neighbours and on to theirs, so whom a rank waits for
/// directly is often not the cause. The cause is the rank that is busy while the others wait.
fn slowest_rank(profiles: &[(Rank, &Profile)]) -> String {
    let busy = |profile: &Profile| profile.active_time as f64 - profile.waiting_time as f64;
    let busiest = profiles.iter().max_by(|(_, one), (_, other)| busy(one).total_cmp(&busy(other)));
    let &(rank, profile) = busiest.expect("there are several profiles");
    let others: Vec<_> = profiles.iter().copied().filter(|(other, _)| *other != rank).collect();
    let (own_wait, their_wait) =
        (profile.waiting_time as f64, mean(&others, |it| it.waiting_time as f64));
    let lead = (busy(profile) - mean(&others, busy)).min(their_wait - own_wait);
    if lead <= NOTICEABLE_SHARE * profile.active_time as f64 {
        return "no one rank kept the others waiting".into();
    }
    format!(
        "the others waited most for rank {rank}: {} ms on average, while it waited {} ms",
        milliseconds(their_wait),
        milliseconds(own_wait)
    )
}

fn unfinished_calls(profiles: &[(Rank, &Profile)]) -> Vec<String> {
    let mut by_name = BTreeMap::<&str, Vec<String>>::new();
    for (rank, profile) in profiles {
        for call in &profile.unfinished {
            let text = format!("rank {rank} for {} ms", milliseconds(call.time as f64));
            by_name.entry(&call.name).or_default().push(text);
        }
    }
    let line = |(name, mut ranks): (&str, Vec<String>)| {
        if let Some(more @ 1..) = ranks.len().checked_sub(RANKS_NAMED_MAX) {
            ranks.splice(RANKS_NAMED_MAX.., [format!("{more} more")]);
        }
        format!("still waiting in {name}: {}", ranks.join(", "))
    };
    by_name.into_iter().map(line).collect()
}

fn milliseconds(nanoseconds: f64) -> String {
    format!("{:.3}", nanoseconds / 1e6)
}

/// A number of bytes, to one decimal of its unit.
fn amount(bytes: f64) -> String {
    const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    // The logarithm of a float would make static links need libm.
    let unit = ((bytes as u64).max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    format!("{} {}", (bytes / 1024f64.powi(unit as i32) * 10.0).round() / 10.0, UNITS[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(milliseconds: &[(u64, u64)]) -> String {
        let profile = |&(active, waiting): &(u64, u64)| Profile {
            active_time: active * 1_000_000,
            waiting_time: waiting * 1_000_000,
            ..Profile::default()
        };
        let profiles: Vec<_> = milliseconds.iter().map(profile).collect();
        slowest_rank(&(0..).zip(&profiles).collect::<Vec<_>>())
    }

    #[test]
    fn the_rank_that_is_busy_while_others_wait_is_named() {
        assert!(verdict(&[(100, 80), (100, 2), (100, 78)]).contains("for rank 1:"));
        // Rank 0 waits least, but only because it leaves early.
        assert!(verdict(&[(1, 0), (100, 90), (100, 5)]).contains("for rank 2:"));
    }

    #[test]
    fn nobody_is_named_if_all_wait_alike_or_nobody_waits() {
        assert!(verdict(&[(100, 50), (100, 47), (100, 52)]).starts_with("no one rank"));
        assert!(verdict(&[(10, 1), (100, 1)]).starts_with("no one rank"));
    }
}
