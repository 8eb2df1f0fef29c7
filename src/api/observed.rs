//! Calls into the runtime that statistics, traces and the checking mode see.

use crate::Result;
use crate::observe::{self, Event, Function};
use crate::runtime::{self, Runtime};

/// As [`runtime::with`]. For `describe`, see [`Function::observe`].
#[inline]
pub(super) fn observed<T>(
    function: &Function,
    describe: impl FnOnce(Option<&T>) -> Event,
    body: impl FnOnce(&Runtime) -> Result<T>,
) -> Result<T> {
    function.observe(describe, || runtime::with(body))
}

/// As [`observed`], but it tries a fast path first.
#[inline(always)]
pub(super) fn observed_hot<T>(
    function: &Function,
    describe: impl FnOnce(Option<&T>) -> Event,
    fast_path: impl Fn() -> Option<T>,
    body: impl FnOnce(&Runtime) -> Result<T>,
) -> Result<T> {
    if !observe::is_on()
        && let Some(value) = fast_path()
    {
        return Ok(value);
    }
    out_of_line(move || function.observe_hot(describe, fast_path, || runtime::with(body)))
}

#[inline(never)]
fn out_of_line<T>(general: impl FnOnce() -> T) -> T {
    general()
}
