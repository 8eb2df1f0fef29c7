//! The cores that `--bind core` deals out.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs that this process may use, with the hardware threads of each core together.
pub fn allowed() -> rustix::io::Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None)?;
    let mut cores: Vec<(String, CpuSet)> = Vec::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)) {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = fs::read_to_string(path).unwrap_or_else(|_| cpu.to_string());
        let index = cores.iter().position(|(known, _)| *known == siblings).unwrap_or_else(|| {
            cores.push((siblings, CpuSet::new()));
            cores.len() - 1
        });
        cores[index].1.set(cpu);
    }
    Ok(cores.into_iter().map(|(_, cpus)| cpus).collect())
}
