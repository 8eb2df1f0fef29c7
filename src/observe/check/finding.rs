//! Printing what the checks find.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;

use crate::log;
use crate::observe::totals;
use crate::sync::lock;

/// A mistake in a loop would otherwise flood the output.
const LINES_PER_MISTAKE: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mistake {
    NotificationOverwritten,
    NotificationLeft,
    SourceChanged,
    DestinationReused,
    RefusalIgnored,
    MessageLeft,
}

/// For each mistake, the places at which it has been reported.
static REPORTED: Mutex<BTreeMap<Mistake, Vec<(u64, u64)>>> = Mutex::new(BTreeMap::new());

/// Prints one line, unless this mistake has had one for the same `place`, such as a segment and an
/// offset, or has had enough.
pub fn report(mistake: Mistake, place: (u64, u64), text: impl Display) {
    let mut reported = lock(&REPORTED);
    let places = reported.entry(mistake).or_default();
    if places.len() < LINES_PER_MISTAKE && !places.contains(&place) {
        places.push(place);
        let is_last = places.len() == LINES_PER_MISTAKE;
        let note = if is_last { " (no more of this kind are shown)" } else { "" };
        log::line(format_args!("check: {text}{note}"));
    }
}

/// The name of the function that the program has called on this thread.
pub fn current_call() -> &'static str {
    totals::own().current_call().map_or("a call", |call| call.name)
}
