//! The four builds of MPI: their compilers and their launchers.

use std::path::PathBuf;

use crate::harness::hosts::Hosts;
use crate::harness::{Program, Run, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    OpenMpi,
    CondaOpenMpi,
    Mpich,
    CondaMpich,
}

/// Makes a module of tests from a `fn NAME(Build) -> Option<()>`, one test for each build.
macro_rules! with_each_mpi {
    ($test:ident) => {
        with_each_mpi!($test: open_mpi = OpenMpi, conda_open_mpi = CondaOpenMpi, mpich = Mpich,
            conda_mpich = CondaMpich);
    };
    ($test:ident: $($name:ident = $build:ident),+) => {
        mod $test {
            $(
                #[test]
                fn $name() {
                    super::$test(super::Build::$build);
                }
            )+
        }
    };
}
pub(super) use with_each_mpi;

impl Build {
    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi | Self::CondaOpenMpi)
    }

    pub fn tool(self, name: &str) -> Option<PathBuf> {
        match self {
            Self::OpenMpi => tools::program(&format!("{name}.openmpi")),
            Self::Mpich => tools::program(&format!("{name}.mpich")),
            Self::CondaOpenMpi => Some(tools::conda("openmpi")?.join("bin").join(name)),
            Self::CondaMpich => Some(tools::conda("mpich")?.join("bin").join(name)),
        }
    }

    /// The program that uses MPI and GASPI.
    pub fn mixed(self) -> Option<Program> {
        self.program("mpicc", "tests/programs/cluster/mixed.c")
    }

    /// A C program with the options of a compiler wrapper. The compiler is always the system's,
    /// since conda-forge's wrappers call one that is not installed.
    pub fn program(self, wrapper: &str, file: &str) -> Option<Program> {
        let command = Run::new(self.tool(wrapper)?).arg("-show").succeeds().stdout;
        let options = command.split_whitespace().skip(1);
        let folders = options.clone().filter_map(|option| option.strip_prefix("-L"));
        Some(Program::c(file).flags(options).flags(folders.map(|it| format!("-Wl,-rpath,{it}"))))
    }

    /// A PMIx library for Open MPI in which one rank is slow to disconnect.
    pub fn slow_pmix(self) -> Option<PathBuf> {
        let shim = Program::c("tests/programs/cluster/slow_pmix.c").library(None);
        let shim = match self {
            Self::CondaOpenMpi => {
                let folder = tools::conda("openmpi")?.join("lib");
                shim.flags(["-L", "-Wl,-rpath,"].map(|flag| format!("{flag}{}", folder.display())))
            }
            _ => shim,
        };
        let flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", "-l:libpmix.so.2", "-ldl"];
        Some(shim.flags(flags).build())
    }

    /// The launcher on the first host, with `each` ranks on each of the first `count` hosts.
    pub fn launcher(self, hosts: &Hosts, count: usize, each: usize) -> Option<Run> {
        let list: Vec<_> = (0..count).map(|host| format!("{}:{each}", Hosts::name(host))).collect();
        let run = self.environment(hosts.run(0, self.tool("mpiexec")?));
        let run = match self {
            Self::OpenMpi => run.args(["--mca", "plm_rsh_agent"]).arg(hosts.rsh()),
            Self::CondaOpenMpi => run.args(["--prtemca", "plm_ssh_agent"]).arg(hosts.rsh()),
            _ => run.args(["-launcher", "rsh", "-launcher-exec"]).arg(hosts.rsh()),
        };
        let run = match self.is_open_mpi() {
            true => {
                run.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host"])
            }
            false => run.arg("-hosts"),
        };
        Some(run.arg(list.join(",")).arg("-n").arg((count * each).to_string()))
    }

    /// Spares Open MPI the search for networks, and lets its ranks share cores.
    pub fn environment(self, run: Run) -> Run {
        match self.is_open_mpi() {
            true => run.env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_mpi_yield_when_idle", "1"),
            false => run,
        }
    }
}
