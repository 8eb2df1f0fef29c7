//! Which hosts and cores the ranks get.

use std::collections::BTreeSet;

use super::shell_job;
use crate::harness::hosts::Hosts;
use crate::harness::{Prefix, Run, Scratch, tools};

#[test]
fn mpirun_spellings_count_only_before_the_program() {
    let files = Scratch::new();
    files.write("-np", "localhost slots=3 max_slots=8\n");
    for options in ["-np 2", "--np=2", "-hostfile ./-np -np 2", "-pn 2 -machinefile ./-np"] {
        let run = Run::tool("gaspi_run").args(options.split(' ')).args(["echo", "-np", "7"]);
        assert_eq!(run.dir(files.path()).succeeds().stdout, "-np 7\n".repeat(2), "{options}");
    }
}

#[test]
fn the_remote_shell_gets_each_host_once_and_as_written() {
    let (Some(hosts), files) = (Hosts::new(2), Scratch::new()) else { return };
    files.write("machines", "\u{feff}me@Node1\tslots=2 port=2222 # GPUs\r\nnode1:1 ifhn=ib0\r\n");
    let rsh = format!("#!/bin/sh\necho $1 $2 $3\nexec {} node1 \"$4\"\n", hosts.rsh().display());
    let rsh = files.script("rsh", &rsh);
    let run = hosts.run(0, Prefix::current().bin("gaspi_run")).arg("--rsh").arg(rsh);
    let run = run.args(["-m", "machines", "printenv", "GASPI_SOCKET"]).dir(files.path());
    let output = run.succeeds();
    assert_eq!(output.stderr, "gaspi_run: node1: -p 2222 me@Node1\n");
    assert_eq!(output.sorted_lines(), ["0", "1", "2"]);
}

#[test]
fn cpus_per_rank_gives_whole_cores_and_a_thread_count() {
    let Some(lscpu) = tools::program("lscpu") else { return };
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let topology = Run::new(lscpu).arg("--parse=cpu,core").succeeds().stdout;
    let cpus = topology.lines().filter_map(|line| line.split_once(','));
    let cpus = cpus.filter(|(cpu, _)| cpu.parse().is_ok_and(|cpu| allowed.is_set(cpu)));
    let cores = cpus.map(|(_, core)| core).collect::<BTreeSet<_>>().len();

    let job = |ranks: usize, each: usize, threads: &str| {
        let options = ["-n", &ranks.to_string(), "--cpus-per-rank", &each.to_string()];
        let script = "echo $OMP_NUM_THREADS $(unset OMP_NUM_THREADS; nproc) \
            $(grep Cpus_allowed: /proc/self/status)";
        shell_job(&options, script).env("OMP_NUM_THREADS", threads)
    };
    job(1, cores, "").succeeds().assert_stdout(&format!("{cores} {} ", allowed.count()));
    let output = job(cores, 1, "7").succeeds();
    let shares: BTreeSet<_> = output.stdout.lines().filter(|it| it.starts_with("7 ")).collect();
    assert_eq!(shares.len(), cores, "{output}");
    let refused = job(2, cores, "").fails();
    assert_eq!(refused.assert_stderr(&format!("needs {} cores", 2 * cores)).stdout, "");
}
