//! The calls that wait: withdrawing a region, draining, and closing.

use std::time::{Duration, Instant};

use super::Fabric;
use super::engine::Engine;
use super::packet::Record;
use crate::sync::lock;
use crate::transport::local_segment::LocalSegment;
use crate::{Rank, log};

/// How long a drain waits for the acknowledgement of packets that have all left.
const ACKNOWLEDGEMENT_PATIENCE: Duration = Duration::from_secs(2);
/// How long the last packets get to leave. The mesh says the same as a goodbye, a moment later.
const GOODBYE_PATIENCE: Duration = Duration::from_millis(50);
/// How long `close` waits for another thread to finish delivering a letter.
const PASS_PATIENCE: Duration = Duration::from_secs(2);
/// Waiting yields for this long after something happened, and then naps.
const EAGER: Duration = Duration::from_millis(1);

impl Fabric {
    /// Drives progress until `done`, or until the engine is closed.
    fn wait_until(&self, mut done: impl FnMut(&mut Engine) -> bool) {
        let mut last_activity = Instant::now();
        while self.shared.engine.lock().is_some_and(|mut engine| !done(&mut engine)) {
            if self.poll() {
                last_activity = Instant::now();
            } else if last_activity.elapsed() < EAGER {
                std::thread::yield_now();
            } else {
                self.hand_over();
                std::thread::sleep((last_activity.elapsed() / 8).min(10 * EAGER));
            }
        }
    }

    /// Waits until this rank's requests have finished with the region and, if the memory is the
    /// user's, until no peer's can touch it. Any other region is kept until then. Later writes to
    /// it are dropped and later reads fail, with no harm to other requests.
    pub fn withdraw(&self, region: &LocalSegment) {
        self.wait_until(|engine| !engine.uses(region));
        let generation = region.generation();
        let Some(timeout) = self.shared.engine.lock().map(|mut engine| engine.recall(generation))
        else {
            return;
        };
        if region.is_borrowed() {
            let start = Instant::now();
            self.wait_until(|engine| {
                if start.elapsed() > timeout {
                    for holder in engine.port.regions.evict(generation) {
                        log::line(format_args!(
                            "rank {holder} does not answer; a transfer that it has begun may still \
                             reach the deleted segment's memory, so keep that allocated"
                        ));
                    }
                }
                !engine.port.regions.is_reachable(generation)
            });
        }
    }

    /// Waits a bounded time until everything sent has reached the live peers. For a process that
    /// exits without `close`.
    pub fn drain(&self) {
        if !self.is_forked() {
            self.deliver_everything(true);
        }
    }

    /// After a `goodbye`, peers need no acknowledgement to know that their requests succeeded.
    fn deliver_everything(&self, without_goodbye: bool) {
        let Some(mut drain) = self.shared.engine.lock().map(|engine| Drain::new(&engine)) else {
            return;
        };
        self.wait_until(|engine| drain.advance(engine, without_goodbye));
    }

    /// Drains, tells the others that this rank has left, and frees everything, the inbox too.
    pub fn close(&self) {
        if self.is_forked() {
            return;
        }
        self.deliver_everything(false);
        let is_usable = self.shared.engine.lock().map(|mut engine| engine.say_goodbye()).is_some();
        let start = Instant::now();
        self.wait_until(|engine| {
            let sent = engine.port.sends_in_flight == 0 && engine.pending.is_empty();
            sent || start.elapsed() > GOODBYE_PATIENCE
        });
        self.mesh.leave();
        // In a signal handler that interrupted the engine, the thread could never end.
        if is_usable {
            self.shut_down();
        }
    }

    /// Whether this is a signal handler that has interrupted the engine, so that nothing can move.
    pub fn is_interrupted(&self) -> bool {
        self.shared.engine.is_held_here()
    }

    /// Tells the others that this rank has left, without the engine.
    pub fn leave_abruptly(&self) {
        self.mesh.leave();
    }

    pub(super) fn shut_down(&self) {
        self.shared.bell.stop();
        let thread = lock(&self.thread).take();
        if let Some(thread) = thread.filter(|it| it.thread().id() != std::thread::current().id()) {
            let _ = thread.join();
        }
        let start = Instant::now();
        while let Some(engine) = self.shared.engine.lock()
            && engine.close().is_none()
            && start.elapsed() < PASS_PATIENCE
        {
            std::thread::yield_now();
        }
    }

    /// A forked child shares the parent's connections, and must not touch them.
    pub(super) fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }
}

impl Engine {
    fn uses(&self, region: &LocalSegment) -> bool {
        let peers = self.contacted.iter().flat_map(|&rank| &self.peers[usize::from(rank)]);
        peers.flat_map(|peer| &peer.lanes).any(|lane| lane.uses(region))
    }

    /// Asks for the region's leases back, and gives the time that their holders have.
    fn recall(&mut self, generation: u64) -> Duration {
        for holder in self.port.regions.withdraw(generation) {
            let (peer, port) = self.peer(holder);
            peer.tell(port, Record::Recall { generation }, &[]);
            self.flush(holder);
        }
        self.link_timeout
    }

    fn say_goodbye(&mut self) {
        self.port.ending = true;
        for rank in self.contacted.clone() {
            let (peer, port) = self.peer(rank);
            if peer.link.broken.is_none() {
                peer.tell(port, Record::Goodbye {}, &[]);
                self.flush(rank);
            }
        }
    }
}

/// Waits for what had been posted when it began; peers may go on causing answers for ever.
struct Drain {
    posts: u64,
    /// The peers that are not done, and the end of their packets once that is known.
    peers: Vec<(Rank, Option<u64>)>,
    /// Changes whenever one of them acknowledges or completes something.
    progress: u64,
    last_progress: Instant,
}

impl Drain {
    fn new(engine: &Engine) -> Self {
        let peers = engine.contacted.iter().map(|&rank| (rank, None)).collect();
        Self { posts: engine.posts, peers, progress: 0, last_progress: Instant::now() }
    }

    /// True when it is done, or has given up.
    fn advance(&mut self, engine: &mut Engine, acknowledgements_too: bool) -> bool {
        let (mut progress, mut all_have_left) = (0_u64, true);
        // The program may have acted on a letter whose packet does not count as handled yet.
        let is_early = acknowledgements_too && engine.in_pass;
        self.peers.retain_mut(|(rank, end)| {
            let (peer, _) = engine.peer(*rank);
            if end.is_none()
                && !is_early
                && !peer.lanes.iter().any(|lane| lane.is_behind(self.posts))
            {
                *end = Some(peer.link.end(acknowledgements_too));
            }
            let link = &mut peer.link;
            let is_deaf = peer.health.deaf_at == Some(link.acknowledged);
            // Without a goodbye this looks like a death, after which the peer drops held records.
            let is_done = end.is_some_and(|end| {
                link.await_acknowledgement(end) && (!acknowledgements_too || link.applied >= end)
            });
            if link.broken.is_some() || is_deaf || is_done {
                return false;
            }
            engine.flush(*rank);
            let (peer, _) = engine.peer(*rank);
            progress += peer.link.acknowledged
                + peer.lanes.iter().map(|it| it.next_transfer()).sum::<u64>();
            all_have_left &=
                end.is_some_and(|end| peer.link.next >= end) && peer.traffic.chunks_in_flight == 0;
            true
        });
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.last_progress = Instant::now();
        }
        let patience = if all_have_left { ACKNOWLEDGEMENT_PATIENCE } else { engine.link_timeout };
        if self.last_progress.elapsed() > patience {
            self.give_up(engine, all_have_left);
        }
        self.peers.is_empty()
    }

    fn give_up(&mut self, engine: &mut Engine, all_have_left: bool) {
        if let (Some(&(rank, _)), false) = (self.peers.first(), all_have_left) {
            let (host, timeout) = (engine.directory.host(rank), engine.link_timeout);
            log::line(format_args!(
                "ending with requests undelivered: rank {rank} on {host} took none for {timeout:?}"
            ));
        }
        for (rank, _) in self.peers.drain(..) {
            let (peer, _) = engine.peer(rank);
            peer.health.deaf_at = Some(peer.link.acknowledged);
        }
    }
}
