//! The transport between nodes, on libfabric.
//!
//! Each pair of ranks has a numbered stream of packets ([`link`]) whose records the receiver runs
//! in order ([`incoming`]): small writes and reads, accumulates, notifications and letters. Large
//! transfers are RMA, kept in order with that stream ([`issue`]). Each queue has a [`lane`] of its
//! own to each peer. A [`pass`] of progress is made by whoever polls, or else by the [`thread`].

mod backlog;
mod departure;
mod descriptors;
mod ending;
mod engine;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod greeting;
mod held;
mod incoming;
mod issue;
mod lane;
mod leases;
mod libfabric;
mod link;
mod lock;
mod marks;
mod open;
mod packet;
mod pass;
mod peer;
mod port;
mod regions;
mod review;
mod schedule;
mod thread;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use self::engine::Published;
use self::libfabric::{Libfabric, Provider};
use self::lock::EngineLock;
use self::marks::{Scope, Targets};
use self::thread::Waker;
use super::local_segment::LocalSegment;
use super::request::{AmHandler, Failure, RemoteKey, RmaOp};
use crate::bootstrap::Session;
use crate::error::error;
use crate::failure_detector::FailureDetector;
use crate::peer_state::PeerState;
use crate::{Rank, Result, os};

/// The queues that [`Fabric::post`] takes: the program's, and one for the library's own reads.
pub const QUEUES: usize = crate::config::QUEUE_MAX + 1;

/// Init fails if there are no descriptors for this many connections.
const FIRST_PEERS: usize = 8;

/// One post or confirmed letter.
#[derive(Clone, Copy, Debug)]
pub enum Ticket {
    Posted { rank: Rank, queue: u8, number: u64 },
    Settled(Result<(), Failure>),
}

/// The requests that were outstanding at one moment.
#[derive(Debug)]
pub struct Mark {
    scope: Scope,
    number: u64,
}

/// What callers share with the progress thread and the mesh's thread.
struct Shared {
    engine: EngineLock,
    bell: Waker,
    /// By rank, whether the mesh has reported it gone. It orders nothing.
    reported: Box<[AtomicBool]>,
}

/// This rank's endpoint. Every call is thread-safe, harmless after `close`, and returns without
/// waiting for another rank unless it says otherwise.
pub struct Fabric {
    shared: Arc<Shared>,
    published: Arc<Published>,
    mesh: FailureDetector,
    thread: Mutex<Option<JoinHandle<()>>>,
    description: String,
    process: u32,
}

impl Fabric {
    /// Collective. Starts the progress thread and the liveness mesh. When it returns, peers may
    /// already be sending.
    pub fn open(session: &mut Session, inbox: Arc<dyn AmHandler>) -> Result<Self> {
        let (notify, notices) = mpsc::channel();
        let listener = crate::failure_detector::Listener::open(session.placement())?;
        let (engine, ports) = open::open(session, inbox, notices, &listener.record())?;
        let published = engine.published.clone();
        let description = engine.directory.description.clone();
        let reported = published.peer_state.iter().map(|_| AtomicBool::new(false)).collect();
        let shared =
            Arc::new(Shared { engine: EngineLock::new(engine), bell: Waker::new()?, reported });

        let for_mesh = shared.clone();
        let changed = move |rank, peer_state| {
            for_mesh.reported[usize::from(rank)].store(true, Relaxed);
            // Nobody listens after `close`.
            let _ = notify.send((rank, peer_state));
            for_mesh.bell.ring();
        };
        let mesh = FailureDetector::start(listener, ports, Box::new(changed))?;

        // Two ranks that connect to each other at once hold two sockets for a moment.
        descriptors::require_spare(2 * session.placement().node_of.len().min(FIRST_PEERS))?;
        let for_thread = shared.clone();
        let thread = os::thread::spawn("gaspi-fabric", move || {
            thread::run(&for_thread.engine, &for_thread.bell);
        })?;
        let thread = Mutex::new(Some(thread));
        Ok(Self { shared, published, mesh, thread, description, process: std::process::id() })
    }

    /// Ends every rank of the job with `status`.
    pub fn abort(&self, status: u8) {
        self.mesh.abort(status);
    }

    /// The provider and version in use, as one line.
    pub fn describe(&self) -> String {
        self.description.clone()
    }

    /// Makes a region usable as either side of a request.
    pub fn expose(&self, region: &Arc<LocalSegment>) -> Result<RemoteKey> {
        let mut engine = self.shared.engine.lock().ok_or_else(|| error!(Device, "it is closed"))?;
        let port = &mut engine.port;
        port.regions.expose(&port.endpoint, region).map_err(|cause| {
            let (size, cause) = (region.size(), cause.cause().unwrap_or_default().to_owned());
            error!(Memory, "the network cannot use {size} bytes: {cause}; see ulimit -l")
        })
    }

    /// Always accepts. The steps go on with no further call.
    pub fn post(&self, queue: usize, peer: Rank, steps: &[RmaOp<'_>]) -> Ticket {
        assert!(queue < QUEUES);
        match self.shared.engine.lock() {
            Some(mut engine) => engine.post(queue, peer, steps),
            None => Ticket::Settled(Ok(())),
        }
    }

    /// Sends the concatenation of `parts`, of any size, to the peer's [`AmHandler::letter`]. A letter
    /// to a rank that has gone is dropped. The caller bounds how much it has under way.
    pub fn send(&self, peer: Rank, parts: &[&[u8]]) {
        if let Some(mut engine) = self.shared.engine.lock() {
            engine.send(peer, parts, false);
        }
    }

    /// As `send`, with a ticket that completes once the peer has handled the letter or has left.
    pub fn send_confirmed(&self, peer: Rank, parts: &[&[u8]]) -> Ticket {
        match self.shared.engine.lock() {
            Some(mut engine) => engine.send(peer, parts, true),
            None => Ticket::Settled(Ok(())),
        }
    }

    /// `None` while the request is under way; complete means what it does for `mark_queue`.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Failure>> {
        match ticket {
            Ticket::Settled(result) => Some(result),
            Ticket::Posted { rank, queue, number } => match self.shared.engine.lock() {
                Some(mut engine) => engine.outcome(queue.into(), rank, number),
                None => Some(Ok(())),
            },
        }
    }

    /// What `wait` waits for: reads are in place, plain writes have arrived, and writes that a
    /// notification follows have left, or any of them has failed.
    #[inline]
    pub fn mark_queue(&self, queue: usize) -> Mark {
        self.mark(1 << queue, Scope::Queue(queue), None)
    }

    /// Every write and notification so far has arrived or failed. Cheap when there is none.
    #[inline]
    pub fn mark_writes(&self) -> Mark {
        self.mark((1 << QUEUES) - 1, Scope::Writes, None)
    }

    /// What a collective waits for: the same, but only for its `members`, which ascend. A stopped
    /// rank outside the group must not hold it up. Ask with [`Fabric::reached_at`].
    #[inline]
    pub fn mark_writes_to(&self, members: &[Rank]) -> Mark {
        self.mark((1 << QUEUES) - 1, Scope::Writes, Some(members))
    }

    #[inline]
    fn mark(&self, queues: u32, scope: Scope, targets: Targets<'_>) -> Mark {
        let engine = self.is_busy(queues).then(|| self.shared.engine.lock()).flatten();
        engine.map_or(Mark { scope: Scope::Nothing, number: 0 }, |mut engine| {
            engine.mark(scope, targets)
        })
    }

    #[inline]
    fn is_busy(&self, queues: u32) -> bool {
        self.published.busy_queues.load(Acquire) & queues != 0
    }

    #[inline]
    pub fn reached(&self, mark: &mut Mark) -> bool {
        mark.scope == Scope::Nothing
            || self.shared.engine.lock().is_none_or(|mut engine| engine.reached(mark, None))
    }

    #[inline]
    pub fn reached_at(&self, mark: &mut Mark, members: &[Rank]) -> bool {
        mark.scope == Scope::Nothing
            || self
                .shared
                .engine
                .lock()
                .is_none_or(|mut engine| engine.reached(mark, Some(members)))
    }

    /// Takes the record of the queue's failed requests, and gives the first.
    #[inline]
    pub fn take_failure(&self, queue: usize) -> Option<Failure> {
        self.is_busy(1 << queue).then(|| self.shared.engine.lock()?.take_failure(queue))?
    }

    /// Forgets the queue's outstanding requests: none is reported, and only a collective with its
    /// target waits for one.
    pub fn purge(&self, queue: usize) {
        if let Some(mut engine) = self.shared.engine.lock() {
            engine.purge(queue);
        }
    }

    /// Changes only after everything that arrived from that rank has been handled.
    #[inline]
    pub fn peer_state(&self, rank: Rank) -> PeerState {
        decode_presence(self.published.peer_state[usize::from(rank)].load(Acquire))
    }

    /// Orders a rank to end at once, even a stopped one. Repeat it until `peer_state` changes, or
    /// until it gives true: the rank has ended, but this signal handler keeps that from showing.
    pub fn kill(&self, rank: Rank) -> bool {
        let is_reported = self.shared.reported[usize::from(rank)].load(Relaxed);
        if !is_reported {
            self.mesh.kill(rank);
        }
        is_reported && self.shared.engine.is_stalled_here()
    }

    /// Drives progress from a waiting call, and says whether anything happened. The progress
    /// thread stays out of the way while callers keep polling, and takes over soon after they stop.
    pub fn poll(&self) -> bool {
        let Some(mut engine) = self.shared.engine.try_lock().filter(|it| !it.in_pass) else {
            return false;
        };
        let now = Instant::now();
        let happened = engine.pass(now);
        engine.schedule.note_poll(now);
        engine.release(happened)
    }

    /// The caller stops polling and goes to sleep: the progress thread takes over at once.
    pub fn hand_over(&self) {
        if let Some(mut engine) = self.shared.engine.lock() {
            engine.schedule.hand_over();
        }
    }
}

/// Without `close`, the others see a death.
impl Drop for Fabric {
    fn drop(&mut self) {
        if !self.is_forked() {
            self.shut_down();
        }
    }
}

#[inline]
fn decode_presence(code: u8) -> PeerState {
    match code {
        _ if code == PeerState::Present as u8 => PeerState::Present,
        _ if code == PeerState::Left as u8 => PeerState::Left,
        _ => PeerState::Dead,
    }
}

/// The libfabric version and usable providers on this host, or why there are none.
pub fn survey() -> Result<Vec<String>> {
    let library = Libfabric::get()?;
    let providers = Provider::names(library)?.join(", ");
    Ok(vec![
        format!("libfabric {}", library.version()),
        format!("providers, best first: {providers}"),
    ])
}
