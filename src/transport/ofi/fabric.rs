//! The transport's interface. It hands each call to the data path that serves it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::alarm::Alarm;
use super::am::Messenger;
use super::completion::{QUEUES, Ticket};
use super::descriptors::{self, Sockets};
use super::directory::Directory;
use super::finalize::Finalizer;
use super::lock;
use super::open::{self, Endpoints};
use super::progress::Progress;
use super::rma::{QueueNumbers, RmaPath};
use super::segments::RegisteredSegment;
use super::thread::ProgressThread;
use crate::bootstrap::Session;
use crate::error::error;
use crate::failure_detector::{FailureDetector, Listener};
use crate::peer_state::PeerState;
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::{AmHandler, Failure, RemoteKey, RmaOp};
use crate::{Rank, Result, settings};

/// Init fails if there are no descriptors for this many connections.
const FIRST_PEERS: usize = 8;

/// The requests that were outstanding at one moment.
#[derive(Debug)]
pub struct Mark(Outstanding);

/// Each number is that of the latest post.
#[derive(Debug)]
enum Outstanding {
    Nothing,
    Queue { queue: usize, number: u64 },
    Writes { packets: Option<u64>, rma: Option<Box<QueueNumbers>> },
}

/// This rank's connection to the other nodes. Every call is thread-safe, harmless after `close`,
/// and returns without waiting for another rank unless it says otherwise.
pub struct Fabric {
    progress: Arc<Progress>,
    directory: Arc<Directory>,
    finalizer: Finalizer,
    detector: FailureDetector,
    /// By rank, whether the failure detector has reported it gone. It orders nothing.
    reported: Arc<[AtomicBool]>,
    process: u32,
}

impl Fabric {
    /// Collective. Starts the progress thread and the failure detector. When it returns, peers may
    /// already be sending. `device` is the program's choice of card.
    pub fn open(
        session: &mut Session,
        handler: Arc<dyn AmHandler>,
        device: Option<u32>,
    ) -> Result<Self> {
        let listener = Listener::open(session.placement())?;
        let (Endpoints { packets, rails, .. }, directory, ports) =
            open::join(session, device, &listener.record())?;
        let (directory, link_timeout) = (Arc::new(directory), settings::LINK_TIMEOUT.get()?);
        let (alarm, sockets) = (Arc::new(Alarm::new()?), Arc::new(Sockets::new(link_timeout)));
        sockets.add_endpoint(&packets.raw().name()?);
        let (peers, handler) = ((directory.clone(), sockets.clone()), Arc::downgrade(&handler));
        let messenger =
            Arc::new(Messenger::new(packets, peers, alarm.clone(), handler, link_timeout));
        let rma = (!rails.is_empty())
            .then(|| RmaPath::new(rails, directory.clone(), messenger.clone(), alarm.clone()));
        let progress = Arc::new(Progress::new((messenger, rma), alarm, sockets, link_timeout));

        let reported: Arc<[_]> = (0..directory.size()).map(|_| AtomicBool::new(false)).collect();
        let (for_detector, flags) = (progress.clone(), reported.clone());
        let detector = FailureDetector::start(
            listener,
            ports,
            Box::new(move |rank, state| {
                flags[usize::from(rank)].store(true, Relaxed);
                for_detector.messenger.report_exit(rank, state);
                for_detector.alarm.wake_now();
            }),
        )?;
        // Two ranks that connect to each other at once hold two sockets for a moment.
        descriptors::require_spare(2 * directory.size().min(FIRST_PEERS))?;
        let thread = ProgressThread::start(&progress)?;
        let finalizer = Finalizer::new(progress.clone(), directory.clone(), thread);
        Ok(Self { progress, directory, finalizer, detector, reported, process: std::process::id() })
    }

    /// The version, provider and cards in use, as one line.
    pub fn describe(&self) -> String {
        self.directory.description.clone()
    }

    #[inline(always)]
    fn messenger(&self) -> &Messenger {
        &self.progress.messenger
    }

    /// Makes a segment usable as either side of a request. Generations must ascend.
    pub fn expose(&self, segment: &Arc<LocalSegment>) -> Result<RemoteKey> {
        let worker = || self.messenger().lock().ok_or_else(|| error!(Device, "it is closed"));
        let registered = match &self.progress.rma {
            Some(rma) => rma.add_segment(segment),
            None => RegisteredSegment::new(&[worker()?.endpoint()], segment),
        };
        let (registered, key) = registered.map_err(|error| {
            let (size, cause) = (segment.size(), error.cause().unwrap_or_default().to_owned());
            error!(Memory, "the network cannot use {size} bytes: {cause}; see ulimit -l")
        })?;
        worker()?.add_segment(registered);
        Ok(key)
    }

    /// Stops serving a segment: later writes to it are dropped and later reads fail, with no harm
    /// to other requests. This rank's own requests on it still complete.
    ///
    /// For bound memory it waits, at most for the link timeout, until no transfer can touch the
    /// memory any more, and fails if one still may.
    pub fn withdraw(&self, segment: &LocalSegment) -> Result<()> {
        self.finalizer.delete_segment(segment)
    }

    /// Always accepts. The operations go on with no further call.
    pub fn post(&self, queue: usize, peer: Rank, ops: &[RmaOp<'_>]) -> Ticket {
        assert!(queue < QUEUES);
        if let Some(rma) = &self.progress.rma {
            return rma.post(queue, peer, ops);
        }
        self.messenger().lock().map_or(Ticket::Settled(Ok(())), |mut it| it.post(queue, peer, ops))
    }

    /// Sends the concatenation of `parts`, of any size, to the peer's [`AmHandler`]. A message to a
    /// rank that has gone is dropped. The caller bounds how much it has under way.
    pub fn send(&self, peer: Rank, parts: &[&[u8]]) {
        self.progress.alarm.expect_poll();
        self.messenger().lock().map(|mut worker| worker.send(peer, parts, false));
    }

    /// As `send`, with a ticket that completes once the peer has handled the message or has left.
    pub fn send_confirmed(&self, peer: Rank, parts: &[&[u8]]) -> Ticket {
        self.messenger().lock().map_or(Ticket::Settled(Ok(())), |mut it| it.send(peer, parts, true))
    }

    /// `None` while the request is under way; complete means what it does for `mark_queue`.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Failure>> {
        match (ticket, &self.progress.rma) {
            (Ticket::Posted { rank, queue, number }, Some(rma)) if usize::from(queue) < QUEUES => {
                rma.outcome(queue.into(), rank, number)
            }
            _ => self.messenger().outcome(ticket),
        }
    }

    /// What `wait` waits for: reads are in place and writes have arrived, or have failed. On
    /// sockets, writes that a notification follows need only have left.
    #[inline]
    pub fn mark_queue(&self, queue: usize) -> Mark {
        let number = match &self.progress.rma {
            Some(rma) => rma.mark_queue(queue),
            None => self.messenger().lock_if_busy(queue).and_then(|mut worker| {
                let number = worker.begin_wait();
                (!worker.queue_reached(queue, number, false, None)).then_some(number)
            }),
        };
        Mark(number.map_or(Outstanding::Nothing, |number| Outstanding::Queue { queue, number }))
    }

    /// Every write so far has arrived and every notification is set, or has failed. Cheap when
    /// there is none.
    #[inline]
    pub fn mark_writes(&self) -> Mark {
        match (
            self.messenger().mark_writes(),
            self.progress.rma.as_ref().and_then(RmaPath::mark_all),
        ) {
            (None, None) => Mark(Outstanding::Nothing),
            (packets, rma) => Mark(Outstanding::Writes { packets, rma }),
        }
    }

    /// What a collective waits for: the same, but only for its `members`, which ascend. A stopped
    /// rank outside the group must not hold it up. Ask with [`Fabric::reached_at`].
    #[inline]
    pub fn mark_writes_to(&self, members: &[Rank]) -> Mark {
        let mut mark = self.mark_writes();
        self.reached_at(&mut mark, members);
        mark
    }

    #[inline]
    pub fn reached(&self, mark: &mut Mark) -> bool {
        matches!(mark.0, Outstanding::Nothing) || self.check(mark, None)
    }

    #[inline]
    pub fn reached_at(&self, mark: &mut Mark, members: &[Rank]) -> bool {
        matches!(mark.0, Outstanding::Nothing) || self.check(mark, Some(members))
    }

    fn check(&self, mark: &mut Mark, targets: Option<&[Rank]>) -> bool {
        let (path, messenger) = (self.progress.rma.as_ref(), self.messenger());
        let is_reached = match mark.0 {
            Outstanding::Nothing => true,
            Outstanding::Queue { queue, number } => match path {
                Some(path) => path.is_complete(queue, number),
                None => messenger
                    .lock()
                    .is_none_or(|mut it| it.queue_reached(queue, number, false, None)),
            },
            Outstanding::Writes { ref mut packets, ref mut rma } => {
                packets.take_if(|number| messenger.writes_arrived(*number, targets));
                rma.take_if(|numbers| path.is_none_or(|path| path.have_arrived(numbers, targets)));
                packets.is_none() && rma.is_none()
            }
        };
        if is_reached {
            mark.0 = Outstanding::Nothing;
        }
        is_reached
    }

    /// Takes the record of the queue's failed requests, and gives the first.
    #[inline]
    pub fn take_failure(&self, queue: usize) -> Option<Failure> {
        match &self.progress.rma {
            Some(rma) => rma.take_failure(queue),
            None => self.messenger().take_failure(queue),
        }
    }

    /// Forgets the queue's outstanding requests: none is reported, and only a collective with its
    /// target waits for one. They still arrive, unless `discard` is set and their target has fallen
    /// far behind. The caller then cuts off unfinished puts, so no notification follows one.
    pub fn purge(&self, queue: usize, discard: bool) {
        match &self.progress.rma {
            Some(rma) => rma.purge(queue, discard),
            None => {
                self.messenger().lock().iter_mut().for_each(|worker| worker.purge(queue, discard))
            }
        }
    }

    /// Changes only after everything that arrived from that rank has been handled.
    #[inline]
    pub fn peer_state(&self, rank: Rank) -> PeerState {
        self.directory.state(rank)
    }

    /// Orders a rank to end at once, even a stopped one. Repeat it until `peer_state` changes, or
    /// until it gives true: the rank has ended, but this signal handler keeps that from showing.
    pub fn kill(&self, rank: Rank) -> bool {
        let is_reported = self.reported[usize::from(rank)].load(Relaxed);
        if !is_reported {
            self.detector.kill(rank);
        }
        is_reported && lock::blocks_progress_here()
    }

    /// Ends every rank of the job with `status`.
    pub fn abort(&self, status: u8) {
        self.detector.abort(status);
    }

    /// Drives progress from a call, and says whether anything happened. The progress thread stays
    /// out of the way while callers keep polling, and takes over soon after they stop.
    pub fn poll(&self) -> bool {
        self.progress.poll()
    }

    /// The caller stops polling and goes to sleep: the progress thread takes over at once.
    pub fn hand_over(&self) {
        self.finalizer.thread.hand_over();
    }

    /// Waits until everything sent has reached the live peers, or one has taken nothing for the
    /// link timeout. For a process that exits without `close`.
    pub fn drain(&self) {
        if !self.is_forked() && !self.is_interrupted() {
            self.finalizer.deliver_everything(true);
        }
    }

    /// Drains, tells the others that this rank has left, and frees everything. Fails if this or an
    /// earlier drain has given up on data for a live rank.
    pub fn close(&self) -> Result<()> {
        if self.is_forked() {
            return Ok(());
        }
        if self.is_interrupted() {
            self.leave_abruptly();
            return Ok(());
        }
        self.finalizer.deliver_everything(false);
        let outcome = self.finalizer.send_fin();
        self.detector.leave();
        self.finalizer.close();
        outcome
    }

    /// Whether this is a signal handler that has interrupted the transport, so that nothing can move.
    pub fn is_interrupted(&self) -> bool {
        lock::is_held_here()
    }

    /// Tells the others that this rank has left, with no lock that a call could hold.
    pub fn leave_abruptly(&self) {
        self.detector.leave_without_freeing();
    }

    /// A forked child shares the parent's connections, and must not touch them.
    fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }
}

/// Without `close`, the others see a death.
impl Drop for Fabric {
    fn drop(&mut self) {
        if !self.is_forked() {
            self.finalizer.close();
        }
    }
}
