//! The nodes of an allocation, and how `gaspi_run` starts its ranks on them.

use std::process::Command;

use crate::bootstrap::{environment, hostlist};
use crate::error::{ensure, error};
use crate::{Rank, Result};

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
    cpus: usize,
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
        let cpus = per_node("SLURM_JOB_CPUS_PER_NODE").unwrap_or_else(|| vec![1; names.len()]);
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
        let node = |((name, tasks), cpus)| Node { name, tasks, cpus };
        Ok(Some(Self { nodes: names.into_iter().zip(tasks).zip(cpus).map(node).collect() }))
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

    /// `srun`, ready to run one command on `host` with all that the allocation has there. `None`
    /// if the host is not part of the allocation.
    pub fn srun(&self, host: &str) -> Option<Command> {
        let short = host.split_once('.').map_or(host, |(short, _domain)| short);
        let named = |name| self.nodes.iter().find(|node| node.name.eq_ignore_ascii_case(name));
        let node = named(host).or_else(|| named(short))?;
        let mut srun = Command::new("srun");
        srun.args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--distribution=block"]);
        srun.arg(format!("--nodelist={}", node.name));
        srun.arg(format!("--cpus-per-task={}", node.cpus));
        srun.args(["--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"]);
        srun.args(["--job-name=gaspi_run", "--quiet", "--unbuffered"]);
        // These would turn the command's streams, which carry the launcher's messages, elsewhere.
        for name in ["SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE"] {
            srun.env_remove(name);
        }
        Some(srun)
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
        let allocation = allocation(&[("SLURM_JOB_CPUS_PER_NODE", "8,4(x2)")]);
        let srun = allocation.srun("n2.site.example").unwrap();
        for option in ["--nodelist=N2", "--cpus-per-task=4"] {
            assert!(srun.get_args().any(|word| word == option), "{srun:?}");
        }
        assert!(allocation.srun("n3").is_none());
    }
}
