//! `gaspi_rs_abort` under each launcher.

use super::hosts;
use super::mpi_builds::{Build, with_each_mpi};
use crate::harness::hosts::Hosts;
use crate::harness::{Output, Program, Scratch, Site};
use crate::in_layouts;

const SOURCE: &str = "tests/programs/cluster/abort.c";

#[track_caller]
fn assert_aborted(output: &Output) {
    assert_eq!(output.status.code(), Some(42), "{output}");
    assert!(!output.stdout.contains("survived"), "{output}");
}

fn gaspi_run_gives_the_status(site: &Site) {
    let output = site.job(6, Program::c(SOURCE).build()).output();
    assert_aborted(&output);
    output.assert_stdout("last words").assert_stderr("rank 1: aborts the job with status 42");
}
in_layouts!(gaspi_run_gives_the_status: node = Node, hosts = Hosts(2));

with_each_mpi!(mpirun_gives_the_status);
fn mpirun_gives_the_status(mpi: Build) -> Option<()> {
    let hosts = hosts(1)?;
    for program in [Program::c(SOURCE), mpi.program("mpicc", SOURCE)?.flags(["-DWITH_MPI"])] {
        assert_aborted(&mpi.launcher(&hosts, 1, 4)?.arg(program.build()).output());
    }
    Some(())
}

#[test]
fn every_rank_ends_with_no_launcher() {
    let (Some(hosts), files) = (hosts(2), Scratch::new()) else { return };
    let program = Program::c(SOURCE).build();
    for per_host in [4, 2] {
        let lines = (0..4).map(|rank| Hosts::name(rank / per_host) + "\n");
        let machines = files.write("machines", String::from_iter(lines));
        let start = |rank: usize| {
            let run = hosts.run(rank / per_host, &program).env("GASPI_MFILE", &machines);
            let run = run.env("GASPI_RANK", rank.to_string()).env("GASPI_NRANKS", "4");
            run.env("GASPI_SOCKET", (rank % per_host).to_string()).spawn()
        };
        for mut rank in Vec::from_iter((0..4).map(start)) {
            let output = rank.wait();
            assert_aborted(&output);
            assert!(!output.stdout.contains("got SIGCONT"), "{output}");
        }
    }
}
