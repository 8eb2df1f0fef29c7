//! The calls that wait for peers, at most for the link timeout: deleting a segment, and ending.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::am::Drain;
use super::completion::Remaining;
use super::directory::Directory;
use super::progress::Progress;
use super::segments::is_bound;
use super::thread::ProgressThread;
use crate::error::error;
use crate::sync::lock;
use crate::transport::local_segment::LocalSegment;
use crate::{Error, Rank, Result, log};

/// How long a delete waits to free the library's own memory, before it leaves that to later polls.
const FREE_PATIENCE: Duration = Duration::from_millis(20);
/// How long a rank that ends waits for confirmations whose loss costs no data.
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(2);
/// How long the `Fin`s get to leave. The failure detector says the same a moment later.
const FIN_PATIENCE: Duration = Duration::from_millis(50);
/// How long closing waits for another thread to return from the handler of an active message.
const HANDLER_PATIENCE: Duration = Duration::from_secs(2);
/// Waiting yields for this long after something happened, and then sleeps.
const YIELD_TIME: Duration = Duration::from_millis(1);

/// What earlier attempts to deliver have given up on.
#[derive(Default)]
struct GivenUp {
    /// As in [`Remaining::ranks`]. They are not waited for again, except for the data of a rank
    /// that has only failed to confirm something.
    ranks: Vec<(Rank, bool)>,
    /// The first loss of data.
    error: Option<Error>,
}

pub struct Finalizer {
    progress: Arc<Progress>,
    directory: Arc<Directory>,
    pub thread: ProgressThread,
    given_up: Mutex<GivenUp>,
}

impl Finalizer {
    pub fn new(progress: Arc<Progress>, directory: Arc<Directory>, thread: ProgressThread) -> Self {
        Self { progress, directory, thread, given_up: Mutex::default() }
    }

    /// Drives progress until `done`.
    fn wait_until(&self, mut done: impl FnMut() -> bool) {
        let mut last_activity = Instant::now();
        while !done() {
            if self.progress.poll() {
                last_activity = Instant::now();
            } else if last_activity.elapsed() < YIELD_TIME {
                std::thread::yield_now();
            } else {
                self.thread.hand_over();
                std::thread::sleep((last_activity.elapsed() / 8).min(10 * YIELD_TIME));
            }
        }
    }

    /// See [`Fabric::withdraw`](super::Fabric::withdraw).
    pub fn delete_segment(&self, segment: &LocalSegment) -> Result<()> {
        let (progress, generation) = (&self.progress, segment.generation());
        let Some(version) = progress.messenger.lock().map(|mut it| it.delete_segment(generation))
        else {
            return Ok(());
        };
        progress.rma.iter().for_each(|rma| rma.delete_segment(generation, version));
        let patience = if is_bound(segment) { progress.link_timeout } else { FREE_PATIENCE };
        let (start, mut is_released) = (Instant::now(), false);
        self.wait_until(|| {
            is_released = progress.release_segment(generation);
            is_released || start.elapsed() > patience
        });
        if is_released {
            return Ok(());
        }
        progress.release_segment_later(generation);
        if !is_bound(segment) {
            return Ok(());
        }
        let holder =
            progress.messenger.lock().and_then(|it| it.unacknowledged_deletion(generation));
        let cause = match holder {
            Some(rank) => format!("{} has not answered", self.directory.describe(rank)),
            None => "requests of this rank that use it have not completed".into(),
        };
        Err(error!(
            General,
            "the segment is deleted, but {cause} within {patience:?}; transfers may still touch its \
             memory, so keep that allocated until term"
        ))
    }

    /// Waits until what has been posted has reached the live peers. `is_abrupt` says that no `Fin`
    /// will follow.
    pub fn deliver_everything(&self, is_abrupt: bool) {
        let messenger = &self.progress.messenger;
        let Some(mut drain) = messenger.lock().map(|mut it| Drain::new(&mut it, is_abrupt)) else {
            return;
        };
        if let Some(rma) = &self.progress.rma
            && let Some(numbers) = rma.mark_all()
        {
            self.wait_for_delivery(|| rma.remaining(&numbers));
        }
        self.wait_for_delivery(|| {
            messenger.lock().map_or(Remaining::default(), |mut it| drain.advance(&mut it))
        });
        if let Some(rank) = drain.disconnected {
            self.report_loss(rank, "the connection failed");
        }
    }

    fn wait_for_delivery(&self, mut remaining: impl FnMut() -> Remaining) {
        let timeout = self.progress.link_timeout;
        let (skipped, mut left) = (lock(&self.given_up).ranks.clone(), Vec::new());
        let (mut seen, mut last_progress) = (0, Instant::now());
        self.wait_until(|| {
            let Remaining { progress, ranks } = remaining();
            if std::mem::replace(&mut seen, progress) != progress {
                last_progress = Instant::now();
            }
            left = ranks;
            left.retain(|peer| !skipped.contains(peer) && !skipped.contains(&(peer.0, true)));
            let lacks_data = left.iter().any(|(_, lacks_data)| *lacks_data);
            let patience = if lacks_data { timeout } else { timeout.min(CONFIRMATION_PATIENCE) };
            left.is_empty() || last_progress.elapsed() > patience
        });
        lock(&self.given_up).ranks.extend(&left);
        if let Some(&(rank, _)) = left.iter().find(|(_, lacks_data)| *lacks_data) {
            self.report_loss(rank, &format!("it took none for {timeout:?}"));
        }
    }

    fn report_loss(&self, rank: Rank, cause: &str) {
        lock(&self.given_up).error.get_or_insert_with(|| {
            let who = self.directory.describe(rank);
            log::line(format_args!("ending with requests undelivered to {who}: {cause}"));
            error!(General, "requests to {who} may be lost")
        });
    }

    /// Tells the peers that this rank leaves. Fails if data for a live one has been given up.
    pub fn send_fin(&self) -> Result<()> {
        let (messenger, start) = (&self.progress.messenger, Instant::now());
        messenger.lock().iter_mut().for_each(|worker| worker.send_fin());
        self.wait_until(|| {
            messenger.lock().is_none_or(|it| it.has_sent_everything())
                || start.elapsed() > FIN_PATIENCE
        });
        lock(&self.given_up).error.take().map_or(Ok(()), Err)
    }

    /// Stops the thread, and closes every libfabric object.
    pub fn close(&self) {
        self.thread.stop();
        let start = Instant::now();
        while !self.progress.messenger.close() && start.elapsed() < HANDLER_PATIENCE {
            std::thread::yield_now();
        }
        self.progress.rma.iter().for_each(|rma| rma.close());
    }
}
