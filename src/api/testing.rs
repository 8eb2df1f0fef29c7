//! Runs the body of a `#[test]` on several ranks, under plain `cargo test` and with no launcher.
//!
//! ```no_run
//! use gaspi_rs::{Operation, Timeout, testing};
//!
//! #[test]
//! fn ranks_add_up() {
//!     testing::run(4, |job| {
//!         let mut sum = [u32::from(job.rank())];
//!         job.world().allreduce(&mut sum, Operation::Sum, Timeout::BLOCK)?;
//!         assert_eq!(sum, [6]);
//!         Ok(())
//!     });
//! }
//! ```
//!
//! Each rank is a new process of the test program, which runs the same test from its start. So
//! code before the call runs on every rank too, and code after it only in the test itself.
#![allow(clippy::test_attr_in_doctest)]

use std::cell::Cell;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::rand::{GetRandomFlags, getrandom};

use super::job::Job;
use super::options::JobOptions;
use crate::{Rank, Result, Timeout};

/// Set in the ranks: which of the test's calls of [`Ranks::run`] they are for, from 0.
const CALL: &str = "GASPI_RS_TEST_CALL";
/// Set in the ranks: the file that a rank creates once its body has succeeded.
const SUCCESS_FILE: &str = "GASPI_RS_TEST_SUCCESS_FILE";
const POLL_INTERVAL: Duration = Duration::from_millis(5);

thread_local! {
    /// How many jobs this test has asked for. Each test has a thread of its own.
    static CALLS: Cell<u32> = const { Cell::new(0) };
}

/// Runs `body` on `ranks` ranks, for at most 60 seconds. See [`Ranks::run`].
#[track_caller]
pub fn run(ranks: Rank, body: impl FnOnce(&Job) -> Result<()>) {
    Ranks::new(ranks).run(body);
}

/// A job for a test, for when the defaults of [`run`] do not fit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ranks {
    count: Rank,
    timeout: Duration,
    options: JobOptions,
}

impl Ranks {
    /// A job of `count` ranks on this host.
    pub fn new(count: Rank) -> Self {
        Self { count, timeout: Duration::from_secs(60), options: JobOptions::new() }
    }

    /// How long the job may take.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The limits with which the ranks join.
    pub fn options(self, options: JobOptions) -> Self {
        Self { options, ..self }
    }

    /// Runs `body` on every rank, and prints what they printed. Call it from the test's own thread.
    ///
    /// # Panics
    /// If a rank panics, returns an error or dies, or the time runs out. The other ranks are then
    /// killed, and the message holds each rank's output.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&Job) -> Result<()>) {
        let call = CALLS.replace(CALLS.get() + 1).to_string();
        match env::var(CALL) {
            Ok(wanted) if wanted == call => self.be_a_rank(body),
            // This process is a rank of a later call.
            Ok(_) => {}
            Err(_) => {
                assert!(self.count > 0, "a job needs at least one rank");
                let mut job = Processes::start(self.count, &call).expect("starting the ranks");
                let failure = job.wait(self.timeout).expect("waiting for the ranks");
                let output = job.output();
                match failure {
                    Some(failure) => panic!("{failure}\n{output}"),
                    None => print!("{output}"),
                }
            }
        }
    }

    fn be_a_rank(&self, body: impl FnOnce(&Job) -> Result<()>) -> ! {
        let job = Job::init_with(&self.options, Timeout::BLOCK).unwrap_or_else(|error| {
            eprintln!("joining the job failed: {error}");
            process::exit(1)
        });
        match panic::catch_unwind(AssertUnwindSafe(|| body(&job))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                eprintln!("Error: {error}");
                process::exit(1)
            }
            // The panic hook has printed the message.
            Err(_) => process::exit(101),
        }
        drop(job);
        let recorded = env::var_os(SUCCESS_FILE).is_some_and(|path| File::create(path).is_ok());
        process::exit(if recorded { 0 } else { 1 })
    }
}

/// The ranks' processes and files, which are removed on drop.
struct Processes {
    folder: PathBuf,
    ranks: Vec<Child>,
}

impl Processes {
    fn start(count: Rank, call: &str) -> io::Result<Self> {
        let thread = thread::current();
        // The test harness names each test's thread after the test.
        let test = thread.name().filter(|name| *name != "main");
        let test = test.ok_or_else(|| io::Error::other("this is not the thread of a #[test]"))?;

        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::empty())?;
        let folder = env::temp_dir().join(format!("gaspi-test-{:x}", u64::from_ne_bytes(random)));
        DirBuilder::new().mode(0o700).create(&folder)?;
        let mut job = Self { folder, ranks: Vec::new() };

        // The ranks find each other by the path of this file, so tests can run side by side.
        let machines = job.folder.join("machines");
        fs::write(&machines, "localhost\n".repeat(count.into()))?;
        for rank in 0..count.into() {
            let output = File::create(job.file("output", rank))?;
            let mut command = Command::new(env::current_exe()?);
            command.args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
            command.env(CALL, call).env(SUCCESS_FILE, job.file("success", rank));
            command.env("GASPI_RANK", rank.to_string()).env("GASPI_SOCKET", rank.to_string());
            command.env("GASPI_NRANKS", count.to_string()).env("GASPI_MFILE", &machines);
            command.env_remove("GASPI_RS_TICKET");
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
            // SAFETY: the closure makes one system call, which is safe between fork and exec.
            unsafe {
                command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?))
            };
            job.ranks.push(command.spawn()?);
        }
        Ok(job)
    }

    fn file(&self, name: &str, rank: usize) -> PathBuf {
        self.folder.join(format!("{name}-{rank}"))
    }

    /// Waits until all ranks have succeeded, or describes what went wrong.
    fn wait(&mut self, timeout: Duration) -> io::Result<Option<String>> {
        let start = Instant::now();
        loop {
            let (mut running, mut failures) = (Vec::new(), Vec::new());
            for rank in 0..self.ranks.len() {
                match self.ranks[rank].try_wait()? {
                    None => running.push(rank),
                    Some(status) if status.success() && self.file("success", rank).exists() => {}
                    Some(status) => failures.push(format!("rank {rank} did not finish ({status})")),
                }
            }
            if !failures.is_empty() {
                return Ok(Some(failures.join(", ")));
            } else if running.is_empty() {
                return Ok(None);
            } else if start.elapsed() >= timeout {
                return Ok(Some(format!("ranks {running:?} were still running after {timeout:?}")));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn output(&self) -> String {
        let of_rank = |rank| {
            let bytes = fs::read(self.file("output", rank)).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start().trim_start_matches("running 1 test").trim();
            (!text.is_empty()).then(|| format!("--- rank {rank}\n{text}\n"))
        };
        (0..self.ranks.len()).filter_map(of_rank).collect()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for rank in &mut self.ranks {
            let _ = rank.kill();
        }
        for rank in &mut self.ranks {
            let _ = rank.wait();
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}
