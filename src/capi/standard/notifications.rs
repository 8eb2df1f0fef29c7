//! Notifications: 32-bit values beside each segment, where 0 means unset.

use crate::capi::prelude::*;
use crate::runtime::Notification;

/// Sets a notification in a segment of a rank, overwriting its value. It becomes visible after all
/// earlier writes on this queue to that rank. It takes one slot.
///
/// Returns GASPI_SUCCESS; GASPI_QUEUE_FULL; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG;
/// GASPI_ERR_NULLPTR for a segment id that was never used; GASPI_ERR_INV_RANK;
/// GASPI_ERR_INV_QUEUE; GASPI_ERR_INV_NOTIF_VAL for the value 0; GASPI_ERR_INV_NOTIF_ID.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_notify(
    segment_id_remote: Small<gaspi_segment_id_t>,
    rank: Small<gaspi_rank_t>,
    notification_id: Small<gaspi_notification_id_t>,
    notification_value: gaspi_notification_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (segment, id, value) =
        (segment_id_remote.get(), notification_id.wide(), notification_value);
    let (rank, queue) = (rank.get(), queue.get());
    if !observe::is_on() && fast_path::notify(rank, Notification { segment, id, value }, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_notify).hot(
            |_| Event::transfer(Kind::Other, rank, 0, queue).notifying(segment, id),
            || fast_path::notify(rank, Notification { segment, id, value }, queue).then_some(()),
            |runtime| runtime.transfers.notify(rank, Notification { segment, id, value }, queue),
        )
    })
}

/// Waits until one of num notifications from notification_begin on is set, and stores the lowest
/// such id. It clears nothing. With num 0 it succeeds at once and stores nothing.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR,
/// also for a segment id that was never used; GASPI_ERR_INV_NOTIF_ID if the range ends past
/// notification_num (in the 1.5.1 ABI, GASPI_ERR_INV_NUM if num alone is above it).
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_notify_waitsome(
    segment_id_local: Small<gaspi_segment_id_t>,
    notification_begin: Small<gaspi_notification_id_t>,
    num: gaspi_number_t,
    first_id: Out<gaspi_notification_id_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (segment, begin) = (segment_id_local.get(), notification_begin.wide());
    if !observe::is_on()
        && !first_id.is_null()
        && let Some(id) = fast_path::notify_waitsome(segment, begin, num, timeout_ms == 0)
    {
        first_id.store_unless_null(id as gaspi_notification_id_t);
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_notify_waitsome).serving_hot(
            timeout(timeout_ms),
            |found: Option<&Option<u32>>| Event::waitsome(segment, begin, found.copied().flatten()),
            || {
                (!first_id.is_null()).then_some(())?;
                let id = fast_path::notify_waitsome(segment, begin, num, timeout_ms == 0)?;
                first_id.store_unless_null(id as gaspi_notification_id_t);
                Some(Some(id))
            },
            |runtime| {
                let too_many = ABI_1_5 && num > 1 << 16;
                if first_id.is_null() || too_many {
                    // A bad segment comes first, and an empty range checks nothing else.
                    runtime.notifications.waitsome(segment, 0, 0, Timeout::TEST)?;
                    first_id.check("first_id")?;
                    return Err(error!(
                        Count,
                        "num is {num}, but a segment has 65536 notifications"
                    ));
                }
                let found =
                    runtime.notifications.waitsome(segment, begin, num, timeout(timeout_ms))?;
                if let Some(id) = found {
                    first_id.store_unless_null(id as gaspi_notification_id_t);
                }
                Ok(found)
            },
        )
    })
}

/// Clears a local notification and stores its old value, which is 0 if it was unset. Of several
/// threads, exactly one gets the value. old_notification_val may be NULL.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR for a segment id
/// that was never used; GASPI_ERR_INV_NOTIF_ID.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_notify_reset(
    segment_id_local: Small<gaspi_segment_id_t>,
    notification_id: Small<gaspi_notification_id_t>,
    old_notification_val: Out<gaspi_notification_t>,
) -> gaspi_return_t {
    let (segment, id) = (segment_id_local.get(), notification_id.wide());
    if !observe::is_on()
        && let Some(old) = fast_path::notify_reset(segment, id)
    {
        old_notification_val.store_unless_null(old);
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_notify_reset).hot(
            |old| Event::reset(segment, id, old.copied()),
            || {
                fast_path::notify_reset(segment, id)
                    .inspect(|old| old_notification_val.store_unless_null(*old))
            },
            |runtime| {
                let old = runtime.notifications.reset(segment, id)?;
                old_notification_val.store_unless_null(old);
                Ok(old)
            },
        )
    })
}

weak_aliases! {
    gaspi_notify = pgaspi_notify,
    gaspi_notify_waitsome = pgaspi_notify_waitsome,
    gaspi_notify_reset = pgaspi_notify_reset,
}
