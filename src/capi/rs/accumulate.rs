//! Accumulate sets each remote element to operation(remote, scale * local), atomically against all
//! other accumulates. scale points to one element, or is NULL for 1. For queues, gaspi_wait and
//! later notifications it counts as a write, and the target makes no call.

use std::ffi::c_void;

use crate::capi::prelude::*;
use crate::capi::standard::collectives::reduction;
use crate::capi::standard::lists::List;
use crate::capi::standard::transfers::transfer;
use crate::runtime::{Combine, Transfer};

/// Posts an accumulate of count elements. Both offsets are multiples of the element size.
///
/// Returns as gaspi_write, or: GASPI_ERR_UNALIGN_OFF; GASPI_ERROR for an unknown operation or type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_accumulate(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    count: gaspi_size_t,
    operation: Code<gaspi_operation_t>,
    datatype: Code<gaspi_datatype_t>,
    scale: *const c_void,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let elements =
        transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, count);
    let (rank, queue) = (rank.get(), queue.get());
    // SAFETY: the caller's `scale` is null or points to an element of that type.
    let how = unsafe { describe(operation, datatype, scale) };
    if !observe::is_on()
        && let Ok(how) = how
        && fast_path::accumulate(rank, &in_bytes(elements, how), how, queue)
    {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        let fast_how = how.as_ref().ok().copied();
        call!(gaspi_rs_accumulate).hot(
            |size| Event::transfer(Kind::WriteList, rank, size.copied().unwrap_or(0), queue),
            || {
                let how = fast_how?;
                let transfer = in_bytes(elements, how);
                fast_path::accumulate(rank, &transfer, how, queue).then_some(transfer.size)
            },
            |runtime| {
                let how = how?;
                let transfer = in_bytes(elements, how);
                runtime.transfers.accumulate(rank, &transfer, how, queue).map(|()| transfer.size)
            },
        )
    })
}

/// Posts num accumulates, all of them or none. Each array has num elements.
///
/// Returns as gaspi_rs_accumulate, or GASPI_ERR_INV_NUM above rw_list_elem_max.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_accumulate_list(
    num: gaspi_number_t,
    segment_id_local: Array<gaspi_segment_id_t>,
    offset_local: Array<gaspi_offset_t>,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Array<gaspi_segment_id_t>,
    offset_remote: Array<gaspi_offset_t>,
    count: Array<gaspi_size_t>,
    operation: Code<gaspi_operation_t>,
    datatype: Code<gaspi_datatype_t>,
    scale: *const c_void,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    // SAFETY: the caller gives each array `num` elements.
    let list = unsafe {
        List::new(num, (segment_id_local, offset_local), (segment_id_remote, offset_remote), count)
    };
    let (rank, queue) = (rank.get(), queue.get());
    call!(gaspi_rs_accumulate_list).observed(
        |size| Event::transfer(Kind::WriteList, rank, size.copied().unwrap_or(0), queue),
        |runtime| {
            // SAFETY: the caller's `scale` is null or points to an element of that type.
            let how = unsafe { describe(operation, datatype, scale) }?;
            let transfers = list.transfers(runtime, queue)?.map(|elements| in_bytes(elements, how));
            runtime.transfers.accumulate_list(rank, transfers.clone(), how, queue)?;
            Ok(transfers.map(|transfer| transfer.size).sum())
        },
    )
}

/// # Safety
/// `scale` is null or points to an element of `datatype`.
#[inline]
unsafe fn describe(
    operation: Code<gaspi_operation_t>,
    datatype: Code<gaspi_datatype_t>,
    scale: *const c_void,
) -> Result<Combine> {
    let (operation, datatype) = reduction(operation, datatype)?;
    // SAFETY: the caller vouches for an element of that size.
    let scale = (!scale.is_null()).then(|| unsafe {
        match datatype.size() {
            4 => scale.cast::<u32>().read_unaligned().into(),
            _ => scale.cast::<u64>().read_unaligned(),
        }
    });
    Ok(Combine { operation, datatype, scale })
}

/// A size that overflows stays too large, so the runtime refuses it.
#[inline]
fn in_bytes(elements: Transfer, how: Combine) -> Transfer {
    Transfer { size: elements.size.saturating_mul(how.datatype.size() as u64), ..elements }
}

weak_aliases! {
    gaspi_rs_accumulate = pgaspi_rs_accumulate,
    gaspi_rs_accumulate_list = pgaspi_rs_accumulate_list,
}
