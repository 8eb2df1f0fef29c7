//! The CPUs that a thread may run on, and NUMA nodes.

use std::path::Path;
use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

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
