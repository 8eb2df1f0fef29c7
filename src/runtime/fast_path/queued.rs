//! Both ends of a short write to user memory, which travels as one record of a request ring.

use super::{FastPath, accepts, attempt};
use crate::Rank;
use crate::runtime::rma::operation::Transfer;
use crate::transport::Ticket;
use crate::transport::shm::queued::ShortWrite;

/// For a write that [`super::write`] or [`super::write_notify`] has left. `notification` is an id
/// and a value.
#[inline(always)]
pub fn write_queued(
    rank: Rank,
    transfer: &Transfer,
    notification: Option<(u32, u32)>,
    queue: u8,
) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            let (FastPath { runtime, guard }, Transfer { remote_offset: offset, size, .. }) =
                (fast, *transfer);
            let remote = runtime.table.get(guard, transfer.remote_segment, rank)?;
            let target = remote.mapped_or_empty();
            let is_valid = remote.is_user_memory()
                && target.is_served()
                && (1..=runtime.fast_size_max).contains(&size)
                && offset.checked_add(size)? <= remote.descriptor.size;
            is_valid.then_some(())?;
            if let Some((id, value)) = notification {
                accepts(target, id, value)?;
                // A thread that sleeps does not poll the ring, so the poster has to do the write.
                (!target.notifications.event.has_sleeper()).then_some(())?;
            }
            let source = fast.own(transfer.local_segment)?.bytes(transfer.local_offset, size)?;
            let transport = &runtime.context.transport;
            let channel = (queue, transport.map.local_rank(rank)?);
            let write = ShortWrite { source, remote, offset, notification };
            let post = || transport.node_rma.try_append(channel, &write).map(Ticket::Node);
            runtime.queues.get(queue)?.try_post_fast(guard, post)
        },
    )
    .is_some()
}

/// Carries out the writes that other ranks have queued for this one. False if there were none, or
/// if the network needs polling too.
#[inline(never)]
pub(super) fn serve_writes(FastPath { runtime, guard }: FastPath<'_>) -> bool {
    let transport = &runtime.context.transport;
    transport.network().is_none()
        && transport.node_rma.serve_writes(|id| runtime.table.own(guard, id))
}
