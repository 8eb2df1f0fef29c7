//! The one `srun` that starts the agents on all nodes of a Slurm allocation.
//!
//! Slurm gives out the credentials for some networks, such as Slingshot, per job step. Ranks in
//! different steps could not reach each other.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{ChildStdin, Command};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rustix::process::Signal;

use super::child::Child;
use super::context::Context;
use super::reader::{self, STDERR_TIMEOUT};
use crate::tools::failed;
use crate::tools::step_link::Announcement;
use crate::{Result, os};

/// Takes one node's announcement, or the reason why there will be none.
pub type Waiter = Sender<Result<Announcement, String>>;

pub struct SlurmStep {
    srun: Arc<Child>,
    /// Closing it dismisses the agents that still wait for the launcher to connect.
    stdin: ChildStdin,
}

impl SlurmStep {
    /// `waiters` has an entry for each node with ranks, under Slurm's name for it.
    pub fn start(
        srun: Command,
        mut waiters: HashMap<String, Waiter>,
        context: &Context,
    ) -> Result<Self> {
        let (srun, stdin, stdout, stderr) =
            Child::spawn(srun, context.descriptor_limit).map_err(failed("cannot start srun"))?;
        let stderr_open = reader::relay_stderr(stderr, "Slurm", context)?;
        let step = Self { srun: Arc::new(srun), stdin };
        let (srun, console) = (Arc::clone(&step.srun), Arc::clone(&context.console));
        os::thread::spawn("gaspi-srun", move || {
            for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
                let Some(announcement) = Announcement::parse(&line) else {
                    reader::quote_line(&console, "Slurm", &line);
                    continue;
                };
                if let Some(waiter) = waiters.remove(&announcement.node) {
                    let _ = waiter.send(Ok(announcement));
                }
            }
            for waiter in waiters.into_values() {
                let _ = stderr_open.recv_timeout(STDERR_TIMEOUT);
                let _ = waiter.send(Err(format!("srun {}", srun.wait_or_kill())));
            }
        })?;
        Ok(step)
    }

    /// Makes Slurm kill the agents and all that they have started.
    pub fn cancel(&self) {
        self.srun.signal(Signal::TERM);
    }

    /// Waits for `srun`, which would report a cancelled step if the launcher exited first.
    pub fn finish(self) {
        drop(self.stdin);
        self.srun.wait_or_kill();
    }
}
