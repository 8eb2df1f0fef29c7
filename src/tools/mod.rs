//! The command-line tools.
//!
//! `gaspi_run` starts one agent on each host, its own included. The agent starts that host's ranks,
//! passes their messages on, and ends them when the launcher goes, however it does.

mod agent;
pub mod cleanup;
pub mod info;
mod julia;
pub mod launcher;
mod local_jobs;
pub mod logger;
pub(crate) mod messages;
mod orphans;
mod processes;
mod query;
mod remote_shell;
mod signals;
mod step_link;
mod trace_merge;
mod wait_rows;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::{ArgMatches, Command};

use crate::{Error, Result, log};

/// What a shell reports for a command that a closed pipe has ended.
const BROKEN_PIPE_STATUS: u8 = 128 + libc::SIGPIPE as u8;

static COMMAND_LINE: OnceLock<Vec<OsString>> = OnceLock::new();

/// For a tool that runs inside an interpreter, whose own path and arguments are not the tool's. The
/// first word is the absolute path of the script that starts the tool.
pub fn set_command_line(words: Vec<OsString>) {
    COMMAND_LINE.get_or_init(|| words);
}

fn command_line() -> Vec<OsString> {
    COMMAND_LINE.get().cloned().unwrap_or_else(|| std::env::args_os().collect())
}

/// Runs a tool with its command line. Every failure is one line on stderr and status 1.
fn run_tool(command: Command, body: impl FnOnce(&ArgMatches) -> Result<ExitCode>) -> ExitCode {
    run_tool_with(command, command_line(), body)
}

fn run_tool_with(
    command: Command,
    words: Vec<OsString>,
    body: impl FnOnce(&ArgMatches) -> Result<ExitCode>,
) -> ExitCode {
    let name = command.get_name().to_owned();
    let command = command.version(crate::bootstrap::protocol::VERSION).args_override_self(true);
    // `scripts/stage.sh` installs what this prints.
    if words.get(1).is_some_and(|word| word == "--man-page") {
        let page = clap_mangen::Man::new(command).source("gaspi-rs").manual("gaspi-rs");
        return u8::from(page.render(&mut std::io::stdout()).is_err()).into();
    }
    match command.try_get_matches_from(words) {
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

/// Writes to stdout at once. If the reader has gone, as `head` does, the tool exits quietly.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            std::process::exit(BROKEN_PIPE_STATUS.into())
        }
        outcome => outcome.map_err(failed("writing to stdout")),
    }
}
