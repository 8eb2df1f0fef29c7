//! `gaspi_info`: what this install is and finds here, or what a running job waits for.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use clap::{Arg, ArgAction, Command, value_parser};

use super::local_jobs::{self, LocalRank};
use super::{cause, print, processes, query, remote_shell, trace_merge};
use crate::Result;
use crate::bootstrap::protocol::VERSION;
use crate::bootstrap::slurm::Allocation;
use crate::bootstrap::{hosts, pmix};
use crate::settings::{self, Described};
use crate::transport::ofi;

const WIDTH: usize = 96;

pub fn main() -> ExitCode {
    let job = Arg::new("job")
        .long("job")
        .value_name("PID")
        .num_args(0..=1)
        .value_parser(value_parser!(i32).range(1..))
        .help(
            "Show what each rank waits for, given the process id of gaspi_run or of any rank. \
             Without PID, list your jobs on this host",
        );
    let each = Arg::new("each")
        .long("each")
        .action(ArgAction::SetTrue)
        .requires("job")
        .help("Give each rank and thread its own row, even if others are in the same state");
    let merge = Arg::new("merge-trace")
        .long("merge-trace")
        .value_name("FOLDER")
        .value_parser(value_parser!(PathBuf))
        .conflicts_with("job")
        .help("Join the ranks' traces in this folder into job.json, as gaspi_run does");
    let about = "Shows the version, the settings and what this host offers";
    super::run_tool(Command::new("gaspi_info").about(about).args([job, each, merge]), |matches| {
        if let Some(folder) = matches.get_one::<PathBuf>("merge-trace") {
            let merged = trace_merge::merge(folder, &trace_merge::ranks_in(folder)?)?;
            return print(format!("{}\n", merged.display())).map(|()| ExitCode::SUCCESS);
        }
        match matches.get_one("job") {
            Some(pid) => print(wait_table(*pid, !matches.get_flag("each"))?)?,
            None if matches.contains_id("job") => {
                print(local_jobs::list().unwrap_or("you have no job on this host\n".into()))?;
            }
            None => describe()?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Only `gaspi_run` knows the whole job. Without it, the table has the ranks of one node.
fn wait_table(pid: i32, merged: bool) -> Result<String> {
    let Some(rank) = LocalRank::find(pid) else { return query::ask(pid, merged) };
    let whole_job = rank.launcher().and_then(|launcher| query::ask(launcher, merged).ok());
    Ok(whole_job.unwrap_or_else(|| {
        let rows = rank.node_rows();
        if merged { rows.merged() } else { rows.unmerged() }
    }))
}

fn describe() -> Result<()> {
    print(format!("gaspi-rs {VERSION}\n\nABIs\n{}", abis()))?;
    let settings: String = settings::ALL.iter().map(|setting| setting_entry(*setting)).collect();
    print(format!("\nSettings\n{settings}\nThis host, {}\n", hosts::own_name()))?;
    print(entry("process_vm_writev", [process_vm()]))?;
    let slurm = Allocation::find().map(|allocation| match allocation {
        Some(allocation) => format!("in an allocation of {} tasks", allocation.hosts(None).len()),
        None => "not in an allocation".into(),
    });
    print(entry("Slurm", [slurm.unwrap_or_else(|error| cause(&error))]))?;
    print(entry("PMIx", [pmix::survey()]))?;
    print(entry("libfabric", ofi::survey().unwrap_or_else(|error| vec![cause(&error)])))?;
    settings::check_all()
}

fn entry(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let titles = [title].into_iter().chain(std::iter::repeat(""));
    titles.zip(lines).map(|(title, line)| format!("  {title:19}{line}\n")).collect()
}

fn abis() -> String {
    let tool = remote_shell::own_path().unwrap_or_default();
    let prefix = tool.ancestors().nth(2).unwrap_or("/".as_ref());
    let top = prefix.parent().filter(|_| prefix.ends_with("gpi2-1.5")).unwrap_or(prefix);
    let abis = [
        ("GPI-2 1.6.0", "lib64/libgaspi_rs.so.0"),
        ("GPI-2 1.5.1", "gpi2-1.5/lib64/libgaspi_rs-1.5.so.0"),
    ];
    let describe = |(abi, library)| {
        let library = top.join(library);
        let state = if library.exists() { "" } else { " (not installed)" };
        entry(abi, [format!("{}{state}", library.display())])
    };
    abis.map(describe).concat()
}

fn setting_entry(setting: &dyn Described) -> String {
    let shown = |text: &str| if text.is_empty() { "(unset)".into() } else { text.to_owned() };
    let (value, default) = (shown(&setting.text()), shown(setting.default()));
    let value = match () {
        _ if value == default => value,
        // This output ends up in bug reports.
        _ if setting.name() == settings::SECRET.name() => "(set)".into(),
        _ => format!("{value} (default: {default})"),
    };
    format!("  {} = {value}\n{}", setting.name(), wrap(setting.help()))
}

fn wrap(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("      {word}")),
        }
    }
    lines.join("\n") + "\n"
}

fn process_vm() -> String {
    const FALLBACK: &str = "bound memory goes through its owner's service thread";
    let (mut source, mut target) = (1u8, 0u8);
    let from = libc::iovec { iov_base: (&raw mut source).cast(), iov_len: 1 };
    let to = libc::iovec { iov_base: (&raw mut target).cast(), iov_len: 1 };
    // SAFETY: each vector names one live byte of this process.
    if unsafe { libc::process_vm_writev(processes::own_pid(), &from, 1, &to, 1, 0) } != 1 {
        return format!("refused: {}; {FALLBACK}", io::Error::last_os_error());
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_root = rustix::process::geteuid().is_root();
    match scope.trim() {
        "" | "0" => "allowed".into(),
        "1" | "2" if is_root => "allowed".into(),
        scope => format!("refused between ranks (Yama's ptrace_scope is {scope}); {FALLBACK}"),
    }
}
