//! A function that programs call, in any language, and the observing of one call.

use std::sync::OnceLock;

use super::event::{Event, now};
use super::switches::{is_checking, is_counting, is_on, is_tracing};
use super::totals::{self, ThreadTotals};
use super::trace;
use crate::os::{lag, ticks};
use crate::{Error, ErrorKind, Result};

pub struct Function {
    name: &'static str,
    /// Its row in each thread's totals, from its first observed call on.
    row: OnceLock<u8>,
}

/// The [`Function`] of the entry point that it stands in: `function!("Queue::write")`.
macro_rules! function {
    ($name:expr) => {{
        static FUNCTION: $crate::observe::Function = $crate::observe::Function::new($name);
        &FUNCTION
    }};
}
pub(crate) use function;

/// A call that has begun.
struct Begun {
    totals: &'static ThreadTotals,
    row: u8,
    ticks: u64,
}

impl Function {
    pub const fn new(name: &'static str) -> Self {
        Self { name, row: OnceLock::new() }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Runs one call. `describe` runs only while something is switched on, and gets what `body`
    /// returned if it succeeded.
    #[inline(always)]
    pub fn observe<T>(
        &self,
        describe: impl FnOnce(Option<&T>) -> Event,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.observe_hot(describe, || None, body)
    }

    /// As [`Function::observe`], for a call that has found [`is_on`] true or its fast path of no
    /// use. Statistics and traces time that path, since it is what the program runs without them.
    #[inline(always)]
    pub fn observe_hot<T>(
        &self,
        describe: impl FnOnce(Option<&T>) -> Event,
        fast_path: impl FnOnce() -> Option<T>,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        lag::maybe_pause(("before", self.name));
        let begun = is_on().then(|| self.begin());
        let early = (begun.is_some() && !is_checking()).then(fast_path).flatten();
        let result = early.map_or_else(body, Ok);
        if let Some(begun) = begun {
            let failure = result.as_ref().err().map(Error::kind);
            self.end(begun, &describe(result.as_ref().ok()), failure);
        }
        lag::maybe_pause(("after", self.name));
        result
    }

    #[inline(never)]
    fn begin(&self) -> Begun {
        let (totals, row) = (totals::own(), *self.row.get_or_init(|| totals::new_row(self.name)));
        if is_tracing() {
            totals.set_trace_start(trace::own_track(), now());
        }
        let ticks = ticks::now();
        totals.enter(row, ticks);
        Begun { totals, row, ticks }
    }

    #[inline(never)]
    fn end(&self, begun: Begun, event: &Event, failure: Option<ErrorKind>) {
        let (Begun { totals, row, ticks: start }, end) = (begun, ticks::now());
        totals.leave();
        if is_counting() {
            totals.count(row, event, start..end, failure.is_none());
        }
        if is_tracing() {
            trace::record(self.name, totals.trace_start(), now(), *event, failure);
        }
    }
}
