//! Start-up under an `srun` that offers neither PMI nor PMIx.
//!
//! The first task of the first node is the hub. The tasks of that node come to a local socket, and
//! the others to a TCP port that all can work out from the step's number.

use crate::Result;
use crate::error::error;
use crate::startup::source::Source;
use crate::startup::star::{self, Endpoint, Plan, Star, Target};
use crate::startup::{environment, hostlist, hosts};

/// Below the ports that Linux hands out by itself.
const PORTS: std::ops::Range<u16> = 20000..30000;
/// The hub takes the first that is free, and the others try them all.
const PORT_CHOICES: u8 = 4;

pub fn find() -> Result<Option<Box<dyn Source>>> {
    // A batch script has a task's variables too, but not this one.
    if environment::text("SLURM_STEP_NUM_TASKS").is_none() {
        return Ok(None);
    }
    let step = environment::number("SLURM_STEP_ID", 0..=u32::MAX)?;
    let (rank, size) = environment::rank_and_size("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")?;
    let on_first_node = environment::number("SLURM_NODEID", 0..=u32::MAX)? == 0;
    let is_hub = on_first_node && environment::number("SLURM_LOCALID", 0..=u32::MAX)? == 0;
    let list = environment::required("SLURM_STEP_NODELIST")?;
    let nodes = hostlist::names(&list)
        .ok_or_else(|| error!(Environment, "SLURM_STEP_NODELIST is {list:?}: not a node list"))?;
    let job = format!("Slurm step {}.{step}", environment::required("SLURM_JOB_ID")?);
    let ports = ports(&job);
    let plan = Plan::new(job, rank, size, is_hub)?;
    Ok(Some(Star::source(plan, move |plan| complete(plan, &nodes, on_first_node, ports))))
}

fn complete(plan: &mut Plan, nodes: &[String], on_first_node: bool, ports: Vec<u16>) -> Result<()> {
    let local = plan.local_endpoint(nodes[0].as_bytes());
    if plan.is_hub {
        plan.listen.push(vec![local]);
        if nodes.len() > 1 {
            plan.listen.push(ports.into_iter().map(Endpoint::any_address).collect());
        }
    } else if on_first_node {
        plan.targets.push(Target::new("this host", vec![local], None));
    } else {
        let addresses = hosts::locate(&nodes[..1]).remove(0)?;
        // A firewall may swallow calls, so no port waits for another.
        plan.targets.extend(ports.into_iter().map(|port| {
            let endpoints = addresses.iter().map(|ip| Endpoint::Tcp((*ip, port).into()));
            Target::new(&nodes[0], endpoints.collect(), None)
        }));
    }
    Ok(())
}

fn ports(job: &str) -> Vec<u16> {
    let offset = |choice| star::digest(&[choice], job.as_bytes()) % PORTS.len() as u128;
    (0..PORT_CHOICES).map(|choice| PORTS.start + offset(choice) as u16).collect()
}
