//! What all exports share: their two names, their return code and their error line.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::enums::gaspi_return_t::{self, GASPI_SUCCESS};
use super::last_error;
use crate::observe::{Event, Function};
use crate::runtime::{self, Runtime};
use crate::{Error, ErrorKind, Result, Timeout, log};

/// One function of the API.
pub struct Call {
    function: Function,
    /// One bit for each kind of error that has been printed. It orders nothing.
    reported: AtomicU32,
}

impl Call {
    pub const fn new(name: &'static str) -> Self {
        Self { function: Function::new(name), reported: AtomicU32::new(0) }
    }

    /// Runs a call that works in any phase.
    #[inline]
    pub fn run(&self, body: impl FnOnce() -> Result<()>) -> gaspi_return_t {
        match body() {
            Ok(()) => GASPI_SUCCESS,
            Err(error) => self.refuse(error),
        }
    }

    /// Runs a call that needs the job to be up.
    #[inline]
    pub fn with(&self, body: impl FnOnce(&Runtime) -> Result<()>) -> gaspi_return_t {
        self.run(|| runtime::with(body))
    }

    /// As [`Call::with`], for a call that creates something or moves data. Before init it says so
    /// on stderr, which getters must not do, since working programs call them early.
    #[inline]
    pub fn acting(&self, body: impl FnOnce(&Runtime) -> Result<()>) -> gaspi_return_t {
        self.run(|| runtime::with(body).map_err(explain_missing_init))
    }

    /// As [`Call::acting`], for a call that statistics and traces show. `describe` runs only when
    /// one of them is on, and gets what `body` returned if it succeeded.
    #[inline]
    pub fn observed<T>(
        &self,
        describe: impl FnOnce(Option<&T>) -> Event,
        body: impl FnOnce(&Runtime) -> Result<T>,
    ) -> gaspi_return_t {
        self.hot(describe, || None, body)
    }

    /// As [`Call::observed`], for an export with a fast path: see [`Function::observe_hot`].
    #[inline]
    pub fn hot<T>(
        &self,
        describe: impl FnOnce(Option<&T>) -> Event,
        fast_path: impl FnOnce() -> Option<T>,
        body: impl FnOnce(&Runtime) -> Result<T>,
    ) -> gaspi_return_t {
        self.run(|| self.observe(describe, fast_path, body))
    }

    /// As [`Call::observed`], for a call in which a server thread may wait while another thread
    /// calls term. It then fails only two seconds later, by when the process has usually exited.
    #[inline]
    pub fn serving<T>(
        &self,
        timeout: Timeout,
        describe: impl FnOnce(Option<&T>) -> Event,
        body: impl FnOnce(&Runtime) -> Result<T>,
    ) -> gaspi_return_t {
        self.serving_hot(timeout, describe, || None, body)
    }

    #[inline]
    pub fn serving_hot<T>(
        &self,
        timeout: Timeout,
        describe: impl FnOnce(Option<&T>) -> Event,
        fast_path: impl FnOnce() -> Option<T>,
        body: impl FnOnce(&Runtime) -> Result<T>,
    ) -> gaspi_return_t {
        let delay = |error| runtime::delay_error_after_term(error, timeout);
        self.run(|| self.observe(describe, fast_path, body).map_err(delay))
    }

    #[inline]
    fn observe<T>(
        &self,
        describe: impl FnOnce(Option<&T>) -> Event,
        fast_path: impl FnOnce() -> Option<T>,
        body: impl FnOnce(&Runtime) -> Result<T>,
    ) -> Result<()> {
        let result = self.function.observe_hot(describe, fast_path, || runtime::with(body));
        result.map(drop).map_err(explain_missing_init)
    }

    #[cold]
    fn refuse(&self, error: Error) -> gaspi_return_t {
        // Only a cause allocates. The NOINIT that a signal handler may get has none.
        match error.cause() {
            Some(_) => runtime::inside_call(|| self.report(error)),
            None => self.report(error),
        }
    }

    /// Keeps the error for `gaspi_rs_last_error`, and prints the first of each kind.
    fn report(&self, error: Error) -> gaspi_return_t {
        let code = gaspi_return_t::from(error.kind());
        last_error::record(self.function.name(), &error);
        if error.cause().is_some() {
            let bit = 1 << (code as i32 - gaspi_return_t::GASPI_ERROR as i32);
            if self.reported.fetch_or(bit, Relaxed) & bit == 0 {
                log::line(last_error::message(self.function.name(), &error));
            }
        }
        code
    }
}

/// Calls after term stay silent, since destructors of correct programs make them.
#[cold]
fn explain_missing_init(error: Error) -> Error {
    if error.kind() == ErrorKind::NotInitialized && !runtime::was_ever_initialized() {
        return Error::new(error.kind(), "called before gaspi_proc_init has succeeded");
    }
    error
}

/// The [`Call`] of the export that it stands in: `call!(gaspi_barrier)`.
macro_rules! call {
    ($name:ident) => {{
        static CALL: $crate::capi::call::Call = $crate::capi::call::Call::new(stringify!($name));
        &CALL
    }};
}

/// Keeps the general path of a hot call out of its export, whose registers it would otherwise use.
#[cold]
#[inline(never)]
pub fn out_of_line(general: impl FnOnce() -> gaspi_return_t) -> gaspi_return_t {
    general()
}

/// Makes each `gaspi_X` a weak alias of its `pgaspi_X`: one address, so neither name is slower,
/// and a tracer can replace the first and call the second. The assembler can only alias a symbol
/// of its own object file, so this has to stand in the module that defines the functions.
macro_rules! weak_aliases {
    ($($alias:ident = $function:ident,)+) => {$(
        ::std::arch::global_asm!(
            concat!(".weak ", stringify!($alias)),
            concat!(".set ", stringify!($alias), ", {}"),
            sym $function,
        );
    )+};
}

pub(super) use {call, weak_aliases};
