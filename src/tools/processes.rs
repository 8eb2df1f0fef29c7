//! Other processes, as `/proc` shows them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub parent: i32,
    /// In clock ticks since boot. With the pid, it names one process for good.
    pub started: u64,
    state: char,
}

impl Process {
    pub fn find(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The command's name comes first, in brackets, and may hold anything.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        Some(Self {
            state: fields.first()?.chars().next()?,
            parent: fields.get(1)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }

    pub fn is_stopped(self) -> bool {
        matches!(self.state, 'T' | 't')
    }

    pub fn has_ended(self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

pub fn own_pid() -> i32 {
    std::process::id() as i32
}

/// Tells apart containers that share a network but number their processes separately.
pub fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino())
}

/// Every pid. Empty if `/proc` is that of another pid namespace, whose numbers mean others here.
pub fn all() -> Vec<i32> {
    if !proc_is_ours() {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn proc_is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == own_pid().to_string().as_str())
}

/// The children of this process's main thread, if the kernel lists them, or else all descendants.
pub fn children() -> Vec<i32> {
    match fs::read_to_string("/proc/thread-self/children") {
        Ok(list) if proc_is_ours() => list.split_whitespace().flat_map(str::parse).collect(),
        _ => descendants(),
    }
}

/// This process's descendants, parents first.
pub fn descendants() -> Vec<i32> {
    let mut children = HashMap::<i32, Vec<i32>>::new();
    for pid in all() {
        if let Some(process) = Process::find(pid) {
            children.entry(process.parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&own_pid()).unwrap_or_default();
    let mut visited = 0;
    while let Some(pid) = found.get(visited) {
        found.extend(children.remove(pid).unwrap_or_default());
        visited += 1;
    }
    found
}

/// Lifts the soft limit on descriptors, and gives the limit that children should get back.
pub fn raise_descriptor_limit() -> Rlimit {
    let before = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
    before
}
