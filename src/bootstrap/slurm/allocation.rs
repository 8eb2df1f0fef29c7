//! The nodes of an allocation, and how `gaspi_run` starts its ranks on them.

use std::process::Command;

use crate::bootstrap::{environment, hostlist};
use crate::error::{ensure, error};
use crate::{Rank, Result};

/// `srun` takes these as options. They would give the one task on a node only one rank's share of
/// it, or redirect the streams on which the launcher and its agents find each other.
const HIDDEN_FROM_SRUN: [&str; 17] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_EXACT",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_TRES_PER_TASK",
    "SLURM_TRES_BIND",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_UNBUFFEREDIO",
    "SLURM_LABELIO",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
];

/// The nodes that `salloc` or `sbatch` granted.
#[derive(Debug)]
pub struct Allocation {
    nodes: Vec<Node>,
}

#[derive(Debug)]
struct Node {
    /// As Slurm spells it, which need not be a name that resolves.
    name: String,
    tasks: usize,
}

impl Allocation {
    /// The allocation that this process runs in, if any.
    pub fn find() -> Result<Option<Self>> {
        Self::read(&environment::text)
    }

    fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let (Some(_), Some(list)) = (variable("SLURM_JOB_ID"), variable("SLURM_JOB_NODELIST"))
        else {
            return Ok(None);
        };
        let names = hostlist::names(&list).ok_or_else(|| {
            error!(Environment, "SLURM_JOB_NODELIST is {list:?}: not a node list")
        })?;
        // Inside a step that uses only some of the nodes, the task counts are the step's.
        let per_node =
            |name| hostlist::counts(&variable(name)?).filter(|counts| counts.len() == names.len());
        // Where no number of tasks was asked for, Slurm counts CPUs here but `srun` starts one.
        let asked = ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"].map(variable);
        let tasks = asked.iter().flatten().next().and_then(|_| per_node("SLURM_TASKS_PER_NODE"));
        let tasks = tasks.unwrap_or_else(|| vec![1; names.len()]);
        let total: usize = tasks.iter().sum();
        ensure!(
            (1..=Rank::MAX.into()).contains(&total),
            Environment,
            "the Slurm allocation has {total} tasks; a job has 1 to {} ranks",
            Rank::MAX
        );
        let node = |(name, tasks)| Node { name, tasks };
        let nodes = names.into_iter().zip(tasks).map(node).collect();
        Ok(Some(Self { nodes }))
    }

    /// The host of each rank. `ranks` takes the first of the allocation's tasks; any beyond them
    /// are dealt to the nodes in turn. The ranks of a node are consecutive.
    pub fn hosts(&self, ranks: Option<usize>) -> Vec<String> {
        let tasks: usize = self.nodes.iter().map(|node| node.tasks).sum();
        let ranks = ranks.unwrap_or(tasks);
        let extra = ranks.saturating_sub(tasks);
        let hosts = self.nodes.iter().enumerate().flat_map(|(index, node)| {
            let share = extra.saturating_sub(index).div_ceil(self.nodes.len());
            std::iter::repeat_n(node.name.clone(), node.tasks + share)
        });
        hosts.take(ranks).collect()
    }

    /// Slurm's name for a host, if it is part of the allocation.
    pub fn node_name(&self, host: &str) -> Option<&str> {
        let short = host.split_once('.').map_or(host, |(short, _domain)| short);
        let named = |name| self.nodes.iter().find(|node| node.name.eq_ignore_ascii_case(name));
        named(host).or_else(|| named(short)).map(|node| node.name.as_str())
    }

    /// `srun`, ready to run a command once on each of `nodes`, in one step that has all the CPUs
    /// that the allocation has there.
    pub fn srun(&self, nodes: &[&str]) -> Command {
        let mut srun = Command::new("srun");
        srun.args([format!("--nodes={}", nodes.len()), format!("--ntasks={}", nodes.len())]);
        if nodes.len() < self.nodes.len() {
            srun.arg(format!("--nodelist={}", nodes.join(",")));
        }
        srun.args(["--ntasks-per-node=1", "--distribution=block", "--whole", "--overlap"]);
        srun.args(["--cpu-bind=none", "--mpi=none", "--export=ALL"]);
        // The launcher decides what the loss of a node means for the job.
        srun.args(["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]);
        srun.args(["--job-name=gaspi_run", "--quiet"]);
        for name in HIDDEN_FROM_SRUN {
            srun.env_remove(name);
        }
        srun
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocation(more: &[(&str, &str)]) -> Allocation {
        let base = [("SLURM_JOB_ID", "7"), ("SLURM_JOB_NODELIST", "N[1-2],m")];
        let variable = |name: &str| {
            more.iter().chain(&base).find(|(key, _)| *key == name).map(|it| it.1.to_owned())
        };
        Allocation::read(&variable).unwrap().unwrap()
    }

    #[test]
    fn ranks_follow_the_tasks_that_were_asked_for() {
        let asked = allocation(&[("SLURM_NTASKS", "4"), ("SLURM_TASKS_PER_NODE", "2,1(x2)")]);
        assert_eq!(asked.hosts(None), ["N1", "N1", "N2", "m"]);
        assert_eq!(asked.hosts(Some(3)), ["N1", "N1", "N2"]);
        assert_eq!(asked.hosts(Some(6)), ["N1", "N1", "N1", "N2", "N2", "m"]);
        let unasked = allocation(&[("SLURM_TASKS_PER_NODE", "64(x3)")]);
        assert_eq!(unasked.hosts(None), ["N1", "N2", "m"]);
    }

    #[test]
    fn srun_gets_the_name_as_slurm_spells_it() {
        let allocation = allocation(&[]);
        assert_eq!(allocation.node_name("n2.site.example"), Some("N2"));
        assert_eq!(allocation.node_name("n3"), None);
    }
}
