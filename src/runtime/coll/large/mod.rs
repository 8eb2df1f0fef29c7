//! The collectives of `GASPI_Rs.h`, which take any size in bounded memory.
//!
//! | Group | Size | Method |
//! |---|---|---|
//! | on one node | small, and reductions | a round for each chunk, in shared memory ([`node`]) |
//! | on one node | large or uneven | where possible, one copy from the sender ([`node_blocks`]) |
//! | on several | small, and `reduce` | rounds that carry the data ([`small`]) |
//! | on several | large | a pipelined chain, a ring or pairwise exchanges ([`pipeline`]) |

mod buffer;
mod node;
mod node_blocks;
mod pipeline;
mod request;
mod schedule;
mod small;

pub use pipeline::ChunkStore;
pub use request::{Pattern, Request};

use super::context::Progress;
use super::guard::CollGuard;
use super::signature::Signature;
use crate::Result;
use crate::error::ensure;
use crate::timeout::Deadline;

/// Refuses a call while another collective of this kind is unfinished on the group.
#[inline]
pub fn check_resumes(guard: &mut CollGuard<'_>, signature: Signature) -> Result<()> {
    let state = guard.state();
    let progress = state.progress.as_ref().map(|progress| progress.signature);
    let unfinished = progress.or(state.call.map(|call| call.signature)).unwrap_or(signature);
    ensure!(
        unfinished == signature,
        ActiveCollective,
        "the {unfinished} on this group has to finish first"
    );
    Ok(())
}

#[inline]
pub fn run(
    guard: &mut CollGuard<'_>,
    chunks: &ChunkStore,
    request: &Request<'_>,
    deadline: &Deadline,
) -> Result<()> {
    let signature = request.signature;
    check_resumes(guard, signature)?;
    let state = guard.state();
    state.progress.get_or_insert_with(|| Progress { signature, ..Progress::default() });
    let outcome = match state.topology().spans_nodes() {
        false if node_blocks::suits(request) => node_blocks::run(guard, request, deadline),
        false => node::run(guard, request, deadline),
        true if small::suits(request) => small::run(guard, request, deadline),
        true => pipeline::run(guard, chunks, request, deadline),
    };
    // A round that cannot complete stays pending, and so does its collective.
    if !outcome.as_ref().is_err_and(|error| error.is_timeout()) && guard.pending().is_none() {
        guard.state().progress = None;
        guard.state().release();
    }
    outcome
}
