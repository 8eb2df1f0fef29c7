//! Finds the processes of jobs by the ticket in their environment, never by their names.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use super::processes::{self, Process};
use super::signals;
use crate::Result;
use crate::bootstrap::protocol::Ticket;
use crate::bootstrap::token;

const SOCKET_PREFIX: &str = "gaspi-rs/agent/";
/// Each pass finds what was forked during the one before.
const PASSES_MAX: usize = 100;

/// The agent that started a process. Its socket's name says which it is.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub pid: i32,
    started: u64,
}

/// A socket name that makes this process the owner.
pub fn new_socket_name() -> Result<String> {
    let (namespace, pid) = (processes::pid_namespace(), processes::own_pid());
    let started = Process::find(pid).map_or(0, |process| process.started);
    Ok(format!("{SOCKET_PREFIX}{namespace}/{pid}/{started}/{:016x}", token::random()? as u64))
}

impl Owner {
    /// `None` unless the process is this user's and belongs to a job in this pid namespace.
    fn of(pid: i32) -> Option<Self> {
        let path = format!("/proc/{pid}/environ");
        if fs::metadata(&path).ok()?.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        let environment = fs::read(path).ok()?;
        let ticket = environment.split(|byte| *byte == 0).find_map(|entry| {
            entry.strip_prefix(Ticket::VARIABLE.as_bytes())?.strip_prefix(b"=")
        })?;
        let ticket = Ticket::parse(str::from_utf8(ticket).ok()?)?;
        let mut parts = ticket.socket.strip_prefix(SOCKET_PREFIX)?.split('/');
        if parts.next()?.parse() != Ok(processes::pid_namespace()) {
            return None;
        }
        Some(Self { pid: parts.next()?.parse().ok()?, started: parts.next()?.parse().ok()? })
    }

    pub fn is_running(self) -> bool {
        Process::find(self.pid)
            .is_some_and(|agent| agent.started == self.started && !agent.has_ended())
    }
}

/// This user's processes that belong to a job, apart from the caller.
pub fn find() -> impl Iterator<Item = (i32, Owner)> {
    let others = processes::all().into_iter().filter(|pid| *pid != processes::own_pid());
    others.filter_map(|pid| Some((pid, Owner::of(pid)?)))
}

/// Kills the processes of the chosen owners, and says how many they were.
pub fn kill(chosen: impl Fn(Owner) -> bool) -> usize {
    let mut killed = HashSet::new();
    for _ in 0..PASSES_MAX {
        let before = killed.len();
        for (pid, _) in find().filter(|(_, owner)| chosen(*owner)) {
            signals::send(pid, libc::SIGKILL);
            killed.insert(pid);
        }
        if killed.len() == before {
            break;
        }
    }
    killed.len()
}
