//! What all exports share: their two names, their return code and their error line.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::enums::gaspi_return_t::{self, GASPI_SUCCESS};
use crate::observe::{self, Event};
use crate::runtime::{self, Runtime};
use crate::{Error, Result, log};

/// One function of the API.
pub struct Call {
    name: &'static str,
    /// One bit for each kind of error that has been printed. It orders nothing.
    reported: AtomicU32,
}

impl Call {
    pub const fn new(name: &'static str) -> Self {
        Self { name, reported: AtomicU32::new(0) }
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

    /// As [`Call::with`], for a call that statistics and traces show. `describe` runs only when
    /// one of them is on, and gets what `body` returned if it succeeded.
    #[inline]
    pub fn observed<T>(
        &self,
        describe: impl FnOnce(Option<&T>) -> Event,
        body: impl FnOnce(&Runtime) -> Result<T>,
    ) -> gaspi_return_t {
        let start = observe::is_on().then(observe::now);
        let result = runtime::with(body);
        if let Some(start) = start {
            let failure = result.as_ref().err().map(Error::kind);
            observe::record(self.name, start, describe(result.as_ref().ok()), failure);
        }
        self.run(|| result.map(drop))
    }

    #[cold]
    fn refuse(&self, error: Error) -> gaspi_return_t {
        let code = gaspi_return_t::from(error.kind());
        if let Some(cause) = error.cause() {
            let bit = 1 << (code as i32 - gaspi_return_t::GASPI_ERROR as i32);
            if self.reported.fetch_or(bit, Relaxed) & bit == 0 {
                log::line(format_args!("{}: {cause} ({code:?})", self.name));
            }
        }
        code
    }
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
macro_rules! twins {
    ($($twin:ident = $function:ident,)+) => {$(
        ::std::arch::global_asm!(
            concat!(".weak ", stringify!($twin)),
            concat!(".set ", stringify!($twin), ", {}"),
            sym $function,
        );
    )+};
}

pub(super) use {call, twins};
