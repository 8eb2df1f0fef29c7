//! The launcher's child that leads to a host: the agent itself, or a remote shell.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};

use crate::tools::messages::Ending;

/// How long it has to exit after its output has ended.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Carrier {
    /// For messages.
    pub name: String,
    pub pid: Pid,
    /// Set once it is reaped, after which its number may be another's.
    ending: Mutex<Option<Ending>>,
}

impl Carrier {
    pub fn new(name: String, pid: Pid) -> Self {
        Self { name, pid, ending: Mutex::new(None) }
    }

    /// Signals the process group that it leads.
    pub fn signal(&self, signal: Signal) {
        let ending = self.ending.lock().expect("a panic aborts");
        if ending.is_none() {
            let _ = kill_process_group(self.pid, signal);
        }
    }

    /// For a child that is sure to exit now.
    pub fn wait(&self) -> Ending {
        self.reap(WaitOptions::empty()).unwrap_or(Ending::Lost)
    }

    /// For a child that may hang.
    pub fn wait_or_kill(&self) -> Ending {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
        loop {
            if let Some(ending) = self.reap(WaitOptions::NOHANG) {
                return ending;
            }
            if start.elapsed() > EXIT_PATIENCE {
                self.signal(Signal::KILL);
            }
            std::thread::sleep(pause);
            pause = (pause + pause / 2).min(Duration::from_millis(50));
        }
    }

    fn reap(&self, options: WaitOptions) -> Option<Ending> {
        let mut ending = self.ending.lock().expect("a panic aborts");
        if ending.is_none() {
            *ending = match retry_on_intr(|| waitpid(Some(self.pid), options)) {
                Ok(ended) => ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()).into()),
                Err(_) => Some(Ending::Lost),
            };
        }
        *ending
    }
}
