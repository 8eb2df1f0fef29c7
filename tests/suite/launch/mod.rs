//! `gaspi_run` and the other tools.

mod endings;
mod joining;
mod placement;
mod programs;
mod remote;
mod stuck;
mod tools;

use std::path::PathBuf;

use crate::harness::{Prefix, Program, Run, Running, Site, eventually};

fn rank_program() -> PathBuf {
    Program::c("tests/programs/launch/rank.c").build()
}

/// A job whose ranks run a shell script, in which `$0` is the first further argument.
fn shell_job(options: &[&str], script: &str) -> Run {
    Run::tool("gaspi_run").args(options).args(["sh", "-c", script])
}

fn assert_nothing_left(job: &Running) {
    eventually("the job's last process to end", || job.processes().is_empty().then_some(()));
}

/// What `gaspi_info --job` prints, on the launcher's host.
fn table(site: &Site, job: &Running) -> String {
    let tool = Prefix::current().bin("gaspi_info");
    let run = if site.has_hosts() { site.hosts().run(0, tool) } else { Run::new(tool) };
    run.arg("--job").arg(job.pid().to_string()).succeeds().stdout
}

/// The rows of a table that have this first column.
fn rows(table: &str, first: impl std::fmt::Display) -> String {
    table.lines().filter(|line| line.starts_with(&format!("{first} "))).collect()
}

fn parent_of(pid: &str) -> u32 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap()
}

/// Arguments that a careless launcher would change.
const AWKWARD: [&str; 9] = ["a b", "", "'", "\"$HOME\"", "`id`; *", "x\ny", "-n", "--", "\\é!"];

/// A script, and what it prints for [`AWKWARD`] arguments: their bytes, on one line.
const SHOW_ARGUMENTS: &str = r#"echo $(printf '%s\0' "$@" | od -An -v -tu1)"#;

fn shown_arguments() -> String {
    let bytes = AWKWARD.iter().flat_map(|word| word.bytes().chain([0]));
    bytes.map(|byte| byte.to_string()).collect::<Vec<_>>().join(" ")
}
