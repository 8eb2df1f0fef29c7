//! Running start-up on a thread, so that it goes on after `gaspi_proc_init` has timed out.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use super::allgather::Allgather;
use super::backend::{Backend, PolledBackend, Records};
use super::exchange::CreateFiles;
use super::launcher::LauncherLink;
use super::select::{Selected, select};
use super::session::{self, Session};
use super::slow_start::Reporter;
use crate::error::error;
use crate::timeout::Deadline;
use crate::{ErrorKind, Rank, Result, log, os};

/// Bounds on the sleep between two polls of a backend. It grows while nothing happens.
const PAUSE_MIN: Duration = Duration::from_micros(20);
const PAUSE_MAX: Duration = Duration::from_millis(2);

type Reply = Result<Vec<Vec<u8>>>;

/// A start-up in progress, which lasts across calls of `gaspi_proc_init` that time out.
pub struct Start<T> {
    events: Receiver<Event<T>>,
    thread: Option<JoinHandle<()>>,
    polled: Option<Polled>,
    reporter: Option<Reporter>,
}

enum Event<T> {
    /// The start-up thread needs the caller's thread for this.
    Allgather(Vec<u8>),
    Finished(Result<T>),
}

/// The caller's side of a [`PolledBackend`].
struct Polled {
    backend: Box<dyn PolledBackend>,
    replies: Sender<Reply>,
    gathering: bool,
}

/// The start-up thread's side of a [`PolledBackend`].
struct Relay<T> {
    rank: Rank,
    size: Rank,
    events: Sender<Event<T>>,
    replies: Receiver<Reply>,
}

impl<T: Send + 'static> Start<T> {
    /// Finds the launcher and runs `join` with the session: on a thread of its own, unless the job
    /// has one rank. If `join` fails, the other ranks' session calls fail too, and say why.
    pub fn begin(
        sn_port: u32,
        create_files: CreateFiles,
        join: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let reporter = Some(Reporter::start());
        Ok(Self { reporter, ..Self::begin_with(select(sn_port)?, create_files, join)? })
    }

    pub(super) fn begin_with(
        selected: Selected,
        create_files: CreateFiles,
        join: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let mut start = Self { events, thread: None, polled: None, reporter: None };
        let (backend, link): (Box<dyn Backend>, _) = match selected {
            Selected::Blocking(backend) => (backend, LauncherLink::default()),
            Selected::GaspiRun(backend, link) => (backend, link),
            Selected::Polled(backend) => {
                let (rank, size) = (backend.rank(), backend.size());
                let (reply, replies) = mpsc::channel();
                start.polled = Some(Polled { backend, replies: reply, gathering: false });
                (
                    Box::new(Relay { rank, size, events: sender.clone(), replies }),
                    LauncherLink::default(),
                )
            }
        };
        log::set_rank(backend.rank());
        let alone = backend.size() == 1;
        let work = move || {
            let outcome = session::run(Allgather::new(backend), link, create_files, join);
            let _ = sender.send(Event::Finished(outcome));
        };
        if alone {
            work();
        } else {
            start.thread = Some(os::thread::spawn("gaspi-start", work)?);
        }
        Ok(start)
    }

    /// Gives what `join` returned. After a timeout, and only then, it may be called again.
    pub fn finish(&mut self, deadline: &Deadline) -> Result<T> {
        let mut pause = PAUSE_MIN;
        loop {
            let mut patience = deadline.remaining().unwrap_or(Duration::MAX);
            if let Some(polled) = &mut self.polled {
                polled.poll();
                patience = patience.min(pause);
                pause = PAUSE_MAX.min(pause + pause / 4);
            }
            match self.events.recv_timeout(patience) {
                Ok(Event::Allgather(record)) => {
                    self.polled.as_mut().expect("only a relay asks").begin(&record);
                    pause = PAUSE_MIN;
                }
                Ok(Event::Finished(outcome)) => {
                    self.thread.take().map(JoinHandle::join);
                    (self.polled, self.reporter) = (None, None);
                    return outcome;
                }
                Err(RecvTimeoutError::Timeout) => {
                    if deadline.expired() {
                        return Err(ErrorKind::Timeout.into());
                    }
                }
                Err(RecvTimeoutError::Disconnected) => panic!("a start-up was finished twice"),
            }
        }
    }
}

impl Polled {
    fn begin(&mut self, record: &[u8]) {
        match self.backend.begin_allgather(record) {
            Ok(()) => self.gathering = true,
            Err(error) => drop(self.replies.send(Err(error))),
        }
    }

    /// It also runs between allgathers, since MPI may still hold data that another rank waits for.
    fn poll(&mut self) {
        if let Some(records) = self.backend.poll_allgather().transpose()
            && std::mem::take(&mut self.gathering)
        {
            let _ = self.replies.send(records);
        }
    }
}

impl<T: Send> Backend for Relay<T> {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    fn name(&self) -> &'static str {
        "MPI"
    }

    fn allgather(&mut self, record: &[u8]) -> Result<Records> {
        let _ = self.events.send(Event::Allgather(record.to_vec()));
        let reply =
            self.replies.recv().map_err(|_| error!(General, "the program gave up its start"))?;
        reply.map(Records::Delivered)
    }
}
