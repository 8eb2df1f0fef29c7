//! Lists of transfers with one rank. Each array has num elements and may be reused on return.
//! A list takes one slot for each element that is not empty, and one for its notification.

use crate::capi::prelude::*;
use crate::runtime::{Direction, Notification, Transfer};

/// Posts num writes, all of them or none.
///
/// Returns as gaspi_write, or GASPI_ERR_INV_NUM above rw_list_elem_max.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_write_list(
    num: gaspi_number_t,
    segment_id_local: Array<gaspi_segment_id_t>,
    offset_local: Array<gaspi_offset_t>,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Array<gaspi_segment_id_t>,
    offset_remote: Array<gaspi_offset_t>,
    size: Array<gaspi_size_t>,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    // SAFETY: the caller gives each array `num` elements.
    let list = unsafe {
        List::new(num, (segment_id_local, offset_local), (segment_id_remote, offset_remote), size)
    };
    let (rank, queue) = (rank.get(), queue.get());
    if !observe::is_on() && list.try_post_fast(Direction::Write, rank, None, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_write_list).hot(
            |posted| list.event(Kind::WriteList, rank, queue, posted.is_some()),
            || list.try_post_fast(Direction::Write, rank, None, queue).then_some(()),
            |runtime| {
                runtime.transfers.write_list(rank, list.transfers(runtime, queue)?, None, queue)
            },
        )
    })
}

/// Posts num reads, all of them or none.
///
/// Returns as gaspi_write_list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_read_list(
    num: gaspi_number_t,
    segment_id_local: Array<gaspi_segment_id_t>,
    offset_local: Array<gaspi_offset_t>,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Array<gaspi_segment_id_t>,
    offset_remote: Array<gaspi_offset_t>,
    size: Array<gaspi_size_t>,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    // SAFETY: the caller gives each array `num` elements.
    let list = unsafe {
        List::new(num, (segment_id_local, offset_local), (segment_id_remote, offset_remote), size)
    };
    let (rank, queue) = (rank.get(), queue.get());
    if !observe::is_on() && list.try_post_fast(Direction::Read, rank, None, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_read_list).hot(
            |posted| list.event(Kind::ReadList, rank, queue, posted.is_some()),
            || list.try_post_fast(Direction::Read, rank, None, queue).then_some(()),
            |runtime| {
                runtime.transfers.read_list(rank, list.transfers(runtime, queue)?, None, queue)
            },
        )
    })
}

/// Posts num writes, then sets a notification in segment_id_notification of that rank, also for an
/// empty list.
///
/// Returns as gaspi_write_list, or: GASPI_ERR_INV_NOTIF_VAL for the value 0;
/// GASPI_ERR_INV_NOTIF_ID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_write_list_notify(
    num: gaspi_number_t,
    segment_id_local: Array<gaspi_segment_id_t>,
    offset_local: Array<gaspi_offset_t>,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Array<gaspi_segment_id_t>,
    offset_remote: Array<gaspi_offset_t>,
    size: Array<gaspi_size_t>,
    segment_id_notification: Small<gaspi_segment_id_t>,
    notification_id: Small<gaspi_notification_id_t>,
    notification_value: gaspi_notification_t,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    // SAFETY: the caller gives each array `num` elements.
    let list = unsafe {
        List::new(num, (segment_id_local, offset_local), (segment_id_remote, offset_remote), size)
    };
    let (rank, queue) = (rank.get(), queue.get());
    let (segment, id) = (segment_id_notification.get(), notification_id.wide());
    let notification = Some(Notification { segment, id, value: notification_value });
    if !observe::is_on() && list.try_post_fast(Direction::Write, rank, notification, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_write_list_notify).hot(
            |posted| {
                list.event(Kind::WriteList, rank, queue, posted.is_some()).notifying(segment, id)
            },
            || list.try_post_fast(Direction::Write, rank, notification, queue).then_some(()),
            |runtime| {
                ensure!(notification_value != 0, NotificationValue, "the notification value is 0");
                runtime.transfers.write_list(
                    rank,
                    list.transfers(runtime, queue)?,
                    notification,
                    queue,
                )
            },
        )
    })
}

/// Posts num reads, then sets a notification in the local segment_id_notification to 1, also for
/// an empty list.
///
/// Returns as gaspi_write_list, or GASPI_ERR_INV_NOTIF_ID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_read_list_notify(
    num: gaspi_number_t,
    segment_id_local: Array<gaspi_segment_id_t>,
    offset_local: Array<gaspi_offset_t>,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Array<gaspi_segment_id_t>,
    offset_remote: Array<gaspi_offset_t>,
    size: Array<gaspi_size_t>,
    segment_id_notification: Small<gaspi_segment_id_t>,
    notification_id: Small<gaspi_notification_id_t>,
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    // SAFETY: the caller gives each array `num` elements.
    let list = unsafe {
        List::new(num, (segment_id_local, offset_local), (segment_id_remote, offset_remote), size)
    };
    let (rank, queue) = (rank.get(), queue.get());
    let (segment, id) = (segment_id_notification.get(), notification_id.wide());
    let notification = Some(Notification { segment, id, value: 1 });
    if !observe::is_on() && list.try_post_fast(Direction::Read, rank, notification, queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_read_list_notify).hot(
            |posted| {
                list.event(Kind::ReadList, rank, queue, posted.is_some()).notifying(segment, id)
            },
            || list.try_post_fast(Direction::Read, rank, notification, queue).then_some(()),
            |runtime| {
                runtime.transfers.read_list(
                    rank,
                    list.transfers(runtime, queue)?,
                    notification,
                    queue,
                )
            },
        )
    })
}

/// The parameters that make up a list, as one C caller passed them.
#[derive(Clone, Copy)]
pub struct List {
    num: gaspi_number_t,
    segment_id_local: Array<gaspi_segment_id_t>,
    offset_local: Array<gaspi_offset_t>,
    segment_id_remote: Array<gaspi_segment_id_t>,
    offset_remote: Array<gaspi_offset_t>,
    size: Array<gaspi_size_t>,
}

impl List {
    /// # Safety
    /// While the list is in use, each array is null or has `num` elements. Arrays are not read if
    /// `num` exceeds `rw_list_elem_max`.
    #[inline(always)]
    pub unsafe fn new(
        num: gaspi_number_t,
        (segment_id_local, offset_local): (Array<gaspi_segment_id_t>, Array<gaspi_offset_t>),
        (segment_id_remote, offset_remote): (Array<gaspi_segment_id_t>, Array<gaspi_offset_t>),
        size: Array<gaspi_size_t>,
    ) -> Self {
        Self { num, segment_id_local, offset_local, segment_id_remote, offset_remote, size }
    }

    /// The elements. A list that is too long is refused before any array is read.
    #[inline]
    pub fn transfers(
        self,
        runtime: &Runtime,
        queue: gaspi_queue_id_t,
    ) -> Result<impl ExactSizeIterator<Item = Transfer> + Clone + use<>> {
        if let Err(error) = self.check(runtime.config().rw_list_elem_max) {
            // A bad queue comes first.
            runtime.queues.size(queue)?;
            return Err(error);
        }
        // SAFETY: `check` has refused null arrays.
        Ok(unsafe { self.elements() })
    }

    #[inline(always)]
    fn try_post_fast(
        self,
        direction: Direction,
        rank: gaspi_rank_t,
        notification: Option<Notification>,
        queue: gaspi_queue_id_t,
    ) -> bool {
        let ids = [self.segment_id_local, self.segment_id_remote];
        let words = [self.offset_local, self.offset_remote, self.size];
        // SAFETY: no array is null, and the runtime checks the length before it reads any.
        !ids.iter().any(Array::is_null)
            && !words.iter().any(Array::is_null)
            && fast_path::list(direction, rank, unsafe { self.elements() }, notification, queue)
    }

    /// # Safety
    /// No array is null unless `num` is 0.
    #[inline(always)]
    unsafe fn elements(self) -> impl ExactSizeIterator<Item = Transfer> + Clone + use<> {
        // SAFETY: the caller of `new` gave each array `num` elements.
        (0..self.num as usize).map(move |index| unsafe {
            Transfer {
                local_segment: self.segment_id_local.get(index),
                local_offset: self.offset_local.get(index),
                remote_segment: self.segment_id_remote.get(index),
                remote_offset: self.offset_remote.get(index),
                size: self.size.get(index),
            }
        })
    }

    #[inline]
    fn check(self, most: u32) -> Result<()> {
        let num = self.num;
        ensure!(num <= most, Count, "the list has {num} elements, but rw_list_elem_max is {most}");
        if num > 0 {
            self.segment_id_local.check("segment_id_local")?;
            self.offset_local.check("offset_local")?;
            self.segment_id_remote.check("segment_id_remote")?;
            self.offset_remote.check("offset_remote")?;
            self.size.check("size")?;
        }
        Ok(())
    }

    fn event(self, kind: Kind, rank: gaspi_rank_t, queue: gaspi_queue_id_t, posted: bool) -> Event {
        let checked = if posted && !self.size.is_null() { self.num as usize } else { 0 };
        // SAFETY: the array is not null, and the caller of `new` gave it `num` elements.
        let sizes = (0..checked).map(|index| unsafe { self.size.get(index) });
        Event::transfer(kind, rank, sizes.fold(0, u64::wrapping_add), queue)
    }
}

weak_aliases! {
    gaspi_write_list = pgaspi_write_list,
    gaspi_read_list = pgaspi_read_list,
    gaspi_write_list_notify = pgaspi_write_list_notify,
    gaspi_read_list_notify = pgaspi_read_list_notify,
}
