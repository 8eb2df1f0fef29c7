//! Programs without MPI under the launchers of MPI.

use super::mpi_builds::{Build, with_each_mpi};
use super::{assert_places, hosts, pure_program};
use crate::harness::{Prefix, Program, Run, eventually};

with_each_mpi!(a_job_spans_hosts_and_starts_again);
fn a_job_spans_hosts_and_starts_again(mpi: Build) -> Option<()> {
    let hosts = hosts(2)?;
    let job = mpi.launcher(&hosts, 2, 2)?.arg(pure_program()).args(["again", "fork", "timeout=5"]);
    assert_places(job.output(), &[0, 0, 1, 1]);
    Some(())
}

with_each_mpi!(a_slow_parting_from_pmix_harms_nothing: open_mpi = OpenMpi, conda_open_mpi = CondaOpenMpi);
fn a_slow_parting_from_pmix_harms_nothing(mpi: Build) -> Option<()> {
    let hosts = hosts(1)?;
    for (program, argument) in [(pure_program(), "again"), (mpi.mixed()?.build(), "gaspi-first")] {
        let job = mpi.launcher(&hosts, 1, 3)?.env("GASPI_RS_PMIX_LIBRARY", mpi.slow_pmix()?);
        assert_places(job.arg(program).arg(argument).output(), &[0; 3]);
    }
    Some(())
}

with_each_mpi!(every_way_to_end_is_clean);
fn every_way_to_end_is_clean(mpi: Build) -> Option<()> {
    let hosts = hosts(1)?;
    // Only PMIx lets a rank take leave of the launcher at the end of init.
    let abrupt = mpi.is_open_mpi().then_some("quick-exit");
    for end in ["no-term", "term-at-exit"].into_iter().chain(abrupt) {
        assert_places(mpi.launcher(&hosts, 1, 3)?.arg(pure_program()).arg(end).output(), &[0; 3]);
    }
    assert_places(mpi.launcher(&hosts, 1, 1)?.arg(pure_program()).arg("again").output(), &[0]);
    Some(())
}

with_each_mpi!(pmi_may_come_by_port: mpich = Mpich, conda_mpich = CondaMpich);
fn pmi_may_come_by_port(mpi: Build) -> Option<()> {
    let hosts = hosts(1)?;
    let job = mpi.launcher(&hosts, 1, 3)?.arg("-pmi-port").arg(pure_program()).arg("again");
    assert_places(job.output(), &[0; 3]);
    Some(())
}

with_each_mpi!(a_launcher_out_of_reach_is_an_error: open_mpi = OpenMpi, mpich = Mpich);
fn a_launcher_out_of_reach_is_an_error(mpi: Build) -> Option<()> {
    let cases = match mpi.is_open_mpi() {
        true => [
            ("export GASPI_RS_PMIX_LIBRARY=/dev/null/libpmix.so", "its library does not load"),
            ("unset PMIX_NAMESPACE PMIX_RANK", "OMPI_COMM_WORLD_SIZE says"),
            ("unset ${!PMIX_SERVER@}", "reaching the launcher through PMIx"),
        ],
        false => [
            ("exec {PMI_FD}>&-", "that is no open socket"),
            ("unset PMI_FD", "PMI_SIZE says"),
            ("unset PMI_RANK", "the launcher did not set PMI_RANK"),
        ],
    };
    let hosts = hosts(1)?;
    for (damage, message) in cases {
        let wrapper = ["bash", "-c", &format!("{damage}; exec \"$0\"")];
        let output = mpi.launcher(&hosts, 1, 2)?.args(wrapper).arg(pure_program()).fails();
        assert!(!output.assert_stderr(message).stdout.contains("rank 0 of"), "{output}");
    }
    Some(())
}

with_each_mpi!(a_long_wait_is_explained: mpich = Mpich);
fn a_long_wait_is_explained(mpi: Build) -> Option<()> {
    let hosts = hosts(1)?;
    let wrapper = ["sh", "-c", r#"[ "$PMI_RANK" = 1 ] || read -r _; exec "$0""#];
    let mut job = mpi.launcher(&hosts, 1, 2)?.args(wrapper).arg(pure_program()).spawn();
    let notice = "rank 1: start-up has waited 8 s in PMI";
    job.wait_until("a notice", |job| job.stderr().contains(notice).then_some(()));
    job.send("go\n");
    assert_places(job.wait(), &[0; 2]);
    Some(())
}

with_each_mpi!(info_shows_the_waits_of_a_node: open_mpi = OpenMpi, mpich = Mpich);
fn info_shows_the_waits_of_a_node(mpi: Build) -> Option<()> {
    let hosts = hosts(2)?;
    let program = Program::c("tests/programs/launch/stuck.c").flags(["-pthread"]).build();
    let mut job = mpi.launcher(&hosts, 2, 2)?.arg(program).arg("wrong-id").spawn();
    // These lines are in the buffer of `stdout`, unless the library has seen to it.
    let [second, third] = ["ready 2 ", "ready 3 "].map(|it| job.wait_for_lines(it, 1).remove(0));
    let info = || hosts.run(1, Prefix::current().bin("gaspi_info")).arg("--job");
    let table = eventually("both ranks of the second node to wait", || {
        let table = info().arg(&third).succeeds().stdout;
        (table.contains("notification 7 is set") && table.contains("notification 5\n"))
            .then_some(table)
    });
    let ranks: Vec<_> = table.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(ranks, ["RANK", "2", "3"], "{table}");
    assert!(table.contains(&second), "{table}");
    let list = info().succeeds().stdout;
    let is_listed = |line: &str| line.split_whitespace().skip(1).eq(["4", "0-3", "stuck"]);
    // The hosts of a test share their processes, so the list has the ranks of both.
    assert!(list.lines().any(is_listed), "{list}");
    Some(())
}

with_each_mpi!(large_thread_local_data_leaves_every_thread_a_stack: open_mpi = OpenMpi, mpich = Mpich);
fn large_thread_local_data_leaves_every_thread_a_stack(mpi: Build) -> Option<()> {
    let hosts = hosts(2)?;
    // The library's threads would have 2 MiB, and those of PMIx and libfabric 8.
    for mebibytes in [2, 24] {
        let size = format!("-DTHREAD_LOCAL_MIB={mebibytes}");
        let program = Program::c("tests/programs/cluster/rank.c").flags([size]).build();
        assert_places(mpi.launcher(&hosts, 2, 1)?.arg(program).output(), &[0, 1]);
    }
    Some(())
}

#[test]
fn an_unknown_launcher_is_an_error() {
    for (name, value) in [("MV2_COMM_WORLD_SIZE", "4"), ("ALPS_APP_PE", "1"), ("PMI_RANK", "3")] {
        let output = Run::new(pure_program()).env(name, value).fails();
        output.assert_stdout("init gave ENV").assert_stderr(name);
    }
}
