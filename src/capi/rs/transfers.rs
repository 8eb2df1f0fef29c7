//! Put and get are a write and a read whose local side is any memory. Strided transfers move a
//! regular grid of blocks. Each call takes one slot, and keeps its place in the queue's order. A
//! notification value of 0 means no notification.

use std::ffi::c_void;

use arrayvec::ArrayVec;

use crate::capi::arguments::not_null;
use crate::capi::prelude::*;
use crate::capi::standard::segments::store_lookup;
use crate::capi::standard::transfers::transfer;
use crate::error::ensure;
use crate::runtime::{LEVELS_MAX, Level, Remote};

/// Copies size bytes from any memory to a segment of a rank, then sets the notification there.
/// The source may be changed or freed after gaspi_wait.
///
/// Returns as gaspi_write, or GASPI_ERR_INV_NOTIF_ID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_put(
    source: *const c_void,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    size: gaspi_size_t,
    notification_id: Small<gaspi_notification_id_t>,
    notification_value: gaspi_notification_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let to = Remote { rank: rank.get(), segment: segment_id_remote.get(), offset: offset_remote };
    let (bytes, queue) = ((source.cast(), size), queue.get());
    let notification = (notification_id.wide(), notification_value);
    // SAFETY: the caller's source has that many bytes.
    if !observe::is_on() && unsafe { fast_path::put(bytes, to, notification, queue) } {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_rs_put).hot(
            |_| Event::write((to.rank, to.segment), size, notification, queue),
            // SAFETY: as above.
            || unsafe { fast_path::put(bytes, to, notification, queue) }.then_some(()),
            |runtime| {
                check_memory(source, size, "source")?;
                // SAFETY: the caller keeps the source until its wait.
                unsafe { runtime.shaped.put(bytes, to, notification, queue) }
            },
        )
    })
}

/// Copies size bytes from a segment of a rank to any memory. They are in place after gaspi_wait.
///
/// Returns as gaspi_write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_get(
    destination: gaspi_pointer_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    size: gaspi_size_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let from = Remote { rank: rank.get(), segment: segment_id_remote.get(), offset: offset_remote };
    let (bytes, queue) = ((destination.cast(), size), queue.get());
    // SAFETY: the caller's destination has that many bytes.
    if !observe::is_on() && unsafe { fast_path::get(bytes, from, queue) } {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_rs_get).hot(
            |_| Event::transfer(Kind::Read, from.rank, size, queue),
            // SAFETY: as above.
            || unsafe { fast_path::get(bytes, from, queue) }.then_some(()),
            |runtime| {
                check_memory(destination, size, "destination")?;
                // SAFETY: the caller keeps the destination until its wait.
                unsafe { runtime.shaped.get(bytes, from, queue) }
            },
        )
    })
}

/// Writes counts[0] * ... * counts[levels - 1] blocks of block bytes, then sets the notification.
/// Each array has levels elements, at most 8, of which the first is the innermost. Strides are in
/// bytes. Nothing moves unless every block lies inside its segment.
///
/// Returns as gaspi_rs_put, or: GASPI_ERR_INV_NUM for too many levels; GASPI_ERR_INV_COMMSIZE for
/// strides that leave a segment, or above transfer_size_max in all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_write_strided(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    strides_local: *const gaspi_size_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    strides_remote: *const gaspi_size_t,
    block: gaspi_size_t,
    counts: *const gaspi_size_t,
    levels: gaspi_number_t,
    notification_id: Small<gaspi_notification_id_t>,
    notification_value: gaspi_notification_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let first = transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, block);
    let (rank, queue) = (rank.get(), queue.get());
    let notification = (notification_id.wide(), notification_value);
    call!(gaspi_rs_write_strided).observed(
        |size| {
            Event::write(
                (rank, first.remote_segment),
                size.copied().unwrap_or(0),
                notification,
                queue,
            )
        },
        |runtime| {
            // SAFETY: the caller gives each array `levels` elements.
            let levels = unsafe { read_levels(levels, counts, strides_local, strides_remote) }?;
            runtime.shaped.write_strided(rank, &first, &levels, notification, queue)
        },
    )
}

/// Reads the blocks that gaspi_rs_write_strided would write. They are in place after gaspi_wait.
///
/// Returns as gaspi_rs_write_strided.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_read_strided(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    strides_local: *const gaspi_size_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    strides_remote: *const gaspi_size_t,
    block: gaspi_size_t,
    counts: *const gaspi_size_t,
    levels: gaspi_number_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let first = transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, block);
    let (rank, queue) = (rank.get(), queue.get());
    call!(gaspi_rs_read_strided).observed(
        |size| Event::transfer(Kind::Read, rank, size.copied().unwrap_or(0), queue),
        |runtime| {
            // SAFETY: the caller gives each array `levels` elements.
            let levels = unsafe { read_levels(levels, counts, strides_local, strides_remote) }?;
            runtime.shaped.read_strided(rank, &first, &levels, queue)
        },
    )
}

/// Stores the address at which this process can load from and store to a rank's segment. It is NULL
/// unless the rank shares memory with this one, and the library has allocated the segment. It stays
/// valid until this rank deletes its own segment of that id, or terminates.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_INV_RANK;
/// GASPI_ERR_NULLPTR, also for an id that was never used.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_segment_peer_ptr(
    segment_id: Small<gaspi_segment_id_t>,
    rank: Small<gaspi_rank_t>,
    ptr: Out<gaspi_pointer_t>,
) -> gaspi_return_t {
    call!(gaspi_rs_segment_peer_ptr).with(|runtime| {
        let found = runtime.segments.peer_memory(segment_id.get(), rank.get());
        store_lookup(ptr, "ptr", found.map(|it| it.map_or(std::ptr::null_mut(), |it| it.0.cast())))
    })
}

fn check_memory(start: *const c_void, size: u64, name: &str) -> Result<()> {
    if size == 0 { Ok(()) } else { not_null(start, name) }
}

/// # Safety
/// Each array is null or has `depth` elements.
unsafe fn read_levels(
    depth: gaspi_number_t,
    counts: *const gaspi_size_t,
    local: *const gaspi_size_t,
    remote: *const gaspi_size_t,
) -> Result<ArrayVec<Level, LEVELS_MAX>> {
    ensure!(depth as usize <= LEVELS_MAX, Count, "{depth} levels are more than {LEVELS_MAX}");
    if depth > 0 {
        not_null(local, "strides_local")?;
        not_null(remote, "strides_remote")?;
        not_null(counts, "counts")?;
    }
    // SAFETY: no array is null, and the caller vouches for their lengths.
    let level = |index| unsafe {
        Level {
            count: counts.add(index).read_unaligned(),
            local_stride: local.add(index).read_unaligned(),
            remote_stride: remote.add(index).read_unaligned(),
        }
    };
    Ok((0..depth as usize).map(level).collect())
}

weak_aliases! {
    gaspi_rs_put = pgaspi_rs_put,
    gaspi_rs_get = pgaspi_rs_get,
    gaspi_rs_write_strided = pgaspi_rs_write_strided,
    gaspi_rs_read_strided = pgaspi_rs_read_strided,
    gaspi_rs_segment_peer_ptr = pgaspi_rs_segment_peer_ptr,
}
