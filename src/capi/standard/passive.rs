//! Passive messages: two-sided, from any sender, between segments that need no registration.

use crate::capi::prelude::*;

/// Sends size bytes of a local segment to a rank, and waits until a receive has taken them.
/// Messages of one sender arrive in order. After GASPI_TIMEOUT the message stays pending, and the
/// next send with the same arguments only waits for it. A receiver holds at most 1024 messages or
/// 4 MiB from one sender; a send beyond that waits for room, and is not pending if it times out.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR
/// for a segment id that was never used; GASPI_ERR_INV_LOC_OFF; GASPI_ERR_INV_COMMSIZE past the end
/// of the segment or above passive_transfer_size_max (in the 1.5.1 ABI, also for size 0);
/// GASPI_ERR_INV_RANK; GASPI_ERROR if the rank has gone.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_passive_send(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    size: gaspi_size_t,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (segment, rank) = (segment_id_local.get(), rank.get());
    call!(gaspi_passive_send).serving(
        timeout(timeout_ms),
        |_| Event::new(Kind::Send).peer(rank).bytes(size),
        |runtime| {
            check_not_empty(runtime, segment, size)?;
            runtime.passive.send(segment, offset_local, rank, size, timeout(timeout_ms))
        },
    )
}

/// Takes one message of up to size bytes from any rank into a local segment, and stores its
/// sender. A receive that times out leaves nothing behind. If another thread calls gaspi_proc_term,
/// a receive that waits fails two seconds later, so that the program can exit without stopping it.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_NULLPTR; the segment and size
/// errors of gaspi_passive_send; GASPI_ERR_INV_COMMSIZE if the message is longer than size.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_passive_receive(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rem_rank: Out<gaspi_rank_t>,
    size: gaspi_size_t,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let segment = segment_id_local.get();
    call!(gaspi_passive_receive).serving(
        timeout(timeout_ms),
        |sender| {
            let event = Event::new(Kind::Receive);
            sender.map_or(event, |&sender| event.peer(sender))
        },
        |runtime| {
            rem_rank.check("rem_rank")?;
            check_not_empty(runtime, segment, size)?;
            let sender =
                runtime.passive.receive(segment, offset_local, size, timeout(timeout_ms))?;
            rem_rank.store_unless_null(sender);
            Ok(sender)
        },
    )
}

/// Drops the sends that are still pending after GASPI_TIMEOUT. A receive that is under way may
/// still take one.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NOINIT.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_passive_queue_purge(_timeout_ms: gaspi_timeout_t) -> gaspi_return_t {
    call!(gaspi_passive_queue_purge).with(|runtime| runtime.passive.purge())
}

fn check_not_empty(runtime: &Runtime, segment: u8, size: gaspi_size_t) -> Result<()> {
    if ABI_1_5 && size == 0 {
        // A bad segment comes first.
        runtime.segments.pointer(segment)?;
        return Err(error!(TransferSize, "size is 0, and a passive message has at least one byte"));
    }
    Ok(())
}

weak_aliases! {
    gaspi_passive_send = pgaspi_passive_send,
    gaspi_passive_receive = pgaspi_passive_receive,
    gaspi_passive_queue_purge = pgaspi_passive_queue_purge,
}
