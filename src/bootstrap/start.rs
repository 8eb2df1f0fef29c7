//! A start-up that outlives the call that began it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::allgather::Allgather;
use super::backend::{self, Backend, Found, PolledBackend};
use super::session::{self, Session};
use crate::error::error;
use crate::timeout::Deadline;
use crate::{ErrorKind, Rank, Result, log, os};

/// Bounds on the sleep between two polls of a backend. It grows while nothing happens.
const PAUSE_MIN: Duration = Duration::from_micros(20);
const PAUSE_MAX: Duration = Duration::from_millis(2);
/// When a rank says that it still waits, if its backend does not.
const NOTICE_AFTER: Duration = Duration::from_secs(10);

type Records = Result<Vec<Vec<u8>>>;

/// A start-up that goes on while the caller is away.
pub struct Start<T> {
    events: Receiver<Event<T>>,
    thread: Option<JoinHandle<()>>,
    polled: Option<Polled>,
    /// What the backend waits in, and when to say so.
    notice: Option<(&'static str, Instant)>,
}

enum Event<T> {
    /// The start-up thread needs the caller's thread for this.
    Allgather(Vec<u8>),
    Finished(Result<T>),
}

/// The caller's side of a [`PolledBackend`].
struct Polled {
    backend: Box<dyn PolledBackend>,
    replies: Sender<Records>,
    gathering: bool,
}

/// The start-up thread's side of a [`PolledBackend`].
struct Relay<T> {
    rank: Rank,
    size: Rank,
    events: Sender<Event<T>>,
    replies: Receiver<Records>,
}

struct Alone;

impl<T: Send + 'static> Start<T> {
    /// Finds the launcher and runs `join` with the session: on a thread of its own, unless the job
    /// has one rank. If `join` fails, the other ranks' session calls fail too, and say why.
    pub fn begin(
        sn_port: u32,
        join: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        Self::begin_with(backend::find(sn_port)?, join)
    }

    pub(super) fn begin_with(
        found: Found,
        join: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let mut start = Self { events, thread: None, polled: None, notice: None };
        let backend: Box<dyn Backend> = match found {
            Found::Alone => Box::new(Alone),
            Found::Blocking(backend) => backend,
            Found::Polled(backend) => {
                let (rank, size) = (backend.rank(), backend.size());
                let (reply, replies) = mpsc::channel();
                start.polled = Some(Polled { backend, replies: reply, gathering: false });
                Box::new(Relay { rank, size, events: sender.clone(), replies })
            }
        };
        log::set_rank(backend.rank());
        start.notice =
            backend.waits_silently_in().map(|name| (name, Instant::now() + NOTICE_AFTER));
        let alone = backend.size() == 1;
        let work = move || {
            let _ = sender.send(Event::Finished(session::run(Allgather::new(backend), join)));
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
            if let Some((_, due)) = self.notice {
                patience = patience.min(due.saturating_duration_since(Instant::now()));
            }
            match self.events.recv_timeout(patience) {
                Ok(Event::Allgather(record)) => {
                    self.polled.as_mut().expect("only a relay asks").begin(&record);
                    pause = PAUSE_MIN;
                }
                Ok(Event::Finished(outcome)) => {
                    self.thread.take().map(JoinHandle::join);
                    self.polled = None;
                    return outcome;
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.explain_long_wait();
                    if deadline.expired() {
                        return Err(ErrorKind::Timeout.into());
                    }
                }
                Err(RecvTimeoutError::Disconnected) => panic!("a start-up was finished twice"),
            }
        }
    }

    fn explain_long_wait(&mut self) {
        if let Some((name, _)) = self.notice.take_if(|(_, due)| *due <= Instant::now()) {
            let seconds = NOTICE_AFTER.as_secs();
            log::line(format_args!(
                "start-up has waited {seconds} s in {name}; every rank must call gaspi_proc_init"
            ));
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

    /// Also between allgathers: what a peer waits for may not have left this rank's MPI yet.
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

    fn waits_silently_in(&self) -> Option<&'static str> {
        Some("MPI")
    }

    fn allgather(&mut self, record: &[u8]) -> Records {
        let _ = self.events.send(Event::Allgather(record.to_vec()));
        self.replies.recv().map_err(|_| error!(General, "the program gave up its start"))?
    }
}

impl Backend for Alone {
    fn rank(&self) -> Rank {
        0
    }

    fn size(&self) -> Rank {
        1
    }

    fn allgather(&mut self, record: &[u8]) -> Records {
        Ok(vec![record.to_vec()])
    }
}
