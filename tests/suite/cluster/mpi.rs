//! Programs that initialise MPI.

use rustix::process::Signal;

use super::mpi_builds::{Build, with_each_mpi};
use super::{assert_places, hosts};
use crate::harness::run::signal;
use crate::harness::{Prefix, Program, Run, tools};

with_each_mpi!(traffic_interleaves_across_hosts);
fn traffic_interleaves_across_hosts(mpi: Build) -> Option<()> {
    let (hosts, program) = (hosts(2)?, mpi.mixed()?.build());
    assert_places(mpi.launcher(&hosts, 2, 2)?.arg(program).arg("both").output(), &[0, 0, 1, 1]);
    Some(())
}

with_each_mpi!(the_debug_library_needs_no_term);
fn the_debug_library_needs_no_term(mpi: Build) -> Option<()> {
    let (hosts, program) = (hosts(1)?, mpi.mixed()?.library(Some("GPI2-dbg")).build());
    assert_places(mpi.launcher(&hosts, 1, 3)?.arg(program).arg("no-term").output(), &[0; 3]);
    Some(())
}

with_each_mpi!(mpi_may_be_outside_the_global_scope);
fn mpi_may_be_outside_the_global_scope(mpi: Build) -> Option<()> {
    let (hosts, object) = (hosts(1)?, mpi.mixed()?.flags(["-shared", "-fPIC"]).build());
    let loader =
        Program::c("tests/programs/cluster/loader.c").library(None).flags(["-ldl"]).build();
    let job = mpi.launcher(&hosts, 1, 2)?.args([loader, object]).arg("no-term");
    assert_places(job.output(), &[0; 2]);
    Some(())
}

with_each_mpi!(gaspi_may_start_before_mpi);
fn gaspi_may_start_before_mpi(mpi: Build) -> Option<()> {
    let (hosts, program) = (hosts(1)?, mpi.mixed()?.build());
    assert_places(mpi.launcher(&hosts, 1, 2)?.arg(program).arg("gaspi-first").output(), &[0; 2]);
    Some(())
}

with_each_mpi!(a_hang_in_a_later_mpi_init_is_explained: conda_open_mpi = CondaOpenMpi);
fn a_hang_in_a_later_mpi_init_is_explained(mpi: Build) -> Option<()> {
    let (hosts, program) = (hosts(2)?, mpi.program("mpicc", "tests/programs/cluster/late_mpi.c")?);
    let mut job = mpi.launcher(&hosts, 2, 1)?.arg(program.build()).spawn();
    let notice = "rank 1: MPI_Init has waited 8 s";
    job.wait_until("a notice", |job| job.stderr().contains(notice).then_some(()));
    signal(job.pid(), Signal::TERM);
    assert!(!job.wait().status.success());
    Some(())
}

with_each_mpi!(an_mpi_of_one_rank_gives_way: open_mpi = OpenMpi, mpich = Mpich);
fn an_mpi_of_one_rank_gives_way(mpi: Build) -> Option<()> {
    let (hosts, program) = (hosts(1)?, mpi.mixed()?.build());
    let alone = mpi.environment(hosts.run(0, &program)).arg("apart");
    assert_places(alone.output(), &[0]);
    let launcher = mpi.environment(hosts.run(0, Prefix::current().bin("gaspi_run")));
    assert_places(launcher.args(["-n", "2"]).arg(&program).arg("apart").output(), &[0; 2]);
    let foreign = if mpi.is_open_mpi() { Build::Mpich } else { Build::OpenMpi };
    let job = mpi.environment(foreign.launcher(&hosts, 1, 2)?).arg(&program).arg("apart");
    assert_places(job.output(), &[0; 2]);
    Some(())
}

with_each_mpi!(mpi_may_start_from_fortran: open_mpi = OpenMpi, mpich = Mpich);
fn mpi_may_start_from_fortran(mpi: Build) -> Option<()> {
    tools::program("gfortran")?;
    let program = Program::c("tests/programs/cluster/mixed.f90").compiler(mpi.tool("mpifort")?);
    let hosts = hosts(1)?;
    let output = Run::succeeds(mpi.launcher(&hosts, 1, 2)?.arg(program.build()));
    assert_eq!(output.sorted_lines(), ["0 is 0", "1 is 1"], "{output}");
    Some(())
}

with_each_mpi!(the_standard_abi_works: conda_mpich = CondaMpich);
fn the_standard_abi_works(mpi: Build) -> Option<()> {
    let (hosts, program) = (hosts(1)?, mpi.program("mpicc_abi", "tests/programs/cluster/mixed.c")?);
    assert_places(mpi.launcher(&hosts, 1, 3)?.arg(program.build()).arg("both").output(), &[0; 3]);
    Some(())
}
