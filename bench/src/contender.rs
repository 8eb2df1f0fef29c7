//! One library, in one variant and setting, ready to be timed.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::job::{self, Job, Timing};
use crate::libraries::{Family, Library, Places};
use crate::rows::Setting;
use crate::tuning::{self, Variant};

pub struct Contender<'a> {
    pub name: String,
    pub family: Family,
    /// It could not be built or started, which has been reported.
    pub is_broken: bool,
    pub library: &'a Library,
    places: &'a Places,
    variant: Variant,
    setting: Setting,
    /// Started on first use.
    job: Option<Job>,
}

impl<'a> Contender<'a> {
    pub fn all_of(library: &'a Library, setting: Setting, places: &'a Places) -> Vec<Self> {
        let name = library.name();
        let contender = |variant: Variant| Self {
            name: match variant.label {
                "" => name.clone(),
                label => format!("{name} ({label})"),
            },
            family: library.family,
            is_broken: false,
            places,
            library,
            variant,
            setting,
            job: None,
        };
        tuning::variants(library, setting).into_iter().map(contender).collect()
    }

    /// `None` if the library lacks the kernel. After an error, the next call starts a new job.
    pub fn run(&mut self, kernel: &str, size: usize, count: u64) -> Result<Option<Timing>> {
        let mut job = match self.job.take() {
            Some(job) => job,
            None => self.start().inspect_err(|_| self.is_broken = true)?,
        };
        let timing = job.run(kernel, size, count)?;
        self.job = Some(job);
        Ok(timing)
    }

    pub fn time_empty_job(&self, ranks: usize, limit: Duration) -> Result<Option<f64>> {
        job::time_empty_job(self.command(ranks, self.library.program(self.places)?), limit)
    }

    pub fn hang_up(&mut self) {
        self.job.iter_mut().for_each(Job::hang_up);
    }

    fn start(&self) -> Result<Job> {
        let (ranks, arguments) = match self.setting {
            Setting::Crowded => (8, ["none", "shared"]),
            Setting::UserMemory => (2, ["user", "own"]),
            _ if self.variant.is_one_sided => (2, ["library", "own"]),
            _ => (2, ["none", "own"]),
        };
        let program = self.library.program(self.places)?;
        Job::start(ranks, |socket: &Path| {
            let mut command = self.command(ranks, program);
            command.arg(socket).args(arguments);
            command
        })
    }

    fn command(&self, ranks: usize, program: Vec<OsString>) -> Command {
        let mut words = Vec::<OsString>::new();
        if let Some(launcher) = &self.library.launcher {
            words.extend([launcher.into(), "-n".into(), ranks.to_string().into()]);
            words.extend(tuning::launcher_options(self.family).iter().map(Into::into));
        }
        words.extend(program);

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.envs(self.variant.environment.split(' ').filter_map(|it| it.split_once('=')));
        // Cargo's library path is of no use here, and another prefix's would be wrong.
        command.env_remove("LD_LIBRARY_PATH").env_remove("GASPI_RS_PREFIX");
        if let (false, Some(folder)) = (self.family.is_peer(), self.places.libfabric())
            && self.setting == Setting::Tcp
        {
            command.env("LD_LIBRARY_PATH", folder);
        }
        command
    }
}
