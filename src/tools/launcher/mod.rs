//! `gaspi_run`: starts a job and supervises it until its last process has ended.
//!
//! `placement` decides which host runs which ranks, and `host` starts an agent on each. Threads
//! turn the agents' reports, signals and queries into `events`. The main loop in `job` handles
//! those and its `timers`, and takes every decision.

mod allgather;
mod child;
mod console;
mod context;
mod environment;
mod events;
mod host;
mod job;
mod observations;
mod options;
mod placement;
mod rank_table;
mod reader;
mod slurm_gpus;
mod slurm_step;
mod status_query;
mod stuck;
mod timers;

use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::agent::{self, LocalAgent};
use super::{cause, failed, processes, query};
use crate::{Result, settings};
use console::Console;
use context::Context;
use events::Event;
use job::{Job, Rules};
use options::Options;

/// The shortest silence that counts as the loss of a host. Agents send a heartbeat every second.
const SILENCE_MIN: Duration = Duration::from_secs(5);

pub fn main() -> ExitCode {
    let command = options::command();
    let words = options::respell_mpirun_options(&command, super::command_line());
    super::run_tool_with(command, words, |matches| {
        if matches.get_flag("agent") {
            agent::under_remote_shell()
        } else if matches.get_flag("srun-agent") {
            agent::under_srun()
        } else {
            launch(&Options::new(matches)?)
        }
    })
}

fn launch(options: &Options) -> Result<ExitCode> {
    settings::check_all()?;
    share_one_heap();
    // SAFETY: no thread has been started. Finding out whether this host has ranks may start some.
    let agent = unsafe { LocalAgent::fork() }.map_err(failed("starting this host's agent"))?;
    let placement = match placement::place(options) {
        Ok(placement) => placement,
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
    let rules = Rules {
        fail_fast: options.fail_fast,
        keep_going: options.keep_going,
        timeout: options.timeout,
        host_timeout,
    };
    Ok(Job::start(placement, agent, rules, context)?.run(&events))
}

/// The threads allocate little, and a heap for each would be slow to set up.
fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a limit of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
