//! The libraries on this machine, and building the benchmark for each.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ours,
    Julia,
    Floor,
    FabricFloor,
    OpenMpi,
    OpenShmem,
    Mpich,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "gaspi-rs",
            Self::Julia => "gaspi-rs from Julia",
            Self::Floor => "no library",
            Self::FabricFloor => "raw libfabric",
            Self::OpenMpi => "Open MPI",
            Self::OpenShmem => "OpenSHMEM",
            Self::Mpich => "MPICH",
        }
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::OpenMpi | Self::OpenShmem | Self::Mpich)
    }

    pub fn is_floor(self) -> bool {
        matches!(self, Self::Floor | Self::FabricFloor)
    }
}

/// Where things are.
#[derive(Debug)]
pub struct Places {
    pub checkout: PathBuf,
    /// The gaspi-rs that is measured.
    pub prefix: PathBuf,
    /// conda-forge's packages, each in a folder of its name.
    pub tools: PathBuf,
    /// For programs and the plots of partial runs.
    pub output: PathBuf,
}

impl Places {
    /// The libfabric for gaspi-rs and its floor: the one that MPICH 5 has, or else the system's.
    pub fn libfabric(&self) -> Option<PathBuf> {
        Some(self.tools.join("libfabric/lib")).filter(|folder| folder.is_dir())
    }
}

#[derive(Clone, Debug)]
pub struct Library {
    pub id: &'static str,
    pub family: Family,
    /// For Julia, this is `julia`.
    compiler: PathBuf,
    pub launcher: Option<PathBuf>,
}

pub fn all(places: &Places) -> Vec<Library> {
    use Family::*;
    let library = |id, family, compiler, launcher| Library { id, family, compiler, launcher };
    let debian = |id, family, compiler, launcher| {
        library(id, family, on_path(compiler), Some(on_path(launcher)))
    };
    let conda = |id, family, package: &str, compiler, launcher| {
        let bin = places.tools.join(package).join("bin");
        library(id, family, bin.join(compiler), Some(bin.join(launcher)))
    };
    let gaspi_run = Some(places.prefix.join("bin/gaspi_run"));
    let julia = Some(places.tools.join("julia/bin/julia")).filter(|it| it.is_file());
    vec![
        library("gaspi-rs", Ours, on_path("cc"), gaspi_run.clone()),
        library("julia", Julia, julia.unwrap_or_else(|| on_path("julia")), gaspi_run),
        library("floor-node", Floor, on_path("cc"), None),
        library("floor-tcp", FabricFloor, on_path("cc"), None),
        debian("mpich-debian", Mpich, "mpicc.mpich", "mpiexec.mpich"),
        conda("mpich-conda", Mpich, "mpich", "mpicc", "mpiexec"),
        debian("openmpi-debian", OpenMpi, "mpicc.openmpi", "mpirun.openmpi"),
        conda("openmpi-conda", OpenMpi, "openmpi", "mpicc", "mpirun"),
        debian("shmem-debian", OpenShmem, "oshcc", "mpirun.openmpi"),
        conda("shmem-conda", OpenShmem, "openmpi", "oshcc", "mpirun"),
    ]
}

/// The bare name if the `PATH` does not have it.
fn on_path(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file()).unwrap_or(name.into())
}

impl Library {
    /// The first of its tools that is not installed.
    pub fn missing_tool(&self) -> Option<&Path> {
        [&self.compiler].into_iter().chain(&self.launcher).find(|it| !it.is_file()).map(|it| &**it)
    }

    /// With a peer's version, such as "MPICH 4.0".
    pub fn name(&self) -> String {
        let version = || {
            let launcher = self.launcher.as_ref().filter(|_| self.family.is_peer())?;
            let text = Command::new(launcher).arg("--version").output().ok()?.stdout;
            let text = String::from_utf8_lossy(&text);
            let word = text.split_whitespace().find(|it| it.starts_with(char::is_numeric))?;
            Some(word.split('.').take(2).collect::<Vec<_>>().join("."))
        };
        let family = self.family.name();
        version().map_or(family.into(), |version| format!("{family} {version}"))
    }

    /// The words that start a rank. The program is built unless it is up to date.
    pub fn program(&self, places: &Places) -> Result<Vec<OsString>> {
        let sources = places.checkout.join("bench/programs");
        let file = match self.family {
            Family::Julia => {
                let script = sources.join("gaspi.jl").into();
                return Ok(vec![self.compiler.clone().into(), "--startup-file=no".into(), script]);
            }
            Family::Ours => "gaspi.c",
            Family::Floor => "floor.c",
            Family::FabricFloor => "floor_fabric.c",
            Family::OpenMpi | Family::Mpich => "mpi.c",
            Family::OpenShmem => "shmem.c",
        };
        let mut command = Command::new(&self.compiler);
        // conda-forge's wrappers would look for conda-forge's compiler.
        command.envs(["OMPI_CC", "OSHMEM_CC", "MPICH_CC"].map(|name| (name, "cc")));
        command.args(["-std=gnu2x", "-O3", "-march=native", "-g", "-Wall", "-Wextra", "-Werror"]);
        command.args([file, "serve.c"]).args(self.flags(places)).args(["-pthread", "-lm"]);

        let mut hasher = DefaultHasher::new();
        format!("{command:?}").hash(&mut hasher);
        for entry in fs::read_dir(&sources)? {
            fs::read(entry?.path())?.hash(&mut hasher);
        }
        let program = places.output.join(format!("{}-{:08x}", self.id, hasher.finish() as u32));
        if !program.is_file() {
            let output = command.arg("-o").arg(&program).current_dir(sources).output();
            let output = output.with_context(|| format!("running {}", self.compiler.display()))?;
            let errors = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "{file} does not compile:\n{errors}");
        }
        Ok(vec![program.into()])
    }

    fn flags(&self, places: &Places) -> Vec<OsString> {
        match self.family {
            Family::FabricFloor => vec!["-lfabric".into()],
            Family::Ours => {
                let (include, lib) = (places.prefix.join("include"), places.prefix.join("lib64"));
                vec!["-I".into(), include.into(), "-L".into(), lib.into(), "-lgaspi_rs".into()]
            }
            // conda-forge's MPICH leaves the run path to its environment's activation.
            _ => {
                let lib = self.compiler.with_file_name("../lib");
                vec!["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), lib.into()]
            }
        }
    }
}
