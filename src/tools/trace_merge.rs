//! Joins the ranks' traces into one file, with an arrow from each notification to the call that
//! took it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::failed;
use crate::error::ensure;
use crate::observe::trace_file::{Microseconds, Role, field_of, path_of};
use crate::{Rank, Result};

/// A call that did something with a notification. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Call {
    role: Role,
    process: u32,
    track: u32,
    start: u64,
    end: u64,
}

/// The ranks that have a trace in `folder`, ascending.
pub fn ranks_in(folder: &Path) -> Result<Vec<Rank>> {
    let entries = fs::read_dir(folder).map_err(failed(format!("reading {}", folder.display())))?;
    let rank = |entry: io::Result<fs::DirEntry>| {
        let name = entry.ok()?.file_name();
        name.to_str()?.strip_prefix("rank-")?.strip_suffix(".json")?.parse().ok()
    };
    let mut ranks: Vec<Rank> = entries.filter_map(rank).collect();
    ranks.sort_unstable();
    Ok(ranks)
}

/// Gives the path of the new file.
pub fn merge(folder: &Path, ranks: &[Rank]) -> Result<PathBuf> {
    ensure!(!ranks.is_empty(), General, "{} holds no rank's trace", folder.display());
    let path = folder.join("job.json");
    let mut calls = BTreeMap::<String, Vec<Call>>::new();
    let writing = || failed::<io::Error>(format!("writing {}", path.display()));
    let mut out = Output::create(&path).map_err(writing())?;
    for rank in ranks {
        let source = path_of(folder, *rank);
        let reading = || failed::<io::Error>(format!("reading {}", source.display()));
        for line in BufReader::new(File::open(&source).map_err(reading())?).split(b'\n') {
            let line = line.map_err(reading())?;
            let Some(event) = event_in(&line) else { continue };
            out.add(event).map_err(writing())?;
            if let Some((notification, call)) = parse(event) {
                calls.entry(notification.into()).or_default().push(call);
            }
        }
    }
    for (id, (from, to)) in calls.into_values().flat_map(arrows).enumerate() {
        out.add_arrow(id + 1, from, to).map_err(writing())?;
    }
    out.finish().map_err(writing())?;
    Ok(path)
}

/// `None` for a line that is cut short, as a rank leaves it when it is killed during a write.
fn event_in(line: &[u8]) -> Option<&str> {
    let line = str::from_utf8(line).ok()?;
    let event = line.strip_prefix('[').unwrap_or(line).strip_suffix([',', ']'])?;
    (event.starts_with(r#"{"ph":"#) && event.ends_with("}}")).then_some(event)
}

/// The notification that an event names, if any.
fn parse(event: &str) -> Option<(&str, Call)> {
    let (fields, _) = event.split_once(r#""args":"#)?;
    let value = |name: &str| {
        let mut pairs = fields.split(',').filter_map(|field| field.split_once(':'));
        pairs.find(|(key, _)| key.trim_matches('"') == name).map(|(_, value)| value)
    };
    let mut roles = [Role::Sets, Role::Finds, Role::Resets].into_iter();
    let (role, notification) = roles.find_map(|role| Some((role, value(field_of(role))?)))?;
    // Times have exactly three decimals.
    let nanoseconds = |name| value(name)?.replace('.', "").parse::<u64>().ok();
    let (process, track) = (value("pid")?.parse().ok()?, value("tid")?.parse().ok()?);
    let start = nanoseconds("ts")?;
    let end = start.checked_add(nanoseconds("dur")?)?;
    Some((notification, Call { role, process, track, start, end }))
}

/// Pairs the posts of one notification with the calls that first saw them.
fn arrows(calls: Vec<Call>) -> Vec<(Call, Call)> {
    let (mut sets, mut takes): (Vec<_>, Vec<_>) =
        calls.iter().partition(|it| it.role == Role::Sets);
    sets.sort_by_key(|call: &Call| call.start);
    takes.sort_by_key(|call: &Call| call.end);
    // Each value is seen by any number of waits, and then by one reset.
    let values = takes.split_inclusive(|call| call.role == Role::Resets);
    let first_sights: Vec<_> = values.map(|calls| calls[0]).collect();
    if first_sights.len() == sets.len() {
        // Nothing was overwritten, so the order decides, even where the hosts' clocks disagree.
        return sets.into_iter().zip(first_sights).collect();
    }
    let mut takes = takes.into_iter().peekable();
    let next_take = |set: Call| {
        while takes.next_if(|take| take.end < set.start).is_some() {}
        Some((set, *takes.peek()?))
    };
    sets.into_iter().filter_map(next_take).collect()
}

struct Output {
    file: BufWriter<File>,
    separator: &'static str,
}

impl Output {
    fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::new(File::create(path)?);
        file.write_all(b"[")?;
        Ok(Self { file, separator: "" })
    }

    fn add(&mut self, event: &str) -> io::Result<()> {
        write!(self.file, "{}{event}", std::mem::replace(&mut self.separator, ",\n"))
    }

    /// Viewers attach each end to the slice that encloses its time.
    fn add_arrow(&mut self, id: usize, from: Call, to: Call) -> io::Result<()> {
        let ends = [
            (r#""s""#, from, from.end.min(from.start + 1)),
            (r#""f","bp":"e""#, to, to.start.max(to.end.saturating_sub(1))),
        ];
        ends.into_iter().try_for_each(|(phase, Call { process, track, .. }, time)| {
            let place = format!(r#""pid":{process},"tid":{track},"ts":{}"#, Microseconds(time));
            let name = r#""name":"notification","cat":"notification""#;
            self.add(&format!(r#"{{"ph":{phase},{name},"id":{id},{place}}}"#))
        })
    }

    fn finish(mut self) -> io::Result<()> {
        self.file.write_all(b"]\n")?;
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use Role::{Finds, Resets, Sets};

    use super::*;

    /// The times of the ends of each arrow.
    fn paired(calls: &[(Role, u64)]) -> Vec<(u64, u64)> {
        let call = |&(role, time)| Call { role, process: 1, track: 1, start: time, end: time };
        let arrows = arrows(calls.iter().map(call).collect());
        arrows.iter().map(|(from, to)| (from.start, to.end)).collect()
    }

    #[test]
    fn a_sender_whose_clock_is_ahead_keeps_its_arrows() {
        let calls = [(Sets, 15), (Finds, 10), (Resets, 11), (Sets, 25), (Resets, 20)];
        assert_eq!(paired(&calls), [(15, 10), (25, 20)]);
    }

    #[test]
    fn overwritten_notifications_lead_to_the_next_wait() {
        let calls = [(Sets, 1), (Sets, 2), (Finds, 3), (Sets, 4), (Finds, 5), (Sets, 6)];
        assert_eq!(paired(&calls), [(1, 3), (2, 3), (4, 5)]);
    }

    #[test]
    fn a_line_that_is_cut_short_is_left_out() {
        assert_eq!(event_in(br#"[{"ph":"M","args":{}},"#), Some(r#"{"ph":"M","args":{}}"#));
        assert_eq!(event_in(br#"{"ph":"X","pid":1,"#), None);
    }
}
