//! Other processes, as `/proc` shows them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub parent: i32,
    /// In clock ticks since boot. With the pid, it names one process for good.
    pub started: u64,
    state: char,
    /// In clock ticks.
    processor_time: u64,
}

impl Process {
    pub fn find(pid: i32) -> Option<Self> {
        Self::read(Path::new(&format!("/proc/{pid}")))
    }

    /// From the folder of a process or of a thread.
    fn read(folder: &Path) -> Option<Self> {
        let stat = fs::read(folder.join("stat")).ok()?;
        // The command's name comes first, in brackets, and may hold anything.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        Some(Self {
            state: fields.first()?.chars().next()?,
            parent: fields.get(1)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
            processor_time: fields.get(11..13)?.iter().flat_map(|it| it.parse::<u64>()).sum(),
        })
    }

    pub fn is_stopped(self) -> bool {
        matches!(self.state, 'T' | 't')
    }

    pub fn has_ended(self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

/// A thread and how much it has run. Two readings are equal only if it has slept in between.
#[derive(PartialEq)]
pub struct Thread {
    /// In the thread's own pid namespace.
    pub id: u32,
    sleeps: Option<u64>,
    processor_time: u64,
}

/// The threads of a rank, without those that the library or libfabric has started.
pub fn program_threads(pid: i32) -> Option<Vec<Thread>> {
    let main_thread = Status::read(Path::new(&format!("/proc/{pid}")))?;
    let mut threads = Vec::new();
    for folder in fs::read_dir(format!("/proc/{pid}/task")).ok()? {
        let folder = folder.ok()?.path();
        let status = Status::read(&folder)?;
        // A thread inherits the name of the one that starts it, and a program may have any name.
        let name = status.field("Name");
        if name == main_thread.field("Name") || !name?.starts_with("gaspi-") {
            threads.push(Thread {
                id: status.own_view_of_id()?,
                sleeps: status.field("voluntary_ctxt_switches").and_then(|it| it.parse().ok()),
                processor_time: Process::read(&folder)?.processor_time,
            });
        }
    }
    Some(threads)
}

/// Whether a process's main thread is in a futex wait, as it is in a join, a lock or a barrier.
pub fn awaits_thread(pid: i32) -> bool {
    let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap_or_default();
    call.split(' ').next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex)
}

/// The number that a process knows itself by, which differs from `pid` in a container.
pub fn own_view_of_pid(pid: i32) -> Option<u32> {
    Status::read(Path::new(&format!("/proc/{pid}")))?.own_view_of_id()
}

/// The `status` file of a process or of a thread.
struct Status(String);

impl Status {
    fn read(folder: &Path) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(folder.join("status")).ok()?).into_owned()))
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    fn own_view_of_id(&self) -> Option<u32> {
        self.field("NSpid").or(self.field("Pid"))?.split_whitespace().last()?.parse().ok()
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
