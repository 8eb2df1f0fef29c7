//! Which host runs which ranks, and how each host is reached.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::Path;
use std::process::Command;

use rustix::process::{Resource, getrlimit};

use super::console;
use super::environment::{self, set};
use super::options::Options;
use super::slurm_gpus;
use crate::bootstrap::hosts;
use crate::bootstrap::machinefile::{self, Host};
use crate::bootstrap::slurm::Allocation;
use crate::error::{ensure, error};
use crate::tools::messages::{Plan, Variable};
use crate::tools::{failed, remote_shell, variable};
use crate::{Rank, Result};

pub struct Placement {
    /// In the order of their lowest ranks.
    pub hosts: Vec<HostPlan>,
    /// Starts the agents of all hosts whose route is [`Route::Slurm`].
    pub srun: Option<Command>,
}

pub struct HostPlan {
    pub name: String,
    pub route: Route,
    pub plan: Plan,
}

pub enum Route {
    Local,
    Shell(Command),
    /// With Slurm's name for the node.
    Slurm(String),
}

pub fn place(options: &Options) -> Result<Placement> {
    let allocation = Allocation::find()?;
    let listed = host_of_each_rank(options, allocation.as_ref())?;
    let mut hosts = group(&listed, options, allocation.as_ref())?;
    let host_of: Vec<_> = listed.into_iter().map(|host| host.name).collect();
    let first = &hosts[0];
    ensure!(
        !options.debug || matches!(first.route, Route::Local),
        General,
        "--debug needs rank 0 on this host, not on {}",
        first.name
    );

    let srun = allocation.map(|it| srun_for(&hosts, &it)).transpose()?.flatten();
    let mut variables = job_variables(options, &host_of[0])?;
    // The ranks get back the variables that were hidden from srun.
    let hidden = srun.iter().flat_map(Command::get_envs).map(|(name, _)| name.to_owned());
    variables
        .extend(hidden.filter_map(|name| Some(Variable { value: std::env::var_os(&name)?, name })));
    let machines = lasting_machine_file(options).is_none().then(|| host_of.join("\n") + "\n");
    let several = hosts.len() > 1;
    // Ranks write straight to a terminal, to stay interactive. A file or pipe should get whole lines.
    let lines_could_mix = host_of.len() > 1 && !std::io::stdout().is_terminal();
    // Relaying output takes the agent to four descriptors a rank. Without them, ranks write directly.
    let limit = getrlimit(Resource::Nofile).maximum;
    let has_descriptors = limit.is_none_or(|limit| limit >= 4 * host_of.len() as u64 + 64);
    let merge_output = console::streams_are_merged();
    for host in &mut hosts {
        let remote = !matches!(host.route, Route::Local);
        // The other routes pass the launcher's environment on by themselves.
        let inherited = matches!(host.route, Route::Shell(_)).then(environment::for_other_hosts);
        let directory = remote.then(std::env::current_dir).transpose();
        host.plan = Plan {
            host: several.then(|| host.name.clone()),
            ranks: std::mem::take(&mut host.plan.ranks),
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
            binding: options.binding,
            debug: options.debug,
        };
    }
    Ok(Placement { hosts, srun })
}

fn host_of_each_rank(options: &Options, allocation: Option<&Allocation>) -> Result<Vec<Host>> {
    match (&options.machine_file, allocation, options.ranks) {
        (Some(path), _, ranks) => {
            let mut hosts = machinefile::read_hosts(path)?;
            let (listed, wanted) = (hosts.len(), ranks.unwrap_or(hosts.len()));
            let path = path.display();
            ensure!(wanted <= listed, General, "-n is {wanted}, but {path} has {listed} ranks");
            hosts.truncate(wanted);
            Ok(hosts)
        }
        (None, Some(allocation), ranks) => {
            Ok(allocation.hosts(ranks).iter().map(|name| Host::named(name)).collect())
        }
        (None, None, Some(ranks)) => Ok(vec![Host::named(&hosts::own_name()); ranks]),
        (None, None, None) => {
            Err(error!(General, "give a number of ranks with -n, or a machine file with -m"))
        }
    }
}

/// Gathers the ranks by host. All names for this host count as one, and so do those of a Slurm node.
fn group(host_of: &[Host], options: &Options, slurm: Option<&Allocation>) -> Result<Vec<HostPlan>> {
    let mut names: Vec<_> = host_of.iter().map(|host| host.name.clone()).collect();
    names.sort_unstable();
    names.dedup();
    let local: HashMap<_, _> = names.iter().zip(hosts::which_are_local(&names)).collect();
    // A container in an allocation has Slurm's variables but not its commands.
    let slurm = slurm.filter(|_| !options.remote_shell.chosen && has_srun());

    let (mut plans, mut index_of) = (Vec::<HostPlan>::new(), HashMap::new());
    for (rank, host @ Host { name, .. }) in host_of.iter().enumerate() {
        if !index_of.contains_key(name) {
            // A debugger needs this terminal, which srun would not give it.
            let slurm = slurm.filter(|_| !(options.debug && local[name]));
            let route = match slurm.and_then(|allocation| allocation.node_name(name)) {
                Some(node) => Route::Slurm(node.to_owned()),
                None if local[name] => Route::Local,
                None => Route::Shell(options.remote_shell.command(host, "--agent")?),
            };
            let known = plans.iter().position(|other| match (&route, &other.route) {
                (Route::Local, Route::Local) => true,
                (Route::Slurm(node), Route::Slurm(other)) => node == other,
                _ => false,
            });
            index_of.insert(name, known.unwrap_or(plans.len()));
            if known.is_none() {
                plans.push(HostPlan { name: name.clone(), route, plan: Plan::default() });
            }
        }
        plans[index_of[name]].plan.ranks.push(rank as Rank);
    }
    Ok(plans)
}

fn srun_for(hosts: &[HostPlan], allocation: &Allocation) -> Result<Option<Command>> {
    let nodes = hosts.iter().filter_map(|host| match &host.route {
        Route::Slurm(node) => Some(node.as_str()),
        _ => None,
    });
    let nodes: Vec<_> = nodes.collect();
    if nodes.is_empty() {
        return Ok(None);
    }
    let mut srun = allocation.srun(&nodes);
    srun.args(slurm_gpus::option(&nodes));
    srun.arg(remote_shell::own_path()?).arg("--srun-agent");
    Ok(Some(srun))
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
