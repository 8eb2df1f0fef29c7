//! Programs and launchers that a rank starts, and which inherit its variables.

use std::path::PathBuf;

use super::mpi_builds::Build;
use super::{assert_places, hosts, pure_program};
use crate::harness::hosts::Hosts;
use crate::harness::{Prefix, Run, Scratch};

#[derive(Clone, Copy)]
enum Launcher {
    GaspiRun,
    Mpi(Build),
}
use Launcher::{GaspiRun, Mpi};

impl Launcher {
    fn path(self) -> Option<PathBuf> {
        match self {
            GaspiRun => Some(Prefix::current().bin("gaspi_run")),
            Mpi(mpi) => mpi.tool("mpiexec"),
        }
    }

    fn two_ranks(self, hosts: &Hosts) -> Option<Run> {
        match self {
            GaspiRun => Some(hosts.run(0, self.path()?).args(["-n", "2"])),
            Mpi(mpi) => mpi.launcher(hosts, 1, 2),
        }
    }
}

/// Rank 0 of the outer job runs `command` twice, which must start a job of `size` each time.
fn check(outer: Run, command: &str, size: usize) {
    let command = format!("run={command} </dev/null | sed 's/^/inner /'");
    // A wrapper that stays in between is no helper, and must not count as a launcher.
    let output = outer.args(["sh", "-c", r#""$@"; exit"#, "sh"]).arg(pure_program()).arg(command);
    let output = output.succeeds();
    let inner = (0..2 * size).map(|index| format!("inner rank {} of {size}", index / 2));
    let expected = Vec::from_iter(inner.chain((0..2).map(|rank| format!("rank {rank} of 2"))));
    let places = output.sorted_lines().into_iter().filter_map(|line| line.split(',').next());
    assert_eq!(Vec::from_iter(places), expected, "{output}");
}

#[test]
fn a_helper_program_runs_alone() {
    let Some(hosts) = hosts(1) else { return };
    for outer in [GaspiRun, Mpi(Build::OpenMpi), Mpi(Build::Mpich)] {
        let Some(outer) = outer.two_ranks(&hosts) else { continue };
        check(outer, &pure_program().display().to_string(), 1);
    }
}

#[test]
fn the_innermost_launcher_counts() {
    let Some(hosts) = hosts(1) else { return };
    let (open_mpi, mpich) = (Mpi(Build::OpenMpi), Mpi(Build::Mpich));
    let pairs = [
        (GaspiRun, GaspiRun),
        (GaspiRun, mpich),
        (GaspiRun, open_mpi),
        (open_mpi, GaspiRun),
        (open_mpi, mpich),
        (mpich, GaspiRun),
        (mpich, mpich),
    ];
    for (outer, inner) in pairs {
        let (Some(outer), Some(path)) = (outer.two_ranks(&hosts), inner.path()) else { continue };
        let options = match inner {
            Mpi(Build::OpenMpi) => "--allow-run-as-root --oversubscribe",
            _ => "",
        };
        check(outer, &format!("{} {options} -n 3 {}", path.display(), pure_program().display()), 3);
    }
}

#[test]
fn a_rank_may_start_a_job_from_variables() {
    let (Some(hosts), files) = (hosts(1), Scratch::new()) else { return };
    let command = format!(
        "(for rank in 0 1 2; do GASPI_RANK=$rank GASPI_SOCKET=$rank GASPI_NRANKS=3 GASPI_MFILE={} {} & done; wait)",
        files.write("machines", "localhost\n".repeat(3)).display(),
        pure_program().display()
    );
    check(GaspiRun.two_ranks(&hosts).unwrap(), &command, 3);
}

#[test]
fn a_wrapper_may_drop_variables_that_gaspi_run_does_not_need() {
    let wrapper = ["-c", r#"unset GASPI_MFILE; "$0"; exit"#];
    assert_places(Run::job(2, "sh").args(wrapper).arg(pure_program()).output(), &[0; 2]);
}

#[test]
fn an_inner_launcher_may_copy_the_outer_variables_to_other_hosts() {
    let (Some(hosts), Some(mpiexec)) = (hosts(2), Mpi(Build::Mpich).path()) else { return };
    let command = format!(
        "{} -launcher rsh -launcher-exec {} -hosts node0,node1 -n 2 {}",
        mpiexec.display(),
        hosts.rsh().display(),
        pure_program().display()
    );
    check(GaspiRun.two_ranks(&hosts).unwrap(), &command, 2);
}
