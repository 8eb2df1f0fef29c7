//! The command-line tools.
//!
//! `gaspi_run` starts one agent on each host, its own included. The agent starts that host's ranks,
//! passes their messages on, and ends them when the launcher goes, however it does.

mod agent;
pub mod cleanup;
pub mod info;
pub mod launcher;
mod leftovers;
pub mod logger;
mod messages;
mod processes;
mod query;
mod remote_shell;
mod signals;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{ArgMatches, Command};

#[cfg(any(test, fuzzing))]
pub(crate) use self::messages::fuzz;
use crate::{Error, Result, log};

/// Runs a tool with its command line. Every failure is one line on stderr and status 1.
fn run_tool(command: Command, body: impl FnOnce(&ArgMatches) -> Result<ExitCode>) -> ExitCode {
    let name = command.get_name().to_owned();
    let command = command.version(crate::bootstrap::protocol::VERSION).args_override_self(true);
    match command.try_get_matches() {
        Ok(arguments) => body(&arguments).unwrap_or_else(|error| {
            log::raw(format!("{name}: {}\n", cause(&error)).as_bytes());
            ExitCode::FAILURE
        }),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
        }
    }
}

/// An error as people read it, without the GASPI code that only programs need.
fn cause(error: &Error) -> String {
    error.cause().map_or_else(|| error.to_string(), str::to_owned)
}

/// For `map_err`: says what was being done.
fn failed<E: Into<std::io::Error>>(doing: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |error| Error::os(crate::ErrorKind::General, doing, error)
}

/// An environment variable that is set and not empty.
fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Writes to stdout at once, with an error where `print!` would panic.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_ref()).and_then(|()| out.flush()).map_err(failed("writing to stdout"))
}
