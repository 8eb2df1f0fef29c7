//! The launcher's connection to one host's agent. Its threads keep a slow host from holding up
//! the others.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, setrlimit};

use super::carrier::Carrier;
use super::console::Console;
use super::events::Event;
use super::listener::{Listener, relay_complaints};
use crate::tools::agent::LocalAgent;
use crate::tools::{failed, signals};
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
    line: Line,
    carrier: Arc<Carrier>,
}

/// The way that orders take.
enum Line {
    /// An agent always reads, so only a network could make a writer wait.
    Direct(UnixStream),
    Threaded(Sender<Arc<[u8]>>),
    Closed,
}

impl Host {
    pub fn local(index: usize, name: String, agent: LocalAgent, context: &Context) -> Result<Self> {
        let input = agent.stream.try_clone().map_err(failed("reaching this host's agent"))?;
        let carrier = Arc::new(Carrier::new("its agent".into(), agent.pid));
        let line = Line::Direct(agent.stream);
        let host = Self { name, is_local: true, is_queued: false, line, carrier };
        host.listener(index, context).start(input)?;
        Ok(host)
    }

    pub fn remote(
        index: usize,
        name: String,
        shell: Command,
        is_queued: bool,
        context: &Context,
    ) -> Result<Self> {
        let program = shell.get_program().display().to_string();
        let child = start_shell(shell, context.descriptor_limit)
            .map_err(failed(format_args!("{name}: cannot start {program}")))?;
        let carrier = Arc::new(Carrier::new(program, Pid::from_child(&child)));
        let Child { stdin: Some(mut output), stdout: Some(input), stderr: Some(errors), .. } =
            child
        else {
            unreachable!("its streams are piped");
        };
        let (frames, queued) = mpsc::channel::<Arc<[u8]>>();
        let send = move || queued.iter().try_for_each(|frame| output.write_all(&frame));
        os::thread::spawn("gaspi-send", send)?;
        let host = Self { name, is_local: false, is_queued, line: Line::Threaded(frames), carrier };
        let complaints = Some(relay_complaints(errors, &host.name, context)?);
        Listener { complaints, ..host.listener(index, context) }.start(input)?;
        Ok(host)
    }

    fn listener(&self, index: usize, context: &Context) -> Listener {
        Listener {
            index,
            name: self.name.clone(),
            is_local: self.is_local,
            carrier: Arc::clone(&self.carrier),
            complaints: None,
            context: context.clone(),
        }
    }

    /// The listener notices an agent that has gone.
    pub fn send(&self, frame: &Arc<[u8]>) {
        match &self.line {
            Line::Direct(stream) => drop((&*stream).write_all(frame)),
            Line::Threaded(frames) => drop(frames.send(Arc::clone(frame))),
            Line::Closed => {}
        }
    }

    /// Makes the agent kill what it has started.
    pub fn hang_up(&mut self) {
        // Closing is not enough for a socket that the listener reads too.
        if let Line::Direct(stream) = std::mem::replace(&mut self.line, Line::Closed) {
            let _ = stream.shutdown(Shutdown::Write);
        }
    }

    /// Gives up on a remote shell.
    pub fn abandon(&mut self) {
        self.hang_up();
        if !self.is_local {
            self.carrier.signal(Signal::TERM);
        }
    }
}

fn start_shell(mut command: Command, descriptor_limit: Rlimit) -> io::Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let launcher = std::process::id();
    let prepare = move || {
        // Without a terminal, ssh fails where it would ask a question, and Ctrl-C passes it by.
        rustix::process::setsid()?;
        setrlimit(Resource::Nofile, descriptor_limit)?;
        signals::prepare_child(launcher, libc::SIGTERM)
    };
    // SAFETY: `prepare` makes only system calls, which are safe after a fork.
    unsafe { command.pre_exec(prepare) }.spawn()
}
