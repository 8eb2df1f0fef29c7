//! Which host runs which ranks, and how each host is reached.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::Path;
use std::process::Command;

use rustix::process::{Resource, getrlimit};

use super::console;
use super::environment::{self, set};
use super::options::Options;
use crate::bootstrap::slurm::Allocation;
use crate::bootstrap::{hosts, machinefile};
use crate::error::{ensure, error};
use crate::tools::messages::{Plan, Variable};
use crate::tools::{failed, remote_shell, variable};
use crate::{Rank, Result};

pub struct Site {
    pub name: String,
    pub route: Route,
    pub plan: Plan,
}

pub enum Route {
    Local,
    Shell(Command),
    Slurm(Command),
}

/// The job's hosts, in the order of their lowest ranks.
pub fn sites(options: &Options) -> Result<Vec<Site>> {
    let allocation = Allocation::find()?;
    let host_of = host_of_each_rank(options, allocation.as_ref())?;
    let mut sites = group(&host_of, options, allocation.as_ref())?;
    let first = &sites[0];
    ensure!(
        !options.debug || matches!(first.route, Route::Local),
        General,
        "--debug needs rank 0 on this host, not on {}",
        first.name
    );

    let variables = job_variables(options, &host_of[0])?;
    let machines = lasting_machine_file(options).is_none().then(|| host_of.join("\n") + "\n");
    let several = sites.len() > 1;
    // Ranks keep a terminal, so that they stay interactive. Elsewhere a program reads the lines.
    let lines_could_mix = host_of.len() > 1 && !std::io::stdout().is_terminal();
    // A rank's pipes, connection and board take four descriptors, and the job matters more.
    let limit = getrlimit(Resource::Nofile).maximum;
    let has_descriptors = limit.is_none_or(|limit| limit >= 4 * host_of.len() as u64 + 64);
    let merge_output = console::streams_are_merged();
    for site in &mut sites {
        let remote = !matches!(site.route, Route::Local);
        // The other routes pass the launcher's environment on by themselves.
        let inherited = matches!(site.route, Route::Shell(_)).then(environment::for_other_hosts);
        let directory = remote.then(std::env::current_dir).transpose();
        site.plan = Plan {
            host: several.then(|| site.name.clone()),
            ranks: std::mem::take(&mut site.plan.ranks),
            size: host_of.len() as Rank,
            program: options.program.clone(),
            first_program: options.first_program.clone(),
            arguments: options.arguments.clone(),
            directory: directory.map_err(failed("finding the working directory"))?.map(Into::into),
            environment: inherited.into_iter().flatten().chain(variables.clone()).collect(),
            machines: machines.clone(),
            relay_output: remote
                || several
                || options.tag_output
                || (lines_could_mix && has_descriptors),
            merge_output,
            relay_input: remote,
            bind_to_cores: options.bind_to_cores,
            debug: options.debug,
        };
    }
    Ok(sites)
}

fn host_of_each_rank(options: &Options, allocation: Option<&Allocation>) -> Result<Vec<String>> {
    match (&options.machine_file, allocation, options.ranks) {
        (Some(path), _, ranks) => {
            let mut hosts = machinefile::read(path)?;
            let (listed, wanted) = (hosts.len(), ranks.unwrap_or(hosts.len()));
            let path = path.display();
            ensure!(wanted <= listed, General, "-n is {wanted}, but {path} has {listed} ranks");
            hosts.truncate(wanted);
            Ok(hosts)
        }
        (None, Some(allocation), ranks) => Ok(allocation.hosts(ranks)),
        (None, None, Some(ranks)) => Ok(vec![hosts::own_name(); ranks]),
        (None, None, None) => {
            Err(error!(General, "give a number of ranks with -n, or a machine file with -m"))
        }
    }
}

/// Makes one site of all names for this host, and one of each other name.
fn group(host_of: &[String], options: &Options, slurm: Option<&Allocation>) -> Result<Vec<Site>> {
    let mut names = host_of.to_vec();
    names.sort_unstable();
    names.dedup();
    let local: HashMap<_, _> = names.iter().zip(hosts::which_are_local(&names)).collect();
    // A container in an allocation has Slurm's variables but not its commands.
    let slurm = slurm.filter(|_| !options.remote_shell.chosen && has_srun());

    let (mut sites, mut site_of) = (Vec::<Site>::new(), HashMap::new());
    let mut local_site = None;
    for (rank, name) in host_of.iter().enumerate() {
        if !site_of.contains_key(name) {
            // A debugger needs this terminal, which srun would not give it.
            let srun = slurm.filter(|_| !(options.debug && local[name]));
            let route = match srun.and_then(|allocation| allocation.srun(name)) {
                Some(mut srun) => {
                    srun.arg(remote_shell::own_path()?).arg("--agent");
                    Route::Slurm(srun)
                }
                None if local[name] => Route::Local,
                None => Route::Shell(options.remote_shell.command(name, "--agent")?),
            };
            let index = match route {
                Route::Local => *local_site.get_or_insert(sites.len()),
                _ => sites.len(),
            };
            if index == sites.len() {
                sites.push(Site { name: name.clone(), route, plan: Plan::default() });
            }
            site_of.insert(name, index);
        }
        sites[site_of[name]].plan.ranks.push(rank as Rank);
    }
    Ok(sites)
}

fn has_srun() -> bool {
    let folders = variable("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join("srun").is_file())
}

/// The machine file, unless it was a pipe or a descriptor, which ranks could not read again.
fn lasting_machine_file(options: &Options) -> Option<&Path> {
    let is_descriptor = |path: &Path| {
        ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start))
    };
    options.machine_file.as_deref().filter(|path| path.is_file() && !is_descriptor(path))
}

fn job_variables(options: &Options, first_host: &str) -> Result<Vec<Variable>> {
    const NUMA: &str = "GASPI_SET_NUMA_SOCKET";
    let numa = if options.numa { "1".into() } else { variable(NUMA).unwrap_or("0".into()) };
    let mut variables = environment::of_install();
    variables.extend([set("GASPI_MASTER", first_host), set(NUMA, numa)]);
    if let Some(path) = lasting_machine_file(options) {
        let path = std::path::absolute(path).map_err(failed("finding the machine file"))?;
        variables.push(set("GASPI_MFILE", path));
    }
    Ok(variables)
}
