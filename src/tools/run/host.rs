//! The launcher's connection to one host's agent. Its threads keep a slow host from holding up
//! the others.

use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use super::console::Console;
use super::events::Event;
use super::layout::Route;
use super::listener::{Listener, relay_complaints, signal_shell};
use crate::tools::{agent, failed, remote_shell, signals};
use crate::{Result, os};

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
