//! Every way to start a job other than `gaspi_run` on its own.

mod abort;
mod addresses;
mod exchanges;
mod launchers;
mod mpi;
mod mpi_builds;
mod nested;
mod slurm;
mod variables;

use std::path::PathBuf;

use crate::harness::hosts::Hosts;
use crate::harness::{Output, Program, tools};

/// The program that knows only GASPI.
fn pure_program() -> PathBuf {
    Program::c("tests/programs/cluster/rank.c").build()
}

/// Hosts that a job can span. They also keep each test's ports to itself.
fn hosts(count: usize) -> Option<Hosts> {
    tools::system_library("libfabric.so.1")?;
    Hosts::new(count)
}

/// The line that a rank prints, given the host of each rank.
fn place(hosts: &[usize], rank: usize) -> String {
    let neighbours = |hosts_of: &[usize]| hosts_of.iter().filter(|it| **it == hosts[rank]).count();
    let (size, local_rank, local_size) =
        (hosts.len(), neighbours(&hosts[..rank]), neighbours(hosts));
    format!("rank {rank} of {size}, local {local_rank} of {local_size}")
}

/// Checks that the job succeeded as one job, with its ranks on these hosts.
#[track_caller]
fn assert_places(output: Output, hosts: &[usize]) {
    let output = output.assert_success();
    let mut expected: Vec<_> = (0..hosts.len()).map(|rank| place(hosts, rank)).collect();
    expected.sort();
    let mut printed = output.sorted_lines();
    printed.retain(|line| line.starts_with("rank "));
    assert_eq!(printed, expected, "{output}");
    // A loaded machine may make ranks wait, but nothing else may be reported.
    let mut reports = output.stderr.lines().filter(|line| line.starts_with("gaspi-rs"));
    assert!(reports.all(|line| line.contains("start-up has waited")), "{output}");
}
