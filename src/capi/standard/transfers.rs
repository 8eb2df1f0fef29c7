//! One-sided transfers. A post takes a slot in its queue until the next gaspi_wait, and goes ahead
//! with no further call by either rank. Offsets and sizes need no alignment. A post never waits,
//! and succeeds even if the target is dead: gaspi_wait reports that.

use crate::capi::prelude::*;
use crate::runtime::Transfer;

/// Copies size bytes from a local segment to a segment of a rank. Writes on one queue to one rank
/// arrive in order. The source may be reused after gaspi_wait.
///
/// Returns GASPI_SUCCESS; GASPI_QUEUE_FULL; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG;
/// GASPI_ERR_NULLPTR for a segment id that was never used; GASPI_ERR_INV_LOC_OFF;
/// GASPI_ERR_INV_RANK; GASPI_ERR_INV_REM_OFF; GASPI_ERR_INV_QUEUE; GASPI_ERR_INV_COMMSIZE past the
/// end of a segment or above transfer_size_max.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_write(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    size: gaspi_size_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let transfer = transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, size);
    let (rank, queue) = (rank.get(), queue.get());
    if !observe::is_on() && fast_path::write(rank, &transfer, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        if !observe::is_on() && fast_path::write_queued(rank, &transfer, None, queue) {
            return GASPI_SUCCESS;
        }
        call!(gaspi_write).hot(
            |_| Event::transfer(Kind::Write, rank, size, queue),
            || {
                (fast_path::write(rank, &transfer, queue)
                    || write_queued_counted(rank, &transfer, None, queue))
                .then_some(())
            },
            |runtime| runtime.transfers.write(rank, &transfer, queue),
        )
    })
}

/// Copies size bytes from a segment of a rank to a local segment. They are in place after
/// gaspi_wait.
///
/// Returns as gaspi_write.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_read(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    size: gaspi_size_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let transfer = transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, size);
    let (rank, queue) = (rank.get(), queue.get());
    if !observe::is_on() && fast_path::read(rank, &transfer, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_read).hot(
            |_| Event::transfer(Kind::Read, rank, size, queue),
            || fast_path::read(rank, &transfer, queue).then_some(()),
            |runtime| runtime.transfers.read(rank, &transfer, queue),
        )
    })
}

/// Writes, then sets a notification in the remote segment. Whoever sees the notification sees the
/// data, and that of earlier writes on this queue. It takes one slot.
///
/// Returns as gaspi_write, or: GASPI_ERR_INV_NOTIF_VAL for the value 0; GASPI_ERR_INV_NOTIF_ID.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_write_notify(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    size: gaspi_size_t,
    notification_id: Small<gaspi_notification_id_t>,
    notification_value: gaspi_notification_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let transfer = transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, size);
    let (rank, queue, id) = (rank.get(), queue.get(), notification_id.wide());
    if !observe::is_on() && fast_path::write_notify(rank, &transfer, id, notification_value, queue)
    {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        let notification = Some((id, notification_value));
        if !observe::is_on() && fast_path::write_queued(rank, &transfer, notification, queue) {
            return GASPI_SUCCESS;
        }
        call!(gaspi_write_notify).hot(
            |_| {
                Event::transfer(Kind::WriteNotify, rank, size, queue)
                    .notifying(transfer.remote_segment, id)
            },
            || {
                (fast_path::write_notify(rank, &transfer, id, notification_value, queue)
                    || write_queued_counted(rank, &transfer, notification, queue))
                .then_some(())
            },
            |runtime| {
                runtime.transfers.write_notify(rank, &transfer, id, notification_value, queue)
            },
        )
    })
}

/// Reads, then sets a notification in the local segment to 1. It takes one slot.
///
/// Returns as gaspi_write, or GASPI_ERR_INV_NOTIF_ID.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_read_notify(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    size: gaspi_size_t,
    notification_id: Small<gaspi_notification_id_t>,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let transfer = transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, size);
    let (rank, queue, id) = (rank.get(), queue.get(), notification_id.wide());
    if !observe::is_on() && fast_path::read_notify(rank, &transfer, id, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_read_notify).hot(
            |_| {
                Event::transfer(Kind::ReadNotify, rank, size, queue)
                    .notifying(transfer.local_segment, id)
            },
            || fast_path::read_notify(rank, &transfer, id, queue).then_some(()),
            |runtime| runtime.transfers.read_notify(rank, &transfer, id, queue),
        )
    })
}

/// The fast path to another rank's user memory, for a call that is observed.
#[inline(never)]
fn write_queued_counted(
    rank: gaspi_rank_t,
    transfer: &Transfer,
    notification: Option<(u32, u32)>,
    queue: gaspi_queue_id_t,
) -> bool {
    let is_posted = fast_path::write_queued(rank, transfer, notification, queue);
    if is_posted {
        observe::count_user_memory(transfer.size);
    }
    is_posted
}

#[inline(always)]
pub fn transfer(
    local_segment: Small<gaspi_segment_id_t>,
    local_offset: gaspi_offset_t,
    remote_segment: Small<gaspi_segment_id_t>,
    remote_offset: gaspi_offset_t,
    size: gaspi_size_t,
) -> Transfer {
    let (local_segment, remote_segment) = (local_segment.get(), remote_segment.get());
    Transfer { local_segment, local_offset, remote_segment, remote_offset, size }
}

weak_aliases! {
    gaspi_write = pgaspi_write,
    gaspi_read = pgaspi_read,
    gaspi_write_notify = pgaspi_write_notify,
    gaspi_read_notify = pgaspi_read_notify,
}
