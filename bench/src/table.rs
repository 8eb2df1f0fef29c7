//! The results as Markdown.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::measure::{Measurement, Series};
use crate::rows::{Reference, Row};
use crate::statistics::Spread;
use crate::units::{number, round_number, time};

/// The terminal also shows whether a row meets its targets. The manual holds only measurements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Terminal,
    Manual,
}

const BEGIN: &str = "<!-- begin: written by make bench -->";
const END: &str = "<!-- end: written by make bench -->";

fn with_spread(ratio: Spread) -> String {
    let dash = if ratio.low < 0.0 { " to " } else { "–" };
    format!("{} ({}{dash}{})", number(ratio.median), number(ratio.low), number(ratio.high))
}

pub fn header(output: Output) -> &'static str {
    match output {
        Output::Terminal => {
            "| Work | gaspi-rs | Best peer | Times as fast | Also | Target | Met |\n\
             |---|--:|---|--:|---|--:|---|"
        }
        Output::Manual => {
            "| Work | gaspi-rs | Best peer | Times as fast | Also |\n|---|--:|---|--:|---|"
        }
    }
}

/// The row's line of the table.
pub fn line(row: &Row, result: &Measurement, output: Output) -> String {
    let ours = &result.ours;
    let best = result.peers.first();
    let speed = best.map(|peer| Spread::ratio(&peer.times, &ours.times));
    let also =
        row.reference.zip(result.reference.as_ref()).map(|(it, to)| compare(it, ours, to, output));

    // One entry for each target that the row has: `None` if it was not measured.
    let mut verdicts = Vec::new();
    if let Some(target) = row.target {
        verdicts.push(speed.map(|speed| speed.median >= target));
    }
    if !matches!(row.reference, None | Some(Reference::Floor(None) | Reference::Kernel(.., None))) {
        verdicts.push(also.as_ref().map(|(_, is_met)| *is_met));
    }
    let met = if verdicts.contains(&Some(false)) {
        "**no**"
    } else if verdicts.is_empty() || verdicts.contains(&None) {
        ""
    } else {
        "yes"
    };

    let mut cells = vec![
        row.title.clone(),
        time(ours.median()),
        best.map(|peer| format!("{}, {}", time(peer.median()), peer.name)).unwrap_or_default(),
        speed.map(with_spread).unwrap_or_default(),
        also.map(|(text, _)| text).unwrap_or_default(),
    ];
    if output == Output::Terminal {
        cells.extend([row.target.map(round_number).unwrap_or_default(), met.into()]);
    }
    format!("| {} |", cells.join(" | "))
}

/// The text for the "Also" column, and whether the limit holds.
fn compare(reference: Reference, ours: &Series, other: &Series, output: Output) -> (String, bool) {
    let at_most = |limit: f64| match output {
        Output::Terminal => format!("; at most {}", round_number(limit)),
        Output::Manual => String::new(),
    };
    let (name, limit) = match reference {
        Reference::Floor(limit) => (other.name.as_str(), limit),
        Reference::Kernel(name, _, _, limit) => (name, limit),
        Reference::C(limit) => {
            let extra = Spread::by_round(&ours.times, &other.times, |a, b| (a - b) * 1e9);
            let (text, most) = (with_spread(extra), at_most(limit * 1e9));
            return (format!("{text} ns more than C{most}"), extra.median <= limit * 1e9);
        }
    };
    let ratio = Spread::ratio(&ours.times, &other.times);
    let most = limit.map(at_most).unwrap_or_default();
    let text = format!("{} × the {} with {name}{most}", with_spread(ratio), time(other.median()));
    (text, limit.is_none_or(|limit| ratio.median <= limit))
}

/// Every contender's time in every round.
pub fn details(result: &Measurement) -> String {
    let all = [&result.ours].into_iter().chain(&result.reference).chain(&result.peers);
    let line = |series: &Series| {
        let times: Vec<_> = series.times.iter().map(|it| format!("{:>8}", time(*it))).collect();
        format!("    {:<24} {}\n", series.name, times.join(" "))
    };
    all.map(line).collect()
}

pub fn hardware() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let processors = read("/proc/cpuinfo");
    let field = |name| {
        processors.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(": ")?.1))
    };
    let model = field("model name").unwrap_or(std::env::consts::ARCH);
    // A virtual machine's processor often has no more exact name than these numbers.
    let numbers = field("cpu family").zip(field("model\t"));
    let numbers = numbers.map(|(a, b)| format!(" (family {a}, model {b})")).unwrap_or_default();
    let is_virtual = field("flags").is_some_and(|flags| flags.contains("hypervisor"));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cache = read("/sys/devices/system/cpu/cpu0/cache/index3/size");
    let cache = cache.trim().strip_suffix('K').and_then(|it| it.parse::<usize>().ok());
    let cache = cache.map(|kib| format!(", {} MiB of L3 cache", kib >> 10)).unwrap_or_default();
    format!("{model}{numbers}, {cores} {}cores{cache}", if is_virtual { "virtual " } else { "" })
}

/// Replaces what stands between the page's marks.
pub fn publish(page: &Path, report: &str) -> Result<()> {
    let text = fs::read_to_string(page).with_context(|| format!("reading {}", page.display()))?;
    let parts =
        text.split_once(BEGIN).and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)));
    let (head, tail) =
        parts.with_context(|| format!("{} lacks {BEGIN} or {END}", page.display()))?;
    Ok(fs::write(page, format!("{head}{BEGIN}\n{report}\n{END}{tail}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::libraries::Family;

    fn verdict(ours: f64, floor: Option<f64>, peer: Option<f64>) -> String {
        let series = |time| Series { name: "it".into(), family: Family::Ours, times: vec![time] };
        let (reference, peers) = (floor.map(series), peer.map(series).into_iter().collect());
        let mut rows = crate::rows::sections().into_iter().flat_map(|it| it.rows);
        let row = rows.find(|row| row.id == "barrier").unwrap();
        let result = Measurement { ours: series(ours), reference, peers };
        let line = line(&row, &result, Output::Terminal);
        line.rsplit('|').nth(1).unwrap().trim().into()
    }

    #[test]
    fn a_row_is_met_only_if_every_target_was_measured_and_holds() {
        assert_eq!(verdict(1.0, Some(1.0), Some(2.0)), "yes");
        assert_eq!(verdict(1.0, Some(1.0), Some(1.9)), "**no**");
        assert_eq!(verdict(1.0, Some(0.5), Some(9.0)), "**no**");
        assert_eq!(verdict(1.0, None, Some(9.0)), "");
    }
}
