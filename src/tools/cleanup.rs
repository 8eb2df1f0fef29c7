//! `gaspi_cleanup`: kills what is left of jobs whose launcher and agent were both killed.

use std::path::PathBuf;
use std::process::{Child, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::messages::Exit;
use super::remote_shell::RemoteShell;
use super::{cause, failed, orphans, print};
use crate::bootstrap::hosts;
use crate::bootstrap::machinefile::{self, Host};
use crate::error::{ensure, error};
use crate::{Result, log, settings};

/// Remote shells that run at once.
const PARALLEL_MAX: usize = 64;

pub fn main() -> ExitCode {
    let command = Command::new("gaspi_cleanup")
        .about("Kills your processes that jobs of gaspi_run have left behind")
        .args([
            Arg::new("machinefile")
                .short('m')
                .long("machinefile")
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf))
                .help("Clean the hosts in this file [default: this host]"),
            Arg::new("all")
                .long("all")
                .action(ArgAction::SetTrue)
                .help("Kill the ranks of your running jobs too"),
            RemoteShell::option(),
        ]);
    super::run_tool(command, clean)
}

fn clean(matches: &ArgMatches) -> Result<ExitCode> {
    let all = matches.get_flag("all");
    let mut listed = match matches.get_one::<PathBuf>("machinefile") {
        Some(path) => machinefile::read_hosts(path)?,
        None => vec![Host::named(&hosts::own_name())],
    };
    listed.sort_by(|host, other| host.name.cmp(&other.name));
    listed.dedup_by(|host, other| host.name == other.name);
    let names: Vec<_> = listed.iter().map(|host| host.name.clone()).collect();
    let local = hosts::which_are_local(&names);
    if local.contains(&true) {
        clean_here(all)?;
    }
    let remote: Vec<_> = listed.iter().zip(local).filter(|(_, local)| !local).collect();
    let (shell, timeout) = (RemoteShell::from_option(matches)?, settings::HOST_TIMEOUT.get()?);
    let mut status = ExitCode::SUCCESS;
    for batch in remote.chunks(PARALLEL_MAX) {
        let start = Instant::now();
        let children: Vec<_> =
            batch.iter().map(|(host, _)| clean_there(&shell, host, all)).collect();
        for ((host, _), child) in batch.iter().zip(children) {
            if let Err(error) = child.and_then(|child| finish(child, start, timeout)) {
                log::raw(format!("gaspi_cleanup: {}: {}\n", host.name, cause(&error)).as_bytes());
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn clean_here(all: bool) -> Result<()> {
    let killed = orphans::kill(|owner| all || !owner.is_running());
    let mut line = format!("{}: processes killed: {killed}", hosts::own_name());
    let spared = orphans::find().filter(|(_, owner)| !all && owner.is_running()).count();
    if spared > 0 {
        line += &format!("; spared, in running jobs: {spared} (--all kills them)");
    }
    print(line + "\n")
}

fn clean_there(shell: &RemoteShell, host: &Host, all: bool) -> Result<Child> {
    let mut command = shell.command(host, if all { "--all" } else { "" })?;
    let doing = format!("cannot start {}", command.get_program().display());
    command.stdin(Stdio::null()).spawn().map_err(failed(doing))
}

fn finish(mut child: Child, start: Instant, timeout: Duration) -> Result<()> {
    loop {
        if let Some(status) = child.try_wait().map_err(failed("waiting for the remote shell"))? {
            ensure!(status.success(), General, "the remote shell {}", Exit::from(status));
            return Ok(());
        }
        if start.elapsed() > timeout {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(error!(General, "no answer in {} s", timeout.as_secs_f64()));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
