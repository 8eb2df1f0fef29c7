//! Running a command under a watchdog.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};

use super::paths::unique;
use super::{Output, Prefix, Scratch};

/// Far more than any test needs, even on a loaded machine.
const WATCHDOG: Duration = Duration::from_secs(300);
/// The variable by which a command's descendants are known, whatever group or session they join.
pub const MARK: &str = "WATCHED_COMMAND";

/// Waits until `probe` gives something, and fails the test if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(Instant::now() + WATCHDOG, probe).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

fn poll<T>(deadline: Instant, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || Instant::now() > deadline {
            return found;
        }
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}

/// Sends a signal to a process that the test started.
pub fn signal(pid: u32, signal: Signal) {
    // It may have ended by itself.
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// A command to run. It inherits the environment, except for what would steer gaspi-rs.
#[derive(Debug)]
pub struct Run {
    command: Command,
    watchdog: Duration,
    stdin: Vec<u8>,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        // Cargo's library path holds a build of the library that is not the one under test.
        let steering = ["GASPI_", "FI_", "PMI", "SLURM_", "LD_LIBRARY_PATH"];
        for (name, _) in env::vars_os() {
            if steering.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        Self { command, watchdog: WATCHDOG, stdin: Vec::new() }
    }

    /// A tool of the current prefix, such as `gaspi_run`.
    pub fn tool(name: &str) -> Self {
        Self::new(Prefix::current().bin(name))
    }

    /// `gaspi_run -n RANKS PROGRAM`.
    pub fn job(ranks: usize, program: impl AsRef<OsStr>) -> Self {
        Self::tool("gaspi_run").arg("-n").arg(ranks.to_string()).arg(program)
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.with(|command| command.args(args))
    }

    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.with(|command| command.env(name, value))
    }

    pub fn dir(self, folder: impl AsRef<Path>) -> Self {
        self.with(|command| command.current_dir(folder))
    }

    /// Any other change to the command.
    pub fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    /// Input for the command, no larger than a pipe's buffer unless the command reads it.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: input.into(), ..self }
    }

    pub fn watchdog(self, watchdog: Duration) -> Self {
        Self { watchdog, ..self }
    }

    /// Starts the command as the leader of a new process group.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let (files, mark, description) = (Scratch::new(), unique(), self.describe());
        let log = |name| File::options().create(true).append(true).open(files.join(name)).unwrap();
        self.command.env(MARK, &mark).process_group(0);
        let heed_interrupts = || {
            // A shell starts background commands, perhaps this suite, with SIGINT and SIGQUIT ignored.
            for signal in [libc::SIGINT, libc::SIGQUIT] {
                // SAFETY: the default action needs no handler.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec.
        unsafe { self.command.pre_exec(heed_interrupts) };
        self.command.stdin(Stdio::piped()).stdout(log("stdout")).stderr(log("stderr"));
        let mut child = match self.command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {description}: {error}"),
        };
        // The command need not read its input.
        let _ = child.stdin.as_mut().unwrap().write_all(&self.stdin);
        Running { child, files, mark, description, start: Instant::now(), watchdog: self.watchdog }
    }

    /// Runs to the end, with any status. Fails the test if the watchdog expires.
    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn succeeds(self) -> Output {
        self.output().assert_success()
    }

    #[track_caller]
    pub fn fails(self) -> Output {
        let output = self.output();
        assert!(!output.status.success(), "the command should have failed\n{output}");
        output
    }

    fn describe(&self) -> String {
        let set = self.command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let set = set.map(|(name, value)| format!("{}={value:?}", name.display()));
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        set.chain(words.map(|word| format!("{word:?}"))).collect::<Vec<_>>().join(" ")
    }
}

/// A command that has started. Dropping it kills whatever is left of it.
#[derive(Debug)]
pub struct Running {
    child: Child,
    files: Scratch,
    mark: String,
    description: String,
    start: Instant,
    watchdog: Duration,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Waits until `probe` gives something. Fails the test if the command ends first.
    #[track_caller]
    pub fn wait_until<T>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        let outcome = poll(self.start + self.watchdog, || {
            let ended = self.child.try_wait().unwrap().is_some();
            probe(self).map(Some).or(ended.then_some(None))
        });
        match outcome.flatten() {
            Some(found) => found,
            None => self.give_up(what),
        }
    }

    /// Waits until `count` whole lines of stdout start with `start`, and gives the rest of each.
    #[track_caller]
    pub fn wait_for_lines(&mut self, start: &str, count: usize) -> Vec<String> {
        self.wait_until(&format!("{count} lines that start with {start:?}"), |running| {
            let text = running.stdout();
            let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            let found: Vec<_> =
                lines.filter_map(|it| Some(it.strip_prefix(start)?.into())).collect();
            (found.len() >= count).then_some(found)
        })
    }

    /// Closes its input and waits for its end. Descendants live on until the drop.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.child.stdin = None;
        if poll(self.start + self.watchdog, || self.child.try_wait().unwrap()).is_none() {
            self.give_up("the command to end");
        }
        self.collect()
    }

    /// The command and its descendants that still run, as long as they keep their environment.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("{MARK}={}", self.mark);
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let marked = |all: Vec<u8>| all.split(|byte| *byte == 0).any(|it| it == mark.as_bytes());
        pids.filter(|pid| fs::read(format!("/proc/{pid}/environ")).is_ok_and(marked)).collect()
    }

    #[track_caller]
    fn give_up(&mut self, what: &str) -> ! {
        let left: String = self.processes().into_iter().map(describe_process).collect();
        self.kill();
        panic!("gave up waiting for {what}\n{}--- still running\n{left}", self.collect());
    }

    fn collect(&mut self) -> Output {
        Output {
            command: self.description.clone(),
            status: self.child.wait().unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            elapsed: self.start.elapsed(),
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.files.join(name)).unwrap()).into_owned()
    }

    fn kill(&mut self) {
        // Once the leader is reaped, its id may be another group's.
        if self.child.try_wait().unwrap().is_none() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        poll(Instant::now() + WATCHDOG, || {
            let left = self.processes();
            left.iter().for_each(|pid| signal(*pid, Signal::KILL));
            left.is_empty().then_some(())
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A process's command line, and where each of its threads sleeps.
fn describe_process(pid: u32) -> String {
    let read =
        |path: &Path| fs::read_to_string(path).unwrap_or_default().replace(['\0', '\n'], " ");
    let process = Path::new("/proc").join(pid.to_string());
    let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    let threads = threads.map(|it| read(&it.path().join("comm")) + &read(&it.path().join("wchan")));
    format!("{pid}: {}{:?}\n", read(&process.join("cmdline")), threads.collect::<Vec<_>>())
}
