//! A running benchmark program. `programs/serve.h` describes its side.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

/// Longer than any start or request takes, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// A launcher and a private folder for its output. Dropping it ends the launcher and its ranks.
struct Process {
    child: Child,
    folder: Folder,
}

struct Folder(PathBuf);

impl Folder {
    fn new() -> Result<Self> {
        // Only counts, so it orders nothing.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("gaspi-bench-{}-{}", process::id(), NEXT.fetch_add(1, Relaxed));
        let path = env::temp_dir().join(name);
        fs::create_dir(&path).with_context(|| format!("creating {}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Process {
    fn start(mut command: Command, folder: Folder) -> Result<Self> {
        let log = fs::File::create(folder.0.join("log"))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Self { child: command.spawn().with_context(|| format!("{command:?}"))?, folder })
    }

    fn ends_within(&mut self, limit: Duration) -> Result<bool> {
        if self.child.try_wait()?.is_none() {
            let ended = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
            poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&Timespec::try_from(limit)?))?;
        }
        Ok(self.child.try_wait()?.is_some())
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.0.join("log")).unwrap_or_default()).into()
    }

    fn failure(&self, what: impl std::fmt::Display) -> anyhow::Error {
        let log: String = self.log().lines().take(12).map(|it| format!("\n    {it}")).collect();
        anyhow!("{what}{log}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Launchers pass SIGTERM on to their ranks, and remove their files.
        for signal in [Signal::TERM, Signal::KILL] {
            if matches!(self.child.try_wait(), Ok(None)) {
                let _ = kill_process(Pid::from_child(&self.child), signal);
                let _ = self.ends_within(Duration::from_secs(10));
            }
        }
    }
}

/// The seconds that an empty job takes, or `None` if it was stopped at `limit`.
pub fn time_empty_job(command: Command, limit: Duration) -> Result<Option<f64>> {
    let folder = Folder::new()?;
    let start = Instant::now();
    let mut process = Process::start(command, folder)?;
    if !process.ends_within(limit)? {
        return Ok(None);
    }
    let seconds = start.elapsed().as_secs_f64();
    let has_run = process.child.wait()?.success() && process.log().contains("the empty job ran");
    ensure!(has_run, process.failure("the empty job failed"));
    Ok(Some(seconds))
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub seconds: f64,
    pub operations: f64,
}

/// Ranks that sleep until they are asked to run a kernel.
pub struct Job {
    ranks: Vec<BufReader<UnixStream>>,
    process: Process,
}

impl Job {
    /// `command` makes the command line from the path of the socket.
    pub fn start(ranks: usize, command: impl FnOnce(&Path) -> Command) -> Result<Self> {
        let folder = Folder::new()?;
        let socket = folder.0.join("socket");
        let listener = UnixListener::bind(&socket)?;
        listener.set_nonblocking(true)?;
        let mut job =
            Self { ranks: Vec::new(), process: Process::start(command(&socket), folder)? };

        let deadline = Instant::now() + PATIENCE;
        while job.ranks.len() < ranks {
            if let Ok((stream, _)) = listener.accept() {
                stream.set_read_timeout(Some(PATIENCE))?;
                job.ranks.push(BufReader::new(stream));
            } else if job.process.child.try_wait()?.is_some() || Instant::now() > deadline {
                bail!(job.process.failure("the job did not start"));
            } else {
                thread::sleep(Duration::from_millis(2));
            }
        }
        Ok(job)
    }

    /// Gives the slowest rank's timing, or `None` if the program lacks the kernel.
    pub fn run(&mut self, kernel: &str, size: usize, count: u64) -> Result<Option<Timing>> {
        let request = format!("{kernel} {size} {count}\n");
        self.ask(&request, count).map_err(|error| self.process.failure(error))
    }

    fn ask(&mut self, request: &str, count: u64) -> Result<Option<Timing>> {
        for rank in &mut self.ranks {
            rank.get_mut().write_all(request.as_bytes())?;
        }
        let mut timings = Vec::new();
        for rank in &mut self.ranks {
            let mut reply = String::new();
            ensure!(rank.read_line(&mut reply).context("no answer")? > 0, "a rank has ended");
            if let Some((seconds, operations)) = reply.trim_end().split_once(' ') {
                let operations = operations.parse::<f64>()? * count as f64;
                timings.push(Timing { seconds: seconds.parse()?, operations });
            }
        }
        Ok(timings.into_iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds)))
    }

    /// Tells the ranks to finish, without waiting for them.
    pub fn hang_up(&mut self) {
        self.ranks.clear();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.hang_up();
        let _ = self.process.ends_within(Duration::from_secs(3));
    }
}
