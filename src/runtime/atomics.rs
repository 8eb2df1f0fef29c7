//! Atomic updates of a word in any rank's segment.

use super::Runtime;
use super::requests::Request;
use crate::error::{ensure, error};
use crate::sync::epoch::Pin;
use crate::transport::request::{Failure, Update};
use crate::transport::view::{Route, View};
use crate::wire::Wire;
use crate::{ErrorKind, Rank, Result, Timeout};

impl Runtime {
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
            self.polled_in_vain();
        }
        Ok(old)
    }

    fn update(&self, segment: u8, offset: u64, rank: Rank, update: Update) -> Result<u64> {
        let pin = Pin::new();
        let view =
            self.check_remote(&pin, (segment, rank), offset, 8)?.ok_or(ErrorKind::RemoteOffset)?;
        ensure!(offset.is_multiple_of(8), Unaligned, "offset {offset} is not a multiple of 8");
        if let Some(outcome) = update_near(view, rank, offset, update) {
            return Ok(outcome?);
        }
        let descriptor = view.descriptor;
        drop(pin);
        let reply =
            self.request((rank, &descriptor), offset, Request::Update { update }, &[])??;
        u64::from_bytes(&reply)
            .ok_or_else(|| error!(Device, "rank {rank} sent an unreadable reply"))
    }
}

/// `None` if only the owner can do it.
fn update_near(
    view: &View,
    rank: Rank,
    offset: u64,
    update: Update,
) -> Option<Result<u64, Failure>> {
    if let Route::Own(region) = &view.route {
        return Some(region.update(offset, update).ok_or(Failure::Unserved(rank)));
    }
    let near = view.near()?;
    if near.owner.is_dead() {
        return Some(Err(Failure::Dead(rank)));
    }
    let word = near.word(offset)?;
    let old = near.state.is_live().then(|| update.apply(word));
    Some(old.filter(|old| view.outlived_update(word, update, *old)).ok_or(Failure::Unserved(rank)))
}
