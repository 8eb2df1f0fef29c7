//! Atomic updates of a word in any rank's segment.

use std::sync::Arc;

use crate::error::{ensure, error};
use crate::runtime::am::message::Request;
use crate::runtime::am::rpc::Rpc;
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::runtime::wait;
use crate::sync::epoch::Guard;
use crate::timeout::Deadline;
use crate::transport::Atomic;
use crate::transport::request::Update;
use crate::transport::shm::node::WaitChannel;
use crate::wire::Wire;
use crate::{ErrorKind, Rank, Result, Timeout};

/// Runs atomics.
pub struct Atomics {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    rpc: Arc<Rpc>,
}

impl Atomics {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>, rpc: &Arc<Rpc>) -> Self {
        Self { context: Arc::clone(context), table: Arc::clone(table), rpc: Arc::clone(rpc) }
    }

    /// Adds to a word, wrapping, and gives its old value. It never times out.
    pub fn fetch_add(
        &self,
        segment: u8,
        offset: u64,
        rank: Rank,
        amount: u64,
        _: Timeout,
    ) -> Result<u64> {
        self.update(segment, offset, rank, Update::Add { amount })
    }

    /// Stores `new` if the word holds `expected`, and gives its old value. It never times out.
    pub fn compare_swap(
        &self,
        segment: u8,
        offset: u64,
        rank: Rank,
        expected: u64,
        new: u64,
        _: Timeout,
    ) -> Result<u64> {
        let old = self.update(segment, offset, rank, Update::Swap { expected, new })?;
        if old != expected {
            // Probably a spin lock, whose holder may need this core.
            wait::after_empty_poll(&self.context);
        }
        Ok(old)
    }

    fn update(&self, segment: u8, offset: u64, rank: Rank, update: Update) -> Result<u64> {
        let guard = Guard::new();
        let remote = self
            .table
            .check_remote(&guard, (segment, rank), offset, 8)?
            .ok_or(ErrorKind::RemoteOffset)?;
        ensure!(offset.is_multiple_of(8), Unaligned, "offset {offset} is not a multiple of 8");
        let (transport, descriptor) = (&self.context.transport, remote.descriptor);
        let atomic = transport.start_atomic(rank, remote, offset, update);
        drop(guard);
        let mut queued = match atomic {
            Atomic::Done(outcome) => return Ok(outcome?),
            Atomic::Queued(queued) => queued,
            Atomic::NeedsMessage => {
                let reply = self.rpc.call(
                    (rank, &descriptor),
                    offset,
                    Request::Update { update },
                    &[],
                )??;
                let old = u64::from_bytes(&reply);
                return old.ok_or_else(|| error!(Device, "rank {rank} sent an unreadable reply"));
            }
        };
        // The owner may run the atomic at any time, so the call cannot give up on it.
        let (event, deadline) =
            (transport.event(WaitChannel::Progress), Deadline::new(Timeout::BLOCK));
        let outcome = wait::until(&self.context, event, &deadline, |poll| {
            poll.describe(|| format!("an atomic that rank {rank} has to run"));
            Ok(transport.poll_atomic(&mut queued))
        });
        Ok(outcome??)
    }
}
