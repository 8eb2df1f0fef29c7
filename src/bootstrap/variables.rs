//! Start-up from GPI-2's environment variables alone.
//!
//! Rank 0 is the root. The ranks of its host connect to a Unix socket. The others may have no machine
//! file to find it in, so they listen on `sn_port` plus their local rank, and it connects to them.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::backend::Backend;
use super::tcp::{self, Endpoint, Plan, Target, TcpBackend};
use super::{environment, hosts, machinefile};
use crate::error::{ensure, error};
use crate::wire::Wire;
use crate::{Rank, Result};

pub const NAMES: [&str; 4] = ["GASPI_RANK", "GASPI_NRANKS", "GASPI_SOCKET", "GASPI_MFILE"];
/// How long rank 0 waits before it tries TCP on its own host. That is needed only for a rank whose
/// `GASPI_MFILE` is another path, and so gives another name to the Unix socket.
const LOOPBACK_DELAY: Duration = Duration::from_millis(100);

pub fn backend(sn_port: u32) -> Result<Box<dyn Backend>> {
    let (set, unset): (Vec<_>, Vec<_>) =
        NAMES.into_iter().partition(|name| environment::text(name).is_some());

    let (set, unset) = (set.join(", "), unset.join(", "));
    ensure!(unset.is_empty(), Environment, "the environment has {set} but lacks {unset}");
    let (rank, size) = environment::rank_and_size("GASPI_RANK", "GASPI_NRANKS")?;
    let local_rank = environment::number("GASPI_SOCKET", 0..=Rank::MAX - 1)?;
    let file = PathBuf::from(std::env::var_os("GASPI_MFILE").unwrap_or_default());

    let mut plan = Plan::new(format!("sn_port {sn_port}"), rank, size, rank == 0)?;
    plan.busy_hint = "jobs that start together on a host need different values of sn_port";
    // Two jobs may give one relative name to different files.
    let path = file.canonicalize().or_else(|_| std::path::absolute(&file)).unwrap_or(file.clone());
    let local = plan.local_endpoint(path.as_os_str().as_bytes());
    if size == 1 {
        read_hosts(&mut plan, &file)?;
    }
    Ok(TcpBackend::boxed(plan, move |plan| {
        if plan.is_root {
            plan.listen.push(vec![local]);
            plan_connections(plan, &file, sn_port)
        } else {
            plan.targets.push(Target::new("this host", vec![local], None));
            plan_listening(plan, &file, sn_port, local_rank)
        }
    }))
}

/// The host of each rank.
fn read_hosts(plan: &mut Plan, file: &Path) -> Result<Vec<String>> {
    let mut names = machinefile::read(file)?;
    let (listed, size, file) = (names.len(), usize::from(plan.size), file.display());
    ensure!(listed >= size, Environment, "GASPI_NRANKS is {size}, but {file} lists {listed}");
    names.truncate(size);
    plan.layout = Some(tcp::digest(&[], &names.to_bytes()));
    Ok(names)
}

fn distinct(names: &[String]) -> Vec<String> {
    names.iter().collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// Plans a connection to each rank. If a host has no address, the others stay in the plan, so that
/// they can be told the error.
fn plan_connections(plan: &mut Plan, file: &Path, sn_port: u32) -> Result<()> {
    let names = read_hosts(plan, file)?;
    // The first host is this one, whatever its name resolves to.
    let mut others = distinct(&names);
    others.retain(|name| *name != names[0]);
    let mut addresses: HashMap<_, _> = others.iter().zip(hosts::locate(&others)).collect();
    addresses.insert(&names[0], Ok(vec![hosts::HERE]));

    let mut ranks_on = HashMap::from([(hosts::HERE, 1)]);
    let mut plan_connection = |name: &String, rank| {
        let addresses = addresses[name].as_ref().map_err(Clone::clone)?;
        let earlier = ranks_on.entry(addresses[0]).or_default();
        let port = port(sn_port, std::mem::replace(earlier, *earlier + 1));
        let is_here = addresses[0] == hosts::HERE;
        if port.is_ok() || !is_here {
            let port = port?;
            let endpoints = addresses.iter().map(|ip| Endpoint::Tcp((*ip, port).into())).collect();
            let delay = if is_here { LOOPBACK_DELAY } else { Duration::ZERO };
            plan.targets.push(Target::new(name, endpoints, Some(rank)).after(delay));
        }
        Ok(())
    };
    let outcomes: Vec<_> =
        names[1..].iter().zip(1..).map(|(it, rank)| plan_connection(it, rank)).collect();
    outcomes.into_iter().collect()
}

fn plan_listening(plan: &mut Plan, file: &Path, sn_port: u32, local_rank: Rank) -> Result<()> {
    // If the file is a pipe, only rank 0 may read it.
    let names = file.is_file().then(|| read_hosts(plan, file).ok()).flatten();
    let are_local = |names: &[String]| !hosts::which_are_local(&distinct(names)).contains(&false);
    if let Some(names) = names.filter(|names| are_local(&names[..1])) {
        if are_local(&names) {
            return Ok(());
        }
        plan.must_listen = false;
    }
    plan.listen.push(vec![Endpoint::any_address(port(sn_port, local_rank)?)]);
    Ok(())
}

fn port(sn_port: u32, local_rank: Rank) -> Result<u16> {
    u16::try_from(sn_port + u32::from(local_rank)).map_err(|_| {
        error!(ControlPort, "sn_port {sn_port} plus the local rank {local_rank} is not a TCP port")
    })
}
