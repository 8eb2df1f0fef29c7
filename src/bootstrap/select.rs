//! Finding out which launcher started this process.

use super::backend::{Alone, Backend, PolledBackend};
use super::launcher::{self, LauncherLink};
use super::lineage::{self, Lineage};
use super::protocol::Ticket;
use super::{environment, mpi, pmi, pmix, reinit, slurm, variables};
use crate::Result;
use crate::error::error;

pub enum Selected {
    Blocking(Box<dyn Backend>),
    GaspiRun(Box<dyn Backend>, LauncherLink),
    Polled(Box<dyn PolledBackend>),
}

/// In order of precedence, which decides if one process set the variables of several.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Launcher {
    GaspiRun,
    Variables,
    Pmi,
    Pmix,
    Slurm,
}

impl Launcher {
    const ALL: [Self; 5] = [Self::GaspiRun, Self::Variables, Self::Pmi, Self::Pmix, Self::Slurm];

    /// The variables of which any one shows that this launcher was involved.
    fn signs(self) -> &'static [&'static str] {
        match self {
            Self::GaspiRun => &[Ticket::VARIABLE],
            Self::Variables => &variables::NAMES,
            Self::Pmi => &["PMI_FD", "PMI_PORT"],
            Self::Pmix => &["PMIX_NAMESPACE", "PMIX_RANK"],
            Self::Slurm => &["SLURM_STEP_NUM_TASKS"],
        }
    }

    /// The variables that tell one of its ranks from another job's. Wrappers leave them alone.
    fn identity(self) -> &'static [&'static str] {
        match self {
            Self::Variables => &["GASPI_RANK", "GASPI_NRANKS", "GASPI_MFILE"],
            Self::Pmi => &["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE"],
            Self::Slurm => &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID"],
            Self::GaspiRun | Self::Pmix => self.signs(),
        }
    }

    fn is_present(self) -> bool {
        self.signs().iter().any(|name| environment::text(name).is_some())
    }
}

/// Connects to the launcher, and waits for no other rank. A launcher that is there but cannot be
/// used gives an error, so that a job never falls apart into jobs of one rank.
pub fn select(sn_port: u32) -> Result<Selected> {
    lineage::mark_as_rank();
    let mpi_is_alone = match mpi::find()? {
        Some(world) if world.size() > 1 => return Ok(Selected::Polled(world)),
        world => world.is_some(),
    };
    let alone = || Ok(Selected::Blocking(Box::new(Alone)));
    let lineage = Lineage::new();
    let stated = environment::stated_size(|name| lineage.depth(&[name]));
    let launcher = match innermost(&lineage, stated) {
        // A rank started this process as a helper, and it is no part of that rank's job.
        Some((_, depth)) if lineage.has_rank_within(depth) => return alone(),
        None if stated.is_some_and(|(name, _)| lineage.has_rank_within(lineage.depth(&[name]))) => {
            return alone();
        }
        innermost => innermost.map(|(launcher, _)| launcher),
    };
    let backend = match (launcher, reinit::find()?) {
        (Some(Launcher::GaspiRun), _) => {
            return launcher::connect().map(|(backend, link)| Selected::GaspiRun(backend, link));
        }
        (Some(Launcher::Variables), _) => variables::backend(sn_port)?,
        (_, Some(backend)) => backend,
        // An MPI of one rank has asked the launcher already, unless it is another MPI's launcher.
        _ if mpi_is_alone && stated.is_none_or(|(_, size)| size == 1) => return alone(),
        (Some(Launcher::Pmi), _) => pmi::backend()?,
        (Some(Launcher::Pmix), _) => pmix::backend()?,
        (Some(Launcher::Slurm), _) => slurm::step::backend()?,
        (None, _) => {
            let Some((name, 2..)) = stated else { return alone() };
            return Err(error!(
                Environment,
                "{name} says that this is one of several ranks, but the launcher offers neither \
                 PMIx (PMIX_NAMESPACE) nor PMI (PMI_FD or PMI_PORT); a wrapper may have removed these"
            ));
        }
    };
    Ok(Selected::Blocking(backend))
}

/// The launcher nearest to this process, and its depth. `stated` is the job's size by the nearest
/// variable that gives one.
fn innermost(lineage: &Lineage, stated: Option<(&str, u64)>) -> Option<(Launcher, usize)> {
    // Inside Slurm, `mpirun` starts its daemons with `srun`, whose step is not the job.
    let under_open_mpi = stated.is_some_and(|(name, _)| name.starts_with("OMPI_"));
    let step_size = environment::number("SLURM_STEP_NUM_TASKS", 0..=u64::MAX).ok();
    let has_ticket = Launcher::GaspiRun.is_present();
    let counts = |launcher: &Launcher| match launcher {
        // A wrapper that drops some of them under `gaspi_run` starts no job of its own.
        Launcher::Variables if has_ticket => {
            variables::NAMES.iter().all(|it| environment::text(it).is_some())
        }
        Launcher::Pmi => !under_open_mpi,
        Launcher::Slurm => !under_open_mpi && step_size == stated.map(|(_, size)| size),
        _ => true,
    };
    let present = Launcher::ALL.into_iter().filter(|it| it.is_present()).filter(counts);
    let depths = present.map(|launcher| (launcher, lineage.depth(launcher.identity())));
    depths.min_by_key(|&(launcher, depth)| {
        // Another launcher copies `gaspi_run`'s variables to its remote ranks, along with its own.
        let is_ours = has_ticket && matches!(launcher, Launcher::GaspiRun | Launcher::Variables);
        (depth, is_ours && lineage.is_foreign_daemon(depth))
    })
}
