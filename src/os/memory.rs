//! How much memory this process can have, and files that live in it.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// The largest file that this process may make.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Refuses a size at which the kernel would raise SIGXFSZ.
pub fn check_file_size(size: u64) -> Result<()> {
    let limit = file_size_limit();
    ensure!(
        size <= limit,
        Memory,
        "{size} bytes of shared memory exceed ulimit -f ({limit} bytes)"
    );
    Ok(())
}

/// A file of zeros with no name, which costs nothing until it is touched and cannot shrink.
pub fn sparse_file(name: &str, size: u64) -> Result<OwnedFd> {
    check_file_size(size)?;
    let make = || {
        let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, size)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK).map(|()| file)
    };
    make().map_err(|error| Error::os(ErrorKind::Memory, "creating shared memory", error))
}

/// Refuses a size that could never be backed, naming the limit.
pub fn check_capacity(size: u64) -> Result<()> {
    // No process that got this far has a lower limit, and reading the limits takes system calls.
    if size <= 1 << 20 {
        return Ok(());
    }
    let system = rustix::system::sysinfo();
    let unit = u64::from(system.mem_unit);
    let (memory, swap) = (system.totalram as u64 * unit, system.totalswap as u64 * unit);
    let total = memory + swap;
    ensure!(size <= total, Memory, "{size} bytes exceed this host's memory and swap ({total})");
    let limit = cgroup_limit(swap).unwrap_or(u64::MAX);
    ensure!(size <= limit, Memory, "{size} bytes exceed the cgroup's memory limit ({limit})");
    Ok(())
}

/// The tightest limit on memory plus swap of this process's cgroup and its parents.
fn cgroup_limit(swap: u64) -> Option<u64> {
    let number = |folder: &Path, name: &str| {
        fs::read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok()
    };
    let limit = |folder: &Path| match number(folder, "memory.max") {
        Some(memory) => {
            Some(memory.saturating_add(number(folder, "memory.swap.max").unwrap_or(swap).min(swap)))
        }
        None => {
            let memory = number(folder, "memory.limit_in_bytes")?.saturating_add(swap);
            Some(memory.min(number(folder, "memory.memsw.limit_in_bytes").unwrap_or(u64::MAX)))
        }
    };
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let root = match controllers {
            "" => Path::new("/sys/fs/cgroup"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                Path::new("/sys/fs/cgroup/memory")
            }
            _ => return None,
        };
        let folders = Path::new(path.trim_start_matches('/')).ancestors();
        folders.filter_map(|folder| limit(&root.join(folder))).min()
    });
    limits.min()
}
