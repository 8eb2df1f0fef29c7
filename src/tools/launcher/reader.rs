//! The threads that read from a host: its login's output, then its agent's reports.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;

use super::child::Child;
use super::console::Console;
use super::context::Context;
use super::events::Event;
use crate::bootstrap::frame::Decoder;
use crate::tools::messages::{self, GREETING_START, Report};
use crate::tools::orphans;
use crate::{Result, os};

/// The most that a login may print before the agent starts.
const BANNER_MAX: u64 = 64 << 10;
const ERROR_LINE_MAX: u64 = 4096;
/// How long to wait for the end of a failed command's stderr. A shared ssh connection never closes it.
pub const STDERR_TIMEOUT: Duration = Duration::from_millis(200);

/// Prints what a remote shell writes to stderr. The channel disconnects when stderr ends.
pub fn relay_stderr(
    pipe: impl Read + Send + 'static,
    host: &str,
    context: &Context,
) -> Result<Receiver<()>> {
    let (host, console) = (host.to_owned(), Arc::clone(&context.console));
    let (open, ended) = mpsc::channel();
    os::thread::spawn("gaspi-stderr", move || {
        let (mut pipe, mut line, _open) = (BufReader::new(pipe), Vec::new(), open);
        while let Ok(1..) = pipe.by_ref().take(ERROR_LINE_MAX).read_until(b'\n', &mut line) {
            quote_line(&console, &host, &line);
            line.clear();
        }
    })?;
    Ok(ended)
}

pub fn quote_line(console: &Console, host: &str, line: &[u8]) {
    let line = String::from_utf8_lossy(line.trim_ascii_end());
    if !line.is_empty() {
        console.say(format_args!("{host}: {line}"));
    }
}

/// The thread that reads what one agent says.
pub struct Reader {
    pub index: usize,
    pub name: String,
    pub is_local: bool,
    /// The process that exists for this host alone. The nodes of a Slurm step have none.
    pub child: Option<Arc<Child>>,
    pub stderr_open: Option<Receiver<()>>,
    pub context: Context,
}

impl Reader {
    pub fn new(index: usize, name: &str, context: &Context) -> Self {
        let (name, context) = (name.to_owned(), context.clone());
        Self { index, name, is_local: false, child: None, stderr_open: None, context }
    }

    fn source(&self) -> &str {
        self.child.as_ref().map_or("its agent", |child| &child.name)
    }

    pub fn start(self, input: impl Into<OwnedFd>) -> Result<()> {
        let input = File::from(input.into());
        os::thread::spawn("gaspi-listen", move || self.run(input)).map(drop)
    }

    fn run(self, input: File) {
        let mut input = BufReader::new(TimedRead { file: input, timeout: None });
        let outcome = self.await_greeting(&mut input).and_then(|()| {
            input.get_mut().timeout = (!self.is_local).then_some(self.context.silence_max);
            self.listen(&mut input)
        });
        drop(input);
        let trouble = match outcome {
            Ok(()) => {
                if let Some(child) = &self.child {
                    if self.is_local {
                        child.wait()
                    } else {
                        child.wait_or_kill()
                    };
                }
                None
            }
            Err(error) => Some(self.explain(&error)),
        };
        if trouble.is_some() {
            self.clean_up();
        }
        let _ = self.context.events.send(Event::Closed { host: self.index, trouble });
    }

    /// Ends the host's process after a failed read, and says what went wrong.
    fn explain(&self, error: &io::Error) -> String {
        let closed =
            matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset);
        match &self.child {
            Some(child) if closed => format!("{} {}", child.name, child.wait_or_kill()),
            None if closed => "its agent has gone".into(),
            Some(child) => {
                child.signal(Signal::TERM);
                child.wait_or_kill();
                error.to_string()
            }
            None => error.to_string(),
        }
    }

    fn await_greeting(&self, input: &mut impl BufRead) -> io::Result<()> {
        let (mut banner, mut line) = (input.take(BANNER_MAX), Vec::new());
        while banner.read_until(b'\n', &mut line)? > 0 {
            if line == messages::greeting().as_bytes() {
                let _ = self.context.events.send(Event::Greeted { host: self.index });
                return Ok(());
            }
            if line.starts_with(GREETING_START.as_bytes()) {
                return Err(io::Error::other(mismatch(&line, self.source())));
            }
            quote_line(&self.context.console, &self.name, &line);
            line.clear();
        }
        Err(match banner.limit() {
            0 => io::Error::other(format!("{} prints without end", self.source())),
            _ => io::ErrorKind::UnexpectedEof.into(),
        })
    }

    fn listen(&self, input: &mut impl Read) -> io::Result<()> {
        let mut decoder = Decoder::default();
        loop {
            let event = match decoder.read(&mut *input)?.ok_or(io::ErrorKind::UnexpectedEof)? {
                Report::Done => return Ok(()),
                Report::Heartbeat => continue,
                // Writing here holds the host back while the reader is slow.
                Report::Output { rank, stream, bytes } => {
                    match self.context.console.relay(rank, stream, &bytes.0) {
                        Ok(()) => continue,
                        Err(error) => Event::OutputFailed(error),
                    }
                }
                report => Event::Report { host: self.index, report },
            };
            let _ = self.context.events.send(event);
        }
    }

    /// After an agent has failed: shows its last errors and, on this host, kills what it left.
    fn clean_up(&self) {
        if let Some(stderr_open) = &self.stderr_open {
            let _ = stderr_open.recv_timeout(STDERR_TIMEOUT);
        }
        if let Some(agent) = self.child.as_ref().filter(|_| self.is_local) {
            let agent = agent.pid.as_raw_nonzero().get();
            orphans::kill(|owner| owner.pid == agent && !owner.is_running());
        }
    }
}

fn mismatch(theirs: &[u8], child: &str) -> String {
    let ours = messages::greeting();
    let (theirs, ours) = (String::from_utf8_lossy(theirs), ours.trim_end());
    match theirs.trim_end() {
        same if same == ours => format!("{child} must not open a terminal (for ssh, give -T)"),
        theirs => format!("it runs {theirs}, and this host {ours}; install the same version"),
    }
}

/// A stream whose reads fail after too long a silence.
struct TimedRead {
    file: File,
    timeout: Option<Duration>,
}

impl Read for TimedRead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(timeout) = self.timeout {
            let limit = timeout.try_into().ok();
            if poll(&mut [PollFd::new(&self.file, PollFlags::IN)], limit.as_ref())? == 0 {
                let seconds = timeout.as_secs();
                return Err(io::Error::other(format!("it has been silent for {seconds} s")));
            }
        }
        self.file.read(buffer)
    }
}
