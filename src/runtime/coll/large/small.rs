//! Collectives between nodes whose data travel in the rounds themselves.

use super::request::{Pattern, Request};
use crate::Result;
use crate::runtime::coll::accumulator::CollOp;
use crate::runtime::coll::guard::CollGuard;
use crate::timeout::Deadline;

/// The most bytes that a round may carry to each member. It is a multiple of every element size.
const ROUND_BYTES_MAX: usize = 64 << 10;

pub fn suits(request: &Request<'_>) -> bool {
    let blocks = match request.pattern {
        // Only its root has a buffer for partial results, so it cannot use a pipeline.
        Pattern::Reduce { .. } => 0,
        Pattern::Allgatherv { .. } | Pattern::Alltoallv { .. } => return false,
        Pattern::Allgather | Pattern::Scan(_) => request.members,
        Pattern::Alltoall => request.members * request.members,
        _ => 1,
    };
    request.size.saturating_mul(blocks) <= ROUND_BYTES_MAX
}

pub fn run(guard: &mut CollGuard<'_>, request: &Request<'_>, deadline: &Deadline) -> Result<()> {
    let Request { pattern, size, send, receive, me, members, root, .. } = *request;
    let topology = guard.topology();
    if let Pattern::Allreduce(how) | Pattern::Reduce { how, .. } = pattern {
        return reduce(guard, request, CollOp::Reduce(how), deadline);
    }
    if guard.pending().is_none() {
        let is_silent = matches!(pattern, Pattern::Broadcast { .. }) && me != root;
        let length = if is_silent { 0 } else { send.length() };
        send.read(0, length, |bytes| guard.begin(request.call(CollOp::Gather), bytes))?;
    }
    let result = guard.complete(None, deadline)?;
    if let Pattern::Broadcast { .. } | Pattern::Fence = pattern {
        request.check_length(result.len(), size)?;
        // The root's buffer may be read-only.
        if me != root {
            receive.write(0, result);
        }
        return Ok(());
    }
    request.check_length(result.len(), send.length() * members)?;
    let by_position = topology.order.iter().zip(result.chunks_exact(send.length().max(1)));
    let mut contributions: Vec<_> = by_position.collect();
    contributions.sort_by_key(|(rank, _)| **rank);
    for (member, (_, bytes)) in contributions.into_iter().enumerate() {
        match pattern {
            Pattern::Scan(_) if member == 0 => receive.write(0, bytes),
            Pattern::Scan(how) if member <= me => receive.combine(0, how, receive, bytes, true),
            Pattern::Allgather => receive.write(member * size, bytes),
            Pattern::Alltoall => receive.write(member * size, &bytes[me * size..][..size]),
            _ => {}
        }
    }
    Ok(())
}

/// One round for each chunk. A member with no receive buffer drops the results.
fn reduce(
    guard: &mut CollGuard<'_>,
    request: &Request<'_>,
    op: CollOp,
    deadline: &Deadline,
) -> Result<()> {
    loop {
        let rounds = guard.state().progress.as_ref().expect("set by the caller").rounds;
        let offset = rounds * ROUND_BYTES_MAX;
        if rounds > 0 && offset >= request.size {
            return Ok(());
        }
        let length = ROUND_BYTES_MAX.min(request.size - offset);
        if guard.pending().is_none() {
            request.send.read(offset, length, |bytes| guard.begin(request.call(op), bytes))?;
        }
        let result = guard.complete(None, deadline)?;
        request.check_length(result.len(), length)?;
        if request.receive.length() > 0 {
            request.receive.write(offset, result);
        }
        guard.state().progress.as_mut().expect("set by the caller").rounds += 1;
    }
}
