//! Atomic updates of a word in any rank's segment.

use std::sync::Arc;

use crate::error::{ensure, error};
use crate::runtime::am::message::Request;
use crate::runtime::am::rpc::Rpc;
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::runtime::wait;
use crate::sync::epoch::Guard;
use crate::transport::remote_segment::{RemoteSegment, Route};
use crate::transport::request::{Failure, Update};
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
        let view = self
            .table
            .check_remote(&guard, (segment, rank), offset, 8)?
            .ok_or(ErrorKind::RemoteOffset)?;
        ensure!(offset.is_multiple_of(8), Unaligned, "offset {offset} is not a multiple of 8");
        if let Some(outcome) = update_near(view, rank, offset, update) {
            return Ok(outcome?);
        }
        let descriptor = view.descriptor;
        drop(guard);
        let reply =
            self.rpc.call((rank, &descriptor), offset, Request::Update { update }, &[])??;
        u64::from_bytes(&reply)
            .ok_or_else(|| error!(Device, "rank {rank} sent an unreadable reply"))
    }
}

/// `None` if only the owner can do it.
fn update_near(
    view: &RemoteSegment,
    rank: Rank,
    offset: u64,
    update: Update,
) -> Option<Result<u64, Failure>> {
    if let Route::Own(region) = &view.route {
        return Some(region.update(offset, update).ok_or(Failure::Unserved(rank)));
    }
    let near = view.mapped()?;
    if near.owner.is_dead() {
        return Some(Err(Failure::Dead(rank)));
    }
    let word = near.word(offset)?;
    let old = near.state.is_live().then(|| update.apply(word));
    Some(old.filter(|old| view.outlived_update(word, update, *old)).ok_or(Failure::Unserved(rank)))
}
