//! `gaspi_run`: starts a job and sees it to its end.

mod carrier;
mod console;
mod environment;
mod events;
mod gather;
mod host;
mod job;
mod layout;
mod listener;
mod options;
mod roster;
mod survey;

use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::agent::{self, LocalAgent};
use super::{cause, failed, processes, query};
use crate::{Result, settings};
use console::Console;
use events::Event;
use host::Context;
use job::{Job, Rules};
use options::Options;

/// Several of an agent's heartbeats.
const SILENCE_MIN: Duration = Duration::from_secs(5);
/// What `timeout(1)` exits with.
const TIMEOUT_STATUS: u8 = 124;

pub fn main() -> ExitCode {
    super::run_tool(options::command(), |matches| match matches.get_flag("agent") {
        true => agent::main(),
        false => launch(&Options::new(matches)?),
    })
}

fn launch(options: &Options) -> Result<ExitCode> {
    settings::check_all()?;
    share_one_heap();
    // SAFETY: no thread has been started. Finding out whether this host has ranks may start some.
    let agent = unsafe { LocalAgent::fork() }.map_err(failed("starting this host's agent"))?;
    let sites = match layout::sites(options) {
        Ok(sites) => sites,
        Err(error) => {
            agent.dismiss();
            return Err(error);
        }
    };
    let (sender, events) = mpsc::channel();
    let limit = options.timeout.map(|timeout| Instant::now() + timeout);
    events::watch_signals(sender.clone(), limit, options.debug)?;
    let context = Context {
        events: sender.clone(),
        console: Arc::new(Console::new(options.tag_output)),
        // The ranks notice a cut link first, and may recover from it.
        silence_max: settings::LINK_TIMEOUT.get()?.saturating_mul(3).max(SILENCE_MIN),
        descriptor_limit: processes::raise_descriptor_limit(),
    };
    if let Err(error) = query::serve(move |stream| drop(sender.send(Event::Query(stream)))) {
        context.console.say(cause(&error));
    }
    let host_timeout = settings::HOST_TIMEOUT.get()?;
    let rules = Rules { fail_fast: options.fail_fast, timeout: options.timeout, host_timeout };
    Ok(Job::start(sites, agent, rules, context)?.run(&events))
}

/// The threads allocate little, and a heap for each would be slow to set up.
fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a limit of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
