//! A child process of the launcher: this host's agent, a remote shell, or `srun`.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, kill_process_group, setrlimit, waitpid,
};

use crate::tools::messages::Exit;
use crate::tools::signals;

/// How long it has to exit after its work is done, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Child {
    /// For messages.
    pub name: String,
    pub pid: Pid,
    /// Set once it is reaped, after which its pid may be reused.
    ending: Mutex<Option<Exit>>,
}

impl Child {
    pub fn new(name: String, pid: Pid) -> Self {
        Self { name, pid, ending: Mutex::new(None) }
    }

    /// Starts a command in a session of its own, with pipes for its standard streams. It gets
    /// SIGTERM when the calling thread ends.
    pub fn spawn(
        mut command: Command,
        descriptor_limit: Rlimit,
    ) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let launcher = std::process::id();
        let prepare = move || {
            // Without a terminal, ssh fails where it would ask a question, and gets no Ctrl-C.
            rustix::process::setsid()?;
            setrlimit(Resource::Nofile, descriptor_limit)?;
            signals::prepare_child(launcher, libc::SIGTERM)
        };
        // SAFETY: `prepare` makes only system calls, which are safe after a fork.
        let started = unsafe { command.pre_exec(prepare) }.spawn()?;
        let child =
            Self::new(command.get_program().display().to_string(), Pid::from_child(&started));
        match (started.stdin, started.stdout, started.stderr) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, stdin, stdout, stderr)),
            _ => unreachable!("its streams are piped"),
        }
    }

    /// Signals the process group that it leads.
    pub fn signal(&self, signal: Signal) {
        let ending = self.ending.lock().expect("a panic aborts");
        if ending.is_none() {
            let _ = kill_process_group(self.pid, signal);
        }
    }

    /// For a child that is sure to exit now.
    pub fn wait(&self) -> Exit {
        self.reap(WaitOptions::empty()).unwrap_or(Exit::Lost)
    }

    /// For a child that may hang.
    pub fn wait_or_kill(&self) -> Exit {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
        loop {
            if let Some(ending) = self.reap(WaitOptions::NOHANG) {
                return ending;
            }
            if start.elapsed() > 2 * EXIT_TIMEOUT {
                self.signal(Signal::KILL);
            } else if start.elapsed() > EXIT_TIMEOUT {
                self.signal(Signal::TERM);
            }
            std::thread::sleep(pause);
            pause = (pause + pause / 2).min(Duration::from_millis(50));
        }
    }

    fn reap(&self, options: WaitOptions) -> Option<Exit> {
        let mut ending = self.ending.lock().expect("a panic aborts");
        if ending.is_none() {
            *ending = match retry_on_intr(|| waitpid(Some(self.pid), options)) {
                Ok(ended) => ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()).into()),
                Err(_) => Some(Exit::Lost),
            };
        }
        *ending
    }
}
