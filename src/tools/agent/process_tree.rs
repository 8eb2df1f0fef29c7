//! Every process below the agent. Orphans become its children, so none slips away, whatever session
//! or process group it has moved to.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{self, WaitId, WaitIdOptions, WaitOptions};

use crate::tools::messages::Exit;
use crate::tools::{processes, signals};

/// A process that outlasts SIGKILL for this long is another user's, or stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

pub fn adopt_orphans() -> rustix::io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))
}

/// One child that has ended, if any has.
pub fn reap() -> Option<(i32, Exit)> {
    let (pid, status) = process::wait(WaitOptions::NOHANG).ok()??;
    Some((pid.as_raw_nonzero().get(), ExitStatus::from_raw(status.as_raw()).into()))
}

pub fn is_empty() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    process::waitid(WaitId::All, peek).is_err()
}

/// Sends every process these signals. If `/proc` cannot list them, only the `known` ones get them.
pub fn signal(sequence: &[i32], known: impl Iterator<Item = i32>) {
    let mut pids = processes::descendants();
    if pids.is_empty() {
        pids.extend(known);
    }
    for pid in pids {
        sequence.iter().for_each(|signal| signals::send(pid, *signal));
    }
}

/// Kills and reaps them all.
pub fn kill(mut known: Vec<i32>, mut reaped: impl FnMut(i32, Exit)) {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(500));
    while !is_empty() && start.elapsed() < KILL_TIMEOUT {
        signal(&[libc::SIGKILL], known.drain(..));
        std::thread::sleep(pause);
        pause += pause / 2;
        while let Some((pid, ending)) = reap() {
            reaped(pid, ending);
        }
    }
}
