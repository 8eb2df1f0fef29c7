//! Start-up under an `srun` that offers neither PMI nor PMIx.
//!
//! The first task of the first node is the root.

use crate::Result;
use crate::bootstrap::backend::Backend;
use crate::bootstrap::tcp::{Plan, TcpBackend};
use crate::bootstrap::{environment, hostlist, hosts};
use crate::error::error;

pub fn backend() -> Result<Box<dyn Backend>> {
    let step = environment::number("SLURM_STEP_ID", 0..=u32::MAX)?;
    let (rank, size) = environment::rank_and_size("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")?;
    let on_first_node = environment::number("SLURM_NODEID", 0..=u32::MAX)? == 0;
    let is_root = on_first_node && environment::number("SLURM_LOCALID", 0..=u32::MAX)? == 0;
    let list = environment::required("SLURM_STEP_NODELIST")?;
    let nodes = hostlist::names(&list)
        .ok_or_else(|| error!(Environment, "SLURM_STEP_NODELIST is {list:?}: not a node list"))?;
    let job = format!("Slurm step {}.{step}", environment::required("SLURM_JOB_ID")?);
    let plan = Plan::new(job, rank, size, is_root)?;
    Ok(TcpBackend::boxed(plan, move |plan| complete(plan, &nodes, on_first_node)))
}

fn complete(plan: &mut Plan, nodes: &[String], on_first_node: bool) -> Result<()> {
    if on_first_node {
        plan.find_root_here(&nodes[0], nodes.len() > 1);
    } else {
        plan.find_root_at(&nodes[0], &hosts::locate(&nodes[..1]).remove(0)?);
    }
    Ok(())
}
