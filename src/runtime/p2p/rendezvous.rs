//! Sends that succeed only once the receiver has acknowledged them, and that outlast a timeout.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};

use super::pending_sends::{PendingSends, SendKey, TIMED_OUT_MAX};
use crate::error::error;
use crate::peer_state::PeerState;
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::runtime::wait;
use crate::sync::epoch::Guard;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::WaitChannel;
use crate::{Rank, Result, Timeout, log};

/// The sends that wait for their receive.
pub struct Rendezvous {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    /// By receiver.
    pending: Mutex<BTreeMap<Rank, PendingSends>>,
    /// How many of them have timed out, which saves most sends the lock. It orders nothing: the
    /// program orders a repeated call after the one that timed out.
    timed_out: AtomicUsize,
}

impl Rendezvous {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>) -> Self {
        Self {
            context: Arc::clone(context),
            table: Arc::clone(table),
            pending: Mutex::default(),
            timed_out: AtomicUsize::new(0),
        }
    }

    fn with_pending<T>(&self, receiver: Rank, action: impl FnOnce(&mut PendingSends) -> T) -> T {
        let mut pending = lock(&self.pending);
        let sends = pending.entry(receiver).or_default();
        let others = self.timed_out.load(Relaxed) - sends.timed_out_count();
        let result = action(sends);
        self.timed_out.store(others + sends.timed_out_count(), Relaxed);
        result
    }

    /// Whether a send with these arguments has timed out, and is waiting for its repeat.
    #[inline]
    pub fn has_timed_out(&self, receiver: Rank, key: SendKey) -> bool {
        self.has_any_timed_out()
            && lock(&self.pending)
                .get(&receiver)
                .is_some_and(|sends| sends.timed_out(key).is_some())
    }

    /// Whether some send is remembered for a call that repeats it. It takes no lock.
    #[inline]
    pub fn has_any_timed_out(&self) -> bool {
        self.timed_out.load(Relaxed) != 0
    }

    /// Forgets the passive sends that timed out, and gives their receivers and ids.
    pub fn purge_passive(&self) -> Vec<(Rank, u64)> {
        let receivers: Vec<_> = lock(&self.pending).keys().copied().collect();
        let mut purged = Vec::new();
        for receiver in receivers {
            self.with_pending(receiver, |sends| {
                for id in sends.forget_where(|key| key.tag.is_none()) {
                    sends.release(id);
                    purged.push((receiver, id));
                }
            });
        }
        purged
    }

    /// Resumes a send that has timed out, or starts one with `transmit`, which gets its id and puts
    /// `payload` bytes into the receiver's memory. Returns once the receiver has acknowledged it,
    /// or `needs_no_ack` holds.
    pub fn send(
        &self,
        (receiver, key): (Rank, SendKey),
        payload: u64,
        timeout: Timeout,
        transmit: impl Fn(u64) -> Result<()>,
        needs_no_ack: impl Fn() -> bool,
    ) -> Result<()> {
        let transport = &self.context.transport;
        let mut own = self.with_pending(receiver, |sends| sends.resume(key));
        let event = transport.event(WaitChannel::Progress);
        let outcome = wait::until(&self.context, event, &Deadline::new(timeout), |poll| {
            // Read first: an acknowledgement from before the receiver's end is then found below.
            let peer_state = transport.peer_state(receiver);
            transport.poll_node()?;
            if own.is_none() {
                own = self.with_pending(receiver, |sends| sends.start(payload));
                own.map(&transmit).transpose()?;
            }
            let is_acked = |id| self.with_pending(receiver, |sends| sends.is_acked(id));
            if own.is_some_and(|id| is_acked(id) || needs_no_ack()) {
                return Ok(Some(()));
            }
            poll.describe(|| match key.tag {
                Some(tag) => format!("send with tag {tag}: rank {receiver} has not received it"),
                None => format!("passive_send: rank {receiver} has not received the message"),
            });
            check_receiver(receiver, peer_state).map(|()| None)
        });
        match (own, &outcome) {
            (Some(id), Err(error)) if error.is_timeout() => self.suspend(receiver, key, id),
            (Some(id), _) => self.with_pending(receiver, |sends| sends.release(id)),
            (None, _) => {}
        }
        outcome
    }

    fn suspend(&self, receiver: Rank, key: SendKey, id: u64) {
        static WARNING: Once = Once::new();
        let guard = Guard::new();
        let has_segment = |key: &SendKey| {
            self.table.local_generation(&guard, key.segment, key.generation).is_some()
        };
        if self.with_pending(receiver, |sends| sends.suspend(key, id, has_segment)) {
            WARNING.call_once(|| {
                log::line(format_args!(
                    "more than {TIMED_OUT_MAX} sends to rank {receiver} have timed out and were not \
                     repeated; repeating one of the oldest would send its message again"
                ));
            });
        }
    }

    pub fn on_ack(&self, receiver: Rank, id: u64) {
        self.with_pending(receiver, |sends| sends.release(id));
        self.context.transport.event(WaitChannel::Progress).wake();
    }
}

#[inline]
pub fn check_receiver(rank: Rank, peer_state: PeerState) -> Result<()> {
    match peer_state {
        PeerState::Present => Ok(()),
        PeerState::Left => Err(error!(General, "rank {rank} left the job without receiving")
            .with_peer(rank, peer_state)),
        PeerState::Dead => Err(Failure::Dead(rank).into()),
    }
}
