//! Which cores each rank of this host is bound to.

use std::collections::BTreeMap;
use std::fs;

use rustix::thread::CpuSet;

use crate::Result;
use crate::error::ensure;
use crate::os::numa;
use crate::tools::messages::Binding;

#[derive(Clone)]
struct Core {
    numa_node: usize,
    /// Its hardware threads.
    cpus: Vec<usize>,
}

/// The CPUs of each of `ranks` local ranks, or nothing if they are not to be bound.
pub fn assign(binding: Binding, ranks: usize) -> Result<Vec<CpuSet>> {
    let shares = match binding {
        Binding::None => Vec::new(),
        Binding::RoundRobin => {
            allowed_cores().into_iter().map(|core| core.cpus).cycle().take(ranks).collect()
        }
        Binding::Exclusive { cores } => exclusive(allowed_cores(), ranks, cores.into())?,
    };
    let as_set = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().for_each(|cpu| set.set(cpu));
        set
    };
    Ok(shares.into_iter().map(as_set).collect())
}

/// Gives each rank `each` cores of its own. A rank spans NUMA nodes only when no node has enough
/// cores left for it.
fn exclusive(mut cores: Vec<Core>, ranks: usize, each: usize) -> Result<Vec<Vec<usize>>> {
    let (needed, available) = (ranks * each, cores.len());
    ensure!(
        needed <= available,
        General,
        "--cpus-per-rank {each} needs {needed} cores for this host's ranks, but the job may use \
         {available} (the hardware threads of a core count as one)"
    );
    cores.sort_by_key(|core| core.numa_node);
    let (mut within_nodes, mut spare) = (Vec::new(), Vec::new());
    for node in cores.chunk_by(|core, next| core.numa_node == next.numa_node) {
        let (whole, rest) = node.split_at(node.len() - node.len() % each);
        within_nodes.extend(whole);
        spare.extend(rest);
    }
    let ordered = [within_nodes, spare].concat();
    let cpus = |share: &[&Core]| share.iter().flat_map(|core| core.cpus.clone()).collect();
    Ok(ordered.chunks(each).take(ranks).map(cpus).collect())
}

/// The cores that this process may use, in the order of their first CPUs.
fn allowed_cores() -> Vec<Core> {
    let mut by_siblings = BTreeMap::new();
    for cpu in numa::allowed_cpus() {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let siblings = fs::read_to_string(format!("{folder}/topology/thread_siblings_list"));
        let core = by_siblings.entry(siblings.unwrap_or_else(|_| cpu.to_string()));
        let new = || Core { numa_node: numa_node(&folder).unwrap_or(0), cpus: Vec::new() };
        core.or_insert_with(new).cpus.push(cpu);
    }
    let mut cores: Vec<Core> = by_siblings.into_values().collect();
    cores.sort_by_key(|core| core.cpus[0]);
    cores
}

/// A CPU's folder in sysfs has an entry such as `node1`, unless the kernel lacks NUMA.
fn numa_node(cpu_folder: &str) -> Option<usize> {
    let mut entries = fs::read_dir(cpu_folder).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_whole_cores_and_span_numa_nodes_last() {
        // Two nodes whose cores alternate. Core i has the hardware threads i and i + 10.
        let cores = || (0..6).map(|i| Core { numa_node: i % 2, cpus: vec![i, i + 10] }).collect();
        let pairs = exclusive(cores(), 3, 2).unwrap();
        assert_eq!(pairs, [[0, 10, 2, 12], [1, 11, 3, 13], [4, 14, 5, 15]]);
        assert_eq!(exclusive(cores(), 1, 4).unwrap(), [[0, 10, 2, 12, 4, 14, 1, 11]]);
        assert!(exclusive(cores(), 2, 4).is_err());
    }
}
