//! The CPUs that a thread may run on, and NUMA nodes.

use std::path::Path;
use std::{fs, io};

use libc::{MPOL_DEFAULT, MPOL_PREFERRED, c_int, c_uint, c_ulong};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::mapping::Mapping;

/// The calling thread's CPUs in ascending order. There is at least one.
pub fn allowed_cpus() -> Vec<usize> {
    match sched_getaffinity(None) {
        Ok(set) => (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect(),
        // The host has more CPUs than a set holds.
        Err(_) => (0..CpuSet::MAX_CPU).collect(),
    }
}

/// Pins the calling thread to the CPUs of a node.
pub fn pin_to_node(node: u16) -> io::Result<()> {
    let nodes = Path::new("/sys/devices/system/node");
    // A kernel without NUMA, or a container that hides it, has one node with every CPU.
    if node == 0 && !nodes.exists() {
        return Ok(());
    }
    let list = fs::read_to_string(nodes.join(format!("node{node}/cpulist")))
        .map_err(|error| io::Error::other(format!("this host shows no such node ({error})")))?;
    sched_setaffinity(None, &parse_list(&list))
        .map_err(|_| io::Error::other("this process may use none of its CPUs"))
}

/// Makes the pages of a shared mapping lie where the calling thread's own would, whoever touches
/// them first. Where that is undecided, or the system refuses, they lie with whoever does.
pub fn place_near_caller(mapping: &Mapping) {
    const BITS: usize = c_ulong::BITS as usize;
    const NODES_MAX: usize = 1024;
    let (mut mode, mut nodes): (c_int, [c_ulong; NODES_MAX / BITS]) = Default::default();
    // SAFETY: both outputs are writable, the second for that many bits.
    let status = unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut mode,
            &raw mut nodes,
            NODES_MAX,
            0usize,
            0usize,
        )
    };
    if status == 0 && mode == MPOL_DEFAULT {
        let Some(node) = only_node().filter(|node| *node < NODES_MAX) else { return };
        (mode, nodes[node / BITS]) = (MPOL_PREFERRED, 1 << (node % BITS));
    }
    let (start, length) = (mapping.bytes(0, 0), mapping.length());
    // SAFETY: the range is the mapping, and a policy changes no content.
    unsafe {
        libc::syscall(
            libc::SYS_mbind,
            start,
            length,
            mode as c_ulong,
            &raw const nodes,
            NODES_MAX,
            0usize,
        )
    };
}

/// The node that has all of the calling thread's CPUs.
fn only_node() -> Option<usize> {
    let (mut node, none) = (0 as c_uint, std::ptr::null_mut::<c_uint>());
    // SAFETY: `node` is writable, and the other arguments may be null.
    unsafe { libc::syscall(libc::SYS_getcpu, none, &raw mut node, none) };
    let list = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist")).ok()?;
    let cpus = parse_list(&list);
    allowed_cpus().iter().all(|cpu| cpus.is_set(*cpu)).then_some(node as usize)
}

/// Whether one of `cpus` is on the NUMA node of the PCI device at `address`.
pub fn device_is_near(address: &str, cpus: &[usize]) -> bool {
    let list = fs::read_to_string(format!("/sys/bus/pci/devices/{address}/local_cpulist"));
    let near = parse_list(&list.unwrap_or_default());
    cpus.iter().any(|&cpu| near.is_set(cpu))
}

/// Reads a list such as `0-3,8`.
fn parse_list(list: &str) -> CpuSet {
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1))
    });
    let mut set = CpuSet::new();
    ranges.flatten().for_each(|cpu| set.set(cpu));
    set
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists() {
        let cpus = |list| (0..CpuSet::MAX_CPU).filter(|&it| parse_list(list).is_set(it)).collect();
        let cases: [(_, Vec<usize>); 3] = [
            ("0-2,8,10-11\n", vec![0, 1, 2, 8, 10, 11]),
            ("\n", vec![]),
            ("1023-4095", vec![1023]),
        ];
        for (list, expected) in cases {
            let found: Vec<usize> = cpus(list);
            assert_eq!(found, expected);
        }
    }
}
