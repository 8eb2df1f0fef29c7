//! The launcher's connection to one host's agent. Its threads keep a slow host from holding up
//! the others.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, setrlimit};

use super::console::Console;
use super::events::Event;
use super::layout::Route;
use crate::startup::frame::Decoder;
use crate::tools::messages::{self, Ending, GREETING_START, Report};
use crate::tools::{agent, failed, leftovers, remote_shell, signals};
use crate::{Result, os};

/// The most that a login may print before the agent starts.
const BANNER_MAX: u64 = 64 << 10;
const ERROR_LINE_MAX: u64 = 4096;
/// How long a remote shell has to exit after its output has ended.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// How long its last complaint may take. A shared ssh connection keeps stderr open for good.
const COMPLAINT_PATIENCE: Duration = Duration::from_millis(200);

/// What all connections share.
#[derive(Clone)]
pub struct Context {
    pub events: Sender<Event>,
    pub console: Arc<Console>,
    /// A remote agent that is silent for this long is lost.
    pub silence_max: Duration,
    pub descriptor_limit: Rlimit,
}

pub struct Host {
    pub name: String,
    pub is_local: bool,
    /// It may queue for as long as Slurm likes, which says so itself.
    pub is_queued: bool,
    frames: Option<Sender<Arc<[u8]>>>,
    child: Arc<Mutex<Child>>,
}

impl Host {
    pub fn connect(index: usize, name: String, route: Route, context: &Context) -> Result<Self> {
        let (is_local, is_queued) =
            (matches!(route, Route::Local), matches!(route, Route::Slurm(_)));
        let (carrier, started) = match route {
            Route::Local => {
                let path = remote_shell::own_path()?;
                ("its agent".to_owned(), start_local(Command::new(path), context))
            }
            Route::Shell(command) | Route::Slurm(command) => {
                (command.get_program().display().to_string(), start_remote(command, context))
            }
        };
        let (mut child, input, output) =
            started.map_err(failed(format_args!("{name}: cannot start {carrier}")))?;
        let complaints = child.stderr.take().map(|pipe| relay_complaints(pipe, &name, context));
        let child = Arc::new(Mutex::new(child));
        let listener = Listener {
            index,
            name: name.clone(),
            carrier,
            is_local,
            child: Arc::clone(&child),
            complaints: complaints.transpose()?,
            context: context.clone(),
        };
        os::thread::spawn("gaspi-listen", move || listener.run(input))?;
        let (frames, queued) = mpsc::channel::<Arc<[u8]>>();
        os::thread::spawn("gaspi-send", move || {
            let _ = queued.iter().try_for_each(|frame| (&output).write_all(&frame));
            // Closing is not enough for a socket that the listener reads too.
            let _ = UnixStream::from(OwnedFd::from(output)).shutdown(Shutdown::Write);
        })?;
        Ok(Self { name, is_local, is_queued, frames: Some(frames), child })
    }

    pub fn send(&self, frame: &Arc<[u8]>) {
        if let Some(frames) = &self.frames {
            let _ = frames.send(Arc::clone(frame));
        }
    }

    /// Makes the agent kill what it has started.
    pub fn hang_up(&mut self) {
        self.frames = None;
    }

    /// Gives up on a remote shell.
    pub fn abandon(&mut self) {
        self.hang_up();
        if !self.is_local {
            signal_shell(&self.child, Signal::TERM);
        }
    }
}

/// A child, what it says, and where to write to it.
type Started = io::Result<(Child, File, File)>;

/// The agent keeps the launcher's standard streams, and hands them to the ranks.
fn start_local(mut command: Command, context: &Context) -> Started {
    let (ours, theirs) = UnixStream::pair()?;
    command.arg0(&*agent::NAME.to_string_lossy());
    command.args(["--agent", "--agent-socket", &theirs.as_raw_fd().to_string()]);
    let (launcher, limit) = (std::process::id(), context.descriptor_limit);
    let prepare = move || {
        fcntl_setfd(&theirs, FdFlags::empty())?;
        setrlimit(Resource::Nofile, limit)?;
        // The agent must run to see that the launcher has gone.
        signals::prepare_child(launcher, libc::SIGCONT)
    };
    // SAFETY: `prepare` makes only system calls, which are safe after a fork.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    let ours = File::from(OwnedFd::from(ours));
    Ok((child, ours.try_clone()?, ours))
}

fn start_remote(mut command: Command, context: &Context) -> Started {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (launcher, limit) = (std::process::id(), context.descriptor_limit);
    let prepare = move || {
        // Without a terminal, ssh fails where it would ask a question, and Ctrl-C passes it by.
        rustix::process::setsid()?;
        setrlimit(Resource::Nofile, limit)?;
        signals::prepare_child(launcher, libc::SIGTERM)
    };
    // SAFETY: `prepare` makes only system calls, which are safe after a fork.
    let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
    let input = OwnedFd::from(child.stdout.take().expect("it is piped"));
    let output = OwnedFd::from(child.stdin.take().expect("it is piped"));
    Ok((child, input.into(), output.into()))
}

/// Signals a remote shell's process group, whose number is its own while it is not reaped.
fn signal_shell(child: &Mutex<Child>, signal: Signal) {
    let mut child = child.lock().expect("a panic aborts");
    if let Ok(None) = child.try_wait() {
        let _ = kill_process_group(Pid::from_child(&child), signal);
    }
}

/// Prints what a remote shell writes to stderr. The result hangs up when that ends.
fn relay_complaints(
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
struct Listener {
    index: usize,
    name: String,
    /// The command that leads to the agent, for messages.
    carrier: String,
    is_local: bool,
    child: Arc<Mutex<Child>>,
    complaints: Option<Receiver<()>>,
    context: Context,
}

impl Listener {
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
            signal_shell(&self.child, Signal::TERM);
        }
        let ending = self.reap();
        if trouble.is_some() {
            self.clear_up();
        }
        let trouble = trouble.map(|known| known.unwrap_or(format!("{} {ending}", self.carrier)));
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
                return Err(io::Error::other(mismatch(&line, &self.carrier)));
            }
            quote_line(&self.context.console, &self.name, &line);
            line.clear();
        }
        Err(match banner.limit() {
            0 => io::Error::other(format!("{} prints without end", self.carrier)),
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

    fn reap(&self) -> Ending {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
        loop {
            match self.child.lock().expect("a panic aborts").try_wait() {
                Ok(None) => {}
                status => return status.ok().flatten().map_or(Ending::Lost, Ending::from),
            }
            if start.elapsed() > EXIT_PATIENCE {
                signal_shell(&self.child, Signal::KILL);
            }
            std::thread::sleep(pause);
            pause = (pause + pause / 2).min(Duration::from_millis(50));
        }
    }

    /// After an agent that did not finish.
    fn clear_up(&self) {
        if let Some(complaints) = &self.complaints {
            let _ = complaints.recv_timeout(COMPLAINT_PATIENCE);
        }
        if self.is_local {
            let agent = self.child.lock().expect("a panic aborts").id() as i32;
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
