//! How many GPUs the Slurm step asks for on each node.
//!
//! A step inherits a request per node. One per task or per job would leave the step's single task
//! on a node with part of that node's GPUs, so it is turned into a request per node.

use std::process::{Command, Stdio};

use crate::bootstrap::hostlist;
use crate::log;
use crate::tools::variable;

/// The option for `srun`, if it needs one.
pub fn option(nodes: &[&str]) -> Option<String> {
    variable("SLURM_GPUS").or_else(|| variable("SLURM_GPUS_PER_TASK"))?;
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["--details", "show", "job"]).arg(variable("SLURM_JOB_ID")?).stdin(Stdio::null());
    let report = scontrol.output().map(|output| output.stdout).unwrap_or_default();
    let counts = gpu_counts(&String::from_utf8_lossy(&report), nodes);
    let (fewest, most) = (counts.iter().min(), counts.iter().max());
    if fewest.is_none() || fewest != most {
        log::raw(
            b"gaspi_run: the ranks may not get all of the job's GPUs, since Slurm does not show the \
              same number on every node; allocate them with --gpus-per-node, or start with srun\n",
        );
    }
    fewest.map(|count| format!("--gpus-per-node={count}"))
}

/// The counts for any of `nodes`, from lines such as `Nodes=n[1-2] Mem=0 GRES=gpu:a100:4(IDX:0-3)`.
fn gpu_counts(report: &str, nodes: &[&str]) -> Vec<usize> {
    let count_of = |resource: &str| -> Option<usize> {
        resource.strip_prefix("gpu:")?.split('(').next()?.rsplit(':').next()?.parse().ok()
    };
    let count_on = |line: &str| {
        let field = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name));
        let listed = hostlist::names(field("Nodes=")?)?;
        listed.iter().find(|node| nodes.contains(&node.as_str()))?;
        Some(field("GRES=")?.split(',').filter_map(count_of).sum())
    };
    report.lines().filter_map(count_on).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_the_gpus_of_every_type_on_the_chosen_nodes() {
        let report = "NumNodes=4 JOB_GRES=gpu:9
            Nodes=n[1-2] CPU_IDs=0-3 GRES=gpu:a100:2(IDX:0,2),nic:1,gpu:t4:1(IDX:3)
            Nodes=n3 GRES=gpu:2(IDX:0-1)
            Nodes=n4 GRES=gpu:1(IDX:0)";
        assert_eq!(super::gpu_counts(report, &["n2", "n3"]), [3, 2]);
    }
}
