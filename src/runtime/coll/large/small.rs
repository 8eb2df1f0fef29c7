//! Small bulk collectives between nodes, as one round.

use super::{Kind, Task};
use crate::Result;
use crate::runtime::coll::{Rule, Turn};
use crate::timeout::Deadline;

/// The most bytes that the round may carry to each member.
const ROUND_BYTES_MAX: usize = 64 << 10;

pub(super) fn suits(task: &Task, members: usize) -> bool {
    let blocks = match task.kind {
        Kind::Allgather => members,
        Kind::Alltoall => members * members,
        _ => 1,
    };
    task.size.saturating_mul(blocks) <= ROUND_BYTES_MAX
}

pub(super) fn run(turn: &mut Turn<'_>, task: &Task, deadline: &Deadline) -> Result<()> {
    let Task { kind, size, send, receive } = *task;
    let team = std::sync::Arc::clone(&turn.lane().team);
    let me = team.order[team.position as usize];
    if turn.pending().is_none() {
        let rule = if let Kind::Allreduce(how) = kind { Rule::Reduce(how) } else { Rule::Gather };
        let silent = matches!(kind, Kind::Broadcast { root } if root != me);
        send.read(0, if silent { 0 } else { send.length }, |bytes| {
            turn.begin(task.call(rule), bytes)
        })?;
    }
    let result = turn.complete(deadline)?;
    if !matches!(kind, Kind::Allgather | Kind::Alltoall) {
        task.check_length(result.len(), size)?;
        // The root's buffer may be read-only.
        if kind != (Kind::Broadcast { root: me }) {
            receive.write(0, result);
        }
        return Ok(());
    }
    task.check_length(result.len(), send.length * team.order.len())?;
    let start = if kind == Kind::Alltoall { team.block_of(me) * size } else { 0 };
    for (rank, contribution) in team.order.iter().zip(result.chunks_exact(send.length.max(1))) {
        receive.write(team.block_of(*rank) * size, &contribution[start..][..size]);
    }
    Ok(())
}
