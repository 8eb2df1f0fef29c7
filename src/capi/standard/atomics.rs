//! Atomics on a 64-bit word of a segment. They use no queue, and are atomic among all ranks and
//! threads.

use crate::capi::prelude::*;

/// Adds val_add to a word of a rank, wrapping, and stores the word's previous value.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR, also for a
/// segment id that was never used; GASPI_ERR_INV_RANK; GASPI_ERR_INV_REM_OFF;
/// GASPI_ERR_INV_COMMSIZE; GASPI_ERR_UNALIGN_OFF unless offset is a multiple of 8; GASPI_ERROR if
/// the rank has gone; GASPI_TIMEOUT only if nothing was sent.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_atomic_fetch_add(
    segment_id: Small<gaspi_segment_id_t>,
    offset: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    val_add: gaspi_atomic_value_t,
    val_old: Out<gaspi_atomic_value_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (segment, rank) = (segment_id.get(), rank.get());
    if !observe::is_on()
        && !val_old.is_null()
        && let Some(old) = fast_path::fetch_add(segment, offset, rank, val_add)
    {
        val_old.store_unless_null(old);
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_atomic_fetch_add).hot(
            |_| event(segment, offset, rank),
            || {
                (!val_old.is_null()).then_some(())?;
                fast_path::fetch_add(segment, offset, rank, val_add)
                    .map(|old| val_old.store_unless_null(old))
            },
            |runtime| {
                check_output(runtime, segment, offset, rank, val_old)?;
                let old = runtime.atomics.fetch_add(
                    segment,
                    offset,
                    rank,
                    val_add,
                    timeout(timeout_ms),
                )?;
                val_old.store("val_old", old)
            },
        )
    })
}

/// Sets a word of a rank to val_new if it equals comparator, and stores its previous value.
///
/// Returns as gaspi_atomic_fetch_add. A failed comparison is GASPI_SUCCESS.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_atomic_compare_swap(
    segment_id: Small<gaspi_segment_id_t>,
    offset: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    comparator: gaspi_atomic_value_t,
    val_new: gaspi_atomic_value_t,
    val_old: Out<gaspi_atomic_value_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (segment, rank) = (segment_id.get(), rank.get());
    if !observe::is_on()
        && !val_old.is_null()
        && let Some(old) = fast_path::compare_swap(segment, offset, rank, comparator, val_new)
    {
        val_old.store_unless_null(old);
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_atomic_compare_swap).hot(
            |_| event(segment, offset, rank),
            || {
                (!val_old.is_null()).then_some(())?;
                fast_path::compare_swap(segment, offset, rank, comparator, val_new)
                    .map(|old| val_old.store_unless_null(old))
            },
            |runtime| {
                check_output(runtime, segment, offset, rank, val_old)?;
                let timeout = timeout(timeout_ms);
                let old = runtime
                    .atomics
                    .compare_swap(segment, offset, rank, comparator, val_new, timeout)?;
                val_old.store("val_old", old)
            },
        )
    })
}

/// Refuses a null output, which comes after a bad target and before a bad alignment.
fn check_output(
    runtime: &Runtime,
    segment: gaspi_segment_id_t,
    offset: gaspi_offset_t,
    rank: gaspi_rank_t,
    val_old: Out<gaspi_atomic_value_t>,
) -> Result<()> {
    use ErrorKind::{NullPointer, Rank, RemoteOffset, Segment, TransferSize};
    // Swapping 0 for 0 runs the runtime's checks and changes nothing.
    if val_old.is_null()
        && let Err(error) = runtime.atomics.compare_swap(segment, offset, rank, 0, 0, Timeout::TEST)
        && matches!(error.kind(), Segment | NullPointer | Rank | RemoteOffset | TransferSize)
    {
        return Err(error);
    }
    val_old.check("val_old")
}

fn event(segment: gaspi_segment_id_t, offset: gaspi_offset_t, rank: gaspi_rank_t) -> Event {
    Event::new(Kind::Atomic).peer(rank).detail("segment", segment).detail("offset", offset)
}

weak_aliases! {
    gaspi_atomic_fetch_add = pgaspi_atomic_fetch_add,
    gaspi_atomic_compare_swap = pgaspi_atomic_compare_swap,
}
