//! Segments and lists.

use crate::capi::prelude::*;
use crate::capi::standard::limits::store_limit;
use crate::capi::standard::segments::store_lookup;

/// Stores the lowest segment id that is free on this rank, without reserving it.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT, GASPI_ERR_NULLPTR or GASPI_ERR_MANY_SEG.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_avail_local(
    avail_seg_id: Out<gaspi_segment_id_t>,
) -> gaspi_return_t {
    call!(gaspi_segment_avail_local).with(|runtime| {
        avail_seg_id.check("avail_seg_id")?;
        avail_seg_id.store("avail_seg_id", runtime.segments.free_id()?)
    })
}

/// Stores the size of a segment of a rank, as it was registered with the caller. Local.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR, also for an id
/// that was never used; GASPI_ERR_INV_RANK; GASPI_ERR_INV_SEGSIZE if it is not registered here.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_size(
    seg_id: Small<gaspi_segment_id_t>,
    rank: Small<gaspi_rank_t>,
    size: Out<gaspi_size_t>,
) -> gaspi_return_t {
    call!(gaspi_segment_size)
        .with(|runtime| store_lookup(size, "size", runtime.segments.size(seg_id.get(), rank.get())))
}

/// Stores the most elements of a list. Before init, it still stores the configured value.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rw_list_elem_max(elem_max: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_rw_list_elem_max).run(|| store_limit(elem_max, |config| config.rw_list_elem_max))
}

/// Gives the bytes that GPI-2 sets aside for the notifications of a segment. Works in any phase.
///
/// Returns 4 * notification_num + 64.
#[cfg(not(feature = "abi-1-5"))]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_notifications_space_size() -> gaspi_number_t {
    let notifications = crate::capi::configuration::in_force().limits().notification_num;
    notifications.saturating_mul(4).saturating_add(64)
}

weak_aliases! {
    gaspi_segment_avail_local = pgaspi_segment_avail_local,
    gaspi_segment_size = pgaspi_segment_size,
    gaspi_rw_list_elem_max = pgaspi_rw_list_elem_max,
}

#[cfg(not(feature = "abi-1-5"))]
weak_aliases! {
    gaspi_notifications_space_size = pgaspi_notifications_space_size,
}
