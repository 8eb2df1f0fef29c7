//! Timing one row: short runs of each contender in turn, round after round.

use std::time::Duration;

use anyhow::Result;

use crate::contender::Contender;
use crate::libraries::{Family, Library, Places};
use crate::rows::{Reference, Row, Setting, Work};
use crate::statistics::Spread;

/// After this many rounds, a peer that takes `HOPELESS` times as long as the best one is dropped.
const QUALIFYING_ROUNDS: usize = 3;
const HOPELESS: f64 = 2.0;
/// Peers take seconds to launch many ranks.
const LAUNCH_ROUNDS: usize = 3;
/// A peer that has spent this many seconds on a row's launches gets no further round.
const LAUNCH_ALLOWANCE: f64 = 8.0;
const LAUNCH_LIMIT: Duration = Duration::from_secs(60);

/// Seconds per operation, one for each round.
#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    pub family: Family,
    pub times: Vec<f64>,
}

impl Series {
    pub fn median(&self) -> f64 {
        Spread::of(self.times.iter().copied()).median
    }
}

#[derive(Clone, Debug)]
pub struct Measurement {
    pub ours: Series,
    pub reference: Option<Series>,
    /// The fastest comes first.
    pub peers: Vec<Series>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Ours,
    Reference,
    Peer,
}

/// A contender's part in a row.
struct Entry {
    contender: usize,
    role: Role,
    work: Work,
    /// The repetitions that fill a slice, once known.
    count: Option<u64>,
    times: Vec<f64>,
    is_running: bool,
}

/// Keeps the jobs of one setting alive from row to row.
pub struct Bench<'a> {
    places: &'a Places,
    libraries: &'a [Library],
    /// How long one run should take.
    slice: Duration,
    setting: Option<Setting>,
    contenders: Vec<Contender<'a>>,
    /// What was skipped or went wrong, for the report.
    pub notes: Vec<String>,
    pub has_failed: bool,
}

impl<'a> Bench<'a> {
    pub fn new(places: &'a Places, libraries: &'a [Library], slice: Duration) -> Self {
        let (contenders, notes) = (Vec::new(), Vec::new());
        Self { places, libraries, slice, setting: None, contenders, notes, has_failed: false }
    }

    /// `None` if gaspi-rs cannot run the row.
    pub fn measure(&mut self, row: &Row, rounds: usize) -> Option<Measurement> {
        let (setting, rounds, qualifying) = match row.work {
            Work::Kernel(setting, ..) => (setting, rounds, QUALIFYING_ROUNDS),
            Work::EmptyJob(_) => (Setting::Node, rounds.min(LAUNCH_ROUNDS), 1),
        };
        self.enter(setting);
        let mut entries = self.entries(row)?;

        for round in 0..rounds {
            if round == qualifying {
                drop_hopeless_peers(&mut entries);
            }
            // Every other round runs backwards, so that nobody always follows the same one.
            let mut order: Vec<_> = (0..entries.len()).collect();
            if round % 2 == 1 {
                order.reverse();
            }
            for index in order {
                let limit = launch_limit(&entries, index);
                self.take_turn(row, &mut entries[index], limit);
                if entries[0].times.is_empty() {
                    return None;
                }
            }
        }

        let series = |role| {
            let ran = entries.iter().filter(move |it| it.role == role && !it.times.is_empty());
            ran.map(|entry| {
                let contender = &self.contenders[entry.contender];
                let (name, family) = (contender.name.clone(), contender.family);
                Series { name, family, times: entry.times.clone() }
            })
        };
        let ours = series(Role::Ours).next()?;
        let mut peers: Vec<_> = series(Role::Peer).collect();
        let slowness = |peer: &Series| Spread::ratio(&peer.times, &ours.times).median;
        peers.sort_by(|a, b| slowness(a).total_cmp(&slowness(b)));
        Some(Measurement { reference: series(Role::Reference).next(), ours, peers })
    }

    fn enter(&mut self, setting: Setting) {
        if self.setting.replace(setting) != Some(setting) {
            self.end_jobs();
            let of = |library| Contender::all_of(library, setting, self.places);
            self.contenders = self.libraries.iter().flat_map(of).collect();
        }
    }

    fn end_jobs(&mut self) {
        self.contenders.iter_mut().for_each(Contender::hang_up);
        self.contenders.clear();
    }

    /// gaspi-rs comes first.
    fn entries(&self, row: &Row) -> Option<Vec<Entry>> {
        let with = |role, work, wanted: fn(Family) -> bool| {
            let all = self.contenders.iter().enumerate();
            all.filter(move |(_, it)| wanted(it.family) && !it.is_broken).map(
                move |(contender, _)| Entry {
                    contender,
                    role,
                    work,
                    count: None,
                    times: Vec::new(),
                    is_running: true,
                },
            )
        };
        let is_c: fn(Family) -> bool = |family| family == Family::Ours;
        let subject = match row.reference {
            Some(Reference::C(_)) => |family| family == Family::Julia,
            _ => is_c,
        };
        let mut entries = vec![with(Role::Ours, row.work, subject).next()?];
        match (row.reference, row.work) {
            (Some(Reference::Floor(_)), work) => {
                entries.extend(with(Role::Reference, work, Family::is_floor));
            }
            (Some(Reference::C(_)), work) => entries.extend(with(Role::Reference, work, is_c)),
            (Some(Reference::Kernel(_, kernel, size, _)), Work::Kernel(setting, ..)) => {
                entries.extend(with(Role::Reference, Work::Kernel(setting, kernel, size), is_c));
            }
            _ => {}
        }
        entries.extend(with(Role::Peer, row.work, Family::is_peer).filter(|_| row.has_peers));
        if let Work::EmptyJob(_) = row.work {
            // A library's variants start alike, so its first one stands for all.
            entries.dedup_by_key(|it| self.contenders[it.contender].library.id);
        }
        Some(entries)
    }

    fn take_turn(&mut self, row: &Row, entry: &mut Entry, launch_limit: Duration) {
        if !entry.is_running {
            return;
        }
        let contender = &mut self.contenders[entry.contender];
        let time = match entry.work {
            Work::Kernel(_, kernel, size) => {
                time_kernel(contender, kernel, size, &mut entry.count, self.slice)
            }
            Work::EmptyJob(ranks) => contender.time_empty_job(ranks, launch_limit),
        };
        match time {
            Ok(Some(time)) => {
                entry.times.push(time);
                if matches!((entry.role, entry.work), (Role::Peer, Work::EmptyJob(_))) {
                    entry.is_running = entry.times.iter().sum::<f64>() < LAUNCH_ALLOWANCE;
                }
            }
            Ok(None) => entry.is_running = false,
            Err(error) => {
                eprintln!("{} failed in {}: {error:#}", contender.name, row.id);
                self.notes.push(format!("{} failed in `{}`.", contender.name, row.id));
                self.has_failed |= matches!(contender.family, Family::Ours | Family::Julia);
                entry.is_running = false;
                entry.times.clear();
            }
        }
    }
}

impl Drop for Bench<'_> {
    fn drop(&mut self) {
        self.end_jobs();
    }
}

/// Seconds per operation. The first call finds the count that fills a slice.
fn time_kernel(
    contender: &mut Contender,
    kernel: &str,
    size: usize,
    count: &mut Option<u64>,
    slice: Duration,
) -> Result<Option<f64>> {
    // The first run of all pays for page faults and connections.
    if count.is_none() {
        contender.run(kernel, size, 1)?;
    }
    let mut trial = count.unwrap_or(1);
    loop {
        let Some(timing) = contender.run(kernel, size, trial)? else { return Ok(None) };
        let slices = timing.seconds / slice.as_secs_f64();
        // Recomputed after every run, since one interruption can make a trial look far too slow.
        let fitting = (trial as f64 / slices).clamp(1.0, trial as f64 * 100.0) as u64;
        if slices >= 0.3 || fitting <= trial {
            *count = Some(fitting);
            return Ok(Some(timing.seconds / timing.operations));
        }
        trial = fitting;
    }
}

fn best_peer_time(entries: &[Entry]) -> Option<f64> {
    let peers = entries.iter().filter(|it| it.role == Role::Peer && !it.times.is_empty());
    peers.map(|it| Spread::of(it.times.iter().copied()).median).min_by(f64::total_cmp)
}

fn drop_hopeless_peers(entries: &mut [Entry]) {
    let Some(best) = best_peer_time(entries) else { return };
    for peer in entries.iter_mut().filter(|it| it.role == Role::Peer) {
        peer.is_running &= peer.times.iter().any(|time| *time < HOPELESS * best);
    }
}

/// A peer's first launch is stopped once it is clear that another peer is faster.
fn launch_limit(entries: &[Entry], index: usize) -> Duration {
    let is_trial = entries[index].role == Role::Peer && entries[index].times.is_empty();
    let best = best_peer_time(entries).filter(|_| is_trial);
    best.map_or(LAUNCH_LIMIT, |best| Duration::from_secs_f64(1.2 * best))
}
