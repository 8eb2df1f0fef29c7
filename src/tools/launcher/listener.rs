//! The threads that read what a host says, from its login banner to its last word.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;

use super::carrier::Carrier;
use super::console::Console;
use super::events::Event;
use super::host::Context;
use crate::bootstrap::frame::Decoder;
use crate::tools::leftovers;
use crate::tools::messages::{self, GREETING_START, Report};
use crate::{Result, os};

/// The most that a login may print before the agent starts.
const BANNER_MAX: u64 = 64 << 10;
const ERROR_LINE_MAX: u64 = 4096;
/// How long a remote shell's last complaint may take. A shared ssh connection keeps stderr open for good.
const COMPLAINT_PATIENCE: Duration = Duration::from_millis(200);

/// Prints what a remote shell writes to stderr. The result hangs up when that ends.
pub fn relay_complaints(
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

fn quote_line(console: &Console, host: &str, line: &[u8]) {
    let line = String::from_utf8_lossy(line.trim_ascii_end());
    if !line.is_empty() {
        console.say(format_args!("{host}: {line}"));
    }
}

/// The thread that reads what one agent says.
pub struct Listener {
    pub index: usize,
    pub name: String,
    pub is_local: bool,
    pub carrier: Arc<Carrier>,
    pub complaints: Option<Receiver<()>>,
    pub context: Context,
}

impl Listener {
    pub fn start(self, input: impl Into<OwnedFd>) -> Result<()> {
        let input = File::from(input.into());
        os::thread::spawn("gaspi-listen", move || self.run(input)).map(drop)
    }

    fn run(self, input: File) {
        let mut input = BufReader::new(Watched { file: input, patience: None });
        let outcome = self.await_greeting(&mut input).and_then(|()| {
            input.get_mut().patience = (!self.is_local).then_some(self.context.silence_max);
            self.listen(&mut input)
        });
        drop(input);
        let trouble = outcome.err().map(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => None,
            _ => Some(error.to_string()),
        });
        if let Some(Some(_)) = trouble {
            self.carrier.signal(Signal::TERM);
        }
        let is_exiting = self.is_local && trouble.is_none();
        let ending = if is_exiting { self.carrier.wait() } else { self.carrier.wait_or_kill() };
        if trouble.is_some() {
            self.clear_up();
        }
        let trouble =
            trouble.map(|known| known.unwrap_or(format!("{} {ending}", self.carrier.name)));
        let _ = self.context.events.send(Event::Closed { host: self.index, trouble });
    }

    fn await_greeting(&self, input: &mut impl BufRead) -> io::Result<()> {
        let (mut banner, mut line) = (input.take(BANNER_MAX), Vec::new());
        while banner.read_until(b'\n', &mut line)? > 0 {
            if line == messages::greeting().as_bytes() {
                let _ = self.context.events.send(Event::Greeted { host: self.index });
                return Ok(());
            }
            if line.starts_with(GREETING_START.as_bytes()) {
                return Err(io::Error::other(mismatch(&line, &self.carrier.name)));
            }
            quote_line(&self.context.console, &self.name, &line);
            line.clear();
        }
        Err(match banner.limit() {
            0 => io::Error::other(format!("{} prints without end", self.carrier.name)),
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

    /// After an agent that did not finish.
    fn clear_up(&self) {
        if let Some(complaints) = &self.complaints {
            let _ = complaints.recv_timeout(COMPLAINT_PATIENCE);
        }
        if self.is_local {
            let agent = self.carrier.pid.as_raw_nonzero().get();
            leftovers::kill(|owner| owner.pid == agent && !owner.is_running());
        }
    }
}

fn mismatch(theirs: &[u8], carrier: &str) -> String {
    let ours = messages::greeting();
    let (theirs, ours) = (String::from_utf8_lossy(theirs), ours.trim_end());
    match theirs.trim_end() {
        same if same == ours => format!("{carrier} must not open a terminal (for ssh, give -T)"),
        theirs => format!("it runs {theirs}, and this host {ours}; install the same version"),
    }
}

/// A stream whose reads fail after too long a silence.
struct Watched {
    file: File,
    patience: Option<Duration>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(patience) = self.patience {
            let limit = patience.try_into().ok();
            if poll(&mut [PollFd::new(&self.file, PollFlags::IN)], limit.as_ref())? == 0 {
                let seconds = patience.as_secs();
                return Err(io::Error::other(format!("it has been silent for {seconds} s")));
            }
        }
        self.file.read(buffer)
    }
}
