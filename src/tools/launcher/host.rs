//! The launcher's connection to one host's agent. Each has threads of its own, so that a slow host
//! does not hold up the others.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};

use rustix::process::Signal;

use super::child::Child;
use super::context::Context;
use super::events::Event;
use super::reader::{Reader, relay_stderr};
use super::slurm_step::Waiter;
use crate::tools::agent::LocalAgent;
use crate::tools::step_link::Announcement;
use crate::tools::{cause, failed};
use crate::{Result, os};

pub struct Host {
    pub name: String,
    link: Link,
    /// The queue of the thread that writes to a remote agent, until the launcher hangs up.
    frames: Option<Sender<Arc<[u8]>>>,
}

enum Link {
    /// An agent always reads, so the main loop can write to this socket without blocking for long.
    Local(UnixStream),
    Shell(Arc<Child>),
    /// The socket is there once the agent has announced its port.
    Slurm(Arc<OnceLock<TcpStream>>),
}

impl Host {
    pub fn local(index: usize, name: String, agent: LocalAgent, context: &Context) -> Result<Self> {
        let input = agent.stream.try_clone().map_err(failed("reaching this host's agent"))?;
        let child = Some(Arc::new(Child::new("its agent".into(), agent.pid)));
        Reader { is_local: true, child, ..Reader::new(index, &name, context) }.start(input)?;
        Ok(Self { name, link: Link::Local(agent.stream), frames: None })
    }

    pub fn by_shell(index: usize, name: String, shell: Command, context: &Context) -> Result<Self> {
        let doing = format!("{name}: cannot start {}", shell.get_program().display());
        let (shell, stdin, stdout, stderr) =
            Child::spawn(shell, context.descriptor_limit).map_err(failed(doing))?;
        let shell = Arc::new(shell);
        let (frames, queued) = mpsc::channel();
        os::thread::spawn("gaspi-send", move || write_frames(queued, stdin))?;
        let (child, stderr_open) =
            (Some(Arc::clone(&shell)), Some(relay_stderr(stderr, &name, context)?));
        Reader { child, stderr_open, ..Reader::new(index, &name, context) }.start(stdout)?;
        Ok(Self { name, link: Link::Shell(shell), frames: Some(frames) })
    }

    /// A node of the Slurm step. It is connected to when its announcement reaches the [`Waiter`].
    pub fn in_step(index: usize, name: String, context: &Context) -> Result<(Self, Waiter)> {
        let ((frames, queued), (waiter, announced)) = (mpsc::channel(), mpsc::channel());
        let socket = Arc::new(OnceLock::new());
        let (reader, events) = (Reader::new(index, &name, context), context.events.clone());
        let host = Self { name, link: Link::Slurm(Arc::clone(&socket)), frames: Some(frames) };
        os::thread::spawn("gaspi-send", move || match connect(&announced, reader) {
            Ok(stream) => {
                let stream = socket.get_or_init(|| stream);
                write_frames(queued, stream);
                let _ = stream.shutdown(Shutdown::Write);
            }
            Err(why) => drop(events.send(Event::Closed { host: index, trouble: Some(why) })),
        })?;
        Ok((host, waiter))
    }

    pub fn is_local(&self) -> bool {
        matches!(self.link, Link::Local(_))
    }

    pub fn is_in_step(&self) -> bool {
        matches!(self.link, Link::Slurm(_))
    }

    /// Errors are left to the reader thread, which notices an agent that has gone.
    pub fn send(&self, frame: &Arc<[u8]>) {
        match (&self.link, &self.frames) {
            (Link::Local(stream), _) => drop((&*stream).write_all(frame)),
            (_, Some(frames)) => drop(frames.send(Arc::clone(frame))),
            (_, None) => {}
        }
    }

    /// Ends the agent's input, which makes it kill what it has started.
    pub fn hang_up(&mut self) {
        self.frames = None;
        if let Link::Local(stream) = &self.link {
            let _ = stream.shutdown(Shutdown::Write);
        }
    }

    /// Hangs up, and stops waiting for a remote agent's answer.
    pub fn abandon(&mut self) {
        self.hang_up();
        match &self.link {
            Link::Local(_) => {}
            Link::Shell(shell) => shell.signal(Signal::TERM),
            Link::Slurm(socket) => drop(socket.get().map(|it| it.shutdown(Shutdown::Both))),
        }
    }
}

fn connect(
    announced: &Receiver<Result<Announcement, String>>,
    reader: Reader,
) -> Result<TcpStream, String> {
    let announcement = announced.recv().map_err(|_| "srun has not started")??;
    let stream = announcement.connect().map_err(|error| error.to_string())?;
    let input = stream.try_clone().map_err(|error| error.to_string())?;
    reader.start(input).map_err(|error| cause(&error))?;
    Ok(stream)
}

/// Returns when the launcher hangs up or the agent has gone.
fn write_frames(frames: Receiver<Arc<[u8]>>, mut output: impl Write) {
    let _ = frames.iter().try_for_each(|frame| output.write_all(&frame));
}
