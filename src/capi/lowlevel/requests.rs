//! A submit is the plain call of its operation, and ignores the arguments that call lacks. It takes
//! one queue slot and yields one completion with its tag. gaspi_wait leaves tagged completions, and
//! their slots, to gaspi_request_wait.

use std::ffi::c_ulonglong;

use self::gaspi_operation_type_t::*;
use crate::capi::prelude::*;
use crate::capi::standard::lists::List;
use crate::capi::standard::transfers::transfer;
use crate::runtime::{Direction, Mode, Notification, Post};

/// Names a request. It can hold a pointer.
pub type gaspi_tag_t = c_ulonglong;

/// The tag of plain posts.
pub const GASPI_TAG_NULL: gaspi_tag_t = 0;

/// The plain call that a submit stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum gaspi_operation_type_t {
    GASPI_OP_WRITE = 0,
    GASPI_OP_READ = 1,
    GASPI_OP_NOTIFY = 2,
    GASPI_OP_WRITE_NOTIFY = 3,
    GASPI_OP_READ_NOTIFY = 4,
    GASPI_OP_WRITE_LIST = 5,
    GASPI_OP_READ_LIST = 6,
    GASPI_OP_WRITE_LIST_NOTIFY = 7,
    GASPI_OP_READ_LIST_NOTIFY = 8,
}

/// How a request ended: GASPI_SUCCESS, or GASPI_ERROR if its target was dead.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gaspi_status_t {
    pub error: gaspi_return_t,
}

const SINGLES: [gaspi_operation_type_t; 5] =
    [GASPI_OP_WRITE, GASPI_OP_READ, GASPI_OP_NOTIFY, GASPI_OP_WRITE_NOTIFY, GASPI_OP_READ_NOTIFY];
const LISTS: [gaspi_operation_type_t; 4] = [
    GASPI_OP_WRITE_LIST,
    GASPI_OP_READ_LIST,
    GASPI_OP_WRITE_LIST_NOTIFY,
    GASPI_OP_READ_LIST_NOTIFY,
];

/// Posts an operation that is not a list. With GASPI_BLOCK it waits for a free slot.
///
/// Returns as the plain call, or GASPI_ERROR for another operation.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_operation_submit(
    operation: Code<gaspi_operation_type_t>,
    tag: gaspi_tag_t,
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    rank: Small<gaspi_rank_t>,
    segment_id_remote: Small<gaspi_segment_id_t>,
    offset_remote: gaspi_offset_t,
    size: gaspi_size_t,
    notification_id: Small<gaspi_notification_id_t>,
    notification_value: gaspi_notification_t,
    queue: Small<gaspi_queue_id_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let transfer = transfer(segment_id_local, offset_local, segment_id_remote, offset_remote, size);
    let (rank, queue, id) = (rank.get(), queue.get(), notification_id.wide());
    call!(gaspi_operation_submit).observed(
        |posted| event(posted, rank, queue),
        |runtime| {
            let operation = one_of(&SINGLES, operation)?;
            let segment = match operation {
                GASPI_OP_READ_NOTIFY => transfer.local_segment,
                _ => transfer.remote_segment,
            };
            let post = post(
                operation,
                tag,
                rank,
                Notification { segment, id, value: notification_value },
                queue,
            );
            runtime.requests.submit(queue, timeout(timeout_ms), || match operation {
                GASPI_OP_NOTIFY => runtime.transfers.post_notification(post),
                _ => runtime.transfers.post_one(post, &transfer),
            })?;
            Ok((post, if operation == GASPI_OP_NOTIFY { 0 } else { size }))
        },
    )
}

/// Posts a list operation. With GASPI_BLOCK it waits for a free slot.
///
/// Returns as the plain call, or GASPI_ERROR for another operation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_operation_list_submit(
    operation: Code<gaspi_operation_type_t>,
    tag: gaspi_tag_t,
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
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    // SAFETY: the caller gives each array `num` elements.
    let list = unsafe {
        List::new(num, (segment_id_local, offset_local), (segment_id_remote, offset_remote), size)
    };
    let (rank, queue, id) = (rank.get(), queue.get(), notification_id.wide());
    let notification =
        Notification { segment: segment_id_notification.get(), id, value: notification_value };
    call!(gaspi_operation_list_submit).observed(
        |posted| event(posted, rank, queue),
        |runtime| {
            let post = post(one_of(&LISTS, operation)?, tag, rank, notification, queue);
            let transfers = || list.transfers(runtime, queue);
            runtime.requests.submit(queue, timeout(timeout_ms), || {
                runtime.transfers.post_list(post, transfers()?)
            })?;
            Ok((post, transfers()?.map(|transfer| transfer.size).sum()))
        },
    )
}

/// Stores how many completions a submit yields, which is 1.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NULLPTR, or GASPI_ERROR for an unknown operation.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_operation_get_num_requests(
    operation: Code<gaspi_operation_type_t>,
    _num: gaspi_number_t,
    requests: Out<gaspi_number_t>,
) -> gaspi_return_t {
    call!(gaspi_operation_get_num_requests).run(|| {
        one_of(&SINGLES, operation).or_else(|_| one_of(&LISTS, operation))?;
        requests.store("requests", 1)
    })
}

/// Hands out up to max completions and frees their slots. A plain post completes once for each of
/// its slots, with GASPI_TAG_NULL. completed is set whatever the result.
///
/// Returns GASPI_SUCCESS once it has max or the queue is empty; GASPI_TIMEOUT; GASPI_ERR_NOINIT;
/// GASPI_ERR_NULLPTR; GASPI_ERR_INV_QUEUE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_request_wait(
    queue: Small<gaspi_queue_id_t>,
    max: gaspi_number_t,
    completed: Out<gaspi_number_t>,
    tags: Array<gaspi_tag_t>,
    statuses: Array<gaspi_status_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    completed.store_unless_null(0);
    call!(gaspi_request_wait).observed(
        |count| match count {
            Some(0) => Event::new(Kind::EmptyPoll),
            _ => Event::new(Kind::Wait).detail("queue", queue.get()),
        },
        |runtime| {
            completed.check("completed")?;
            if max > 0 {
                tags.check("tags")?;
                statuses.check("statuses")?;
            }
            let mut count = 0;
            let outcome =
                runtime.requests.wait(queue.get(), max, timeout(timeout_ms), |completion| {
                    let error = if completion.succeeded {
                        GASPI_SUCCESS
                    } else {
                        gaspi_return_t::GASPI_ERROR
                    };
                    // SAFETY: both arrays have `max` elements, and the runtime hands out no more.
                    unsafe {
                        tags.set(count as usize, completion.tag);
                        statuses.set(count as usize, gaspi_status_t { error });
                    }
                    count += 1;
                });
            completed.store_unless_null(count);
            outcome.map(|()| count)
        },
    )
}

fn one_of(
    allowed: &[gaspi_operation_type_t],
    operation: Code<gaspi_operation_type_t>,
) -> Result<gaspi_operation_type_t> {
    let code = operation.get();
    let found = allowed.iter().find(|operation| **operation as i32 == code);
    found.copied().ok_or_else(|| error!(General, "operation {code} is not one for this call"))
}

fn post(
    operation: gaspi_operation_type_t,
    tag: u64,
    rank: u16,
    notification: Notification,
    queue: u8,
) -> Post {
    let (direction, notification) = match operation {
        GASPI_OP_WRITE | GASPI_OP_WRITE_LIST => (Direction::Write, None),
        GASPI_OP_READ | GASPI_OP_READ_LIST => (Direction::Read, None),
        GASPI_OP_NOTIFY | GASPI_OP_WRITE_NOTIFY | GASPI_OP_WRITE_LIST_NOTIFY => {
            (Direction::Write, Some(notification))
        }
        GASPI_OP_READ_NOTIFY | GASPI_OP_READ_LIST_NOTIFY => {
            (Direction::Read, Some(Notification { value: 1, ..notification }))
        }
    };
    let tag = Some(tag).filter(|tag| *tag != GASPI_TAG_NULL);
    Post { direction, rank, notification, queue, mode: Mode::Submitted { tag } }
}

fn event(posted: Option<&(Post, u64)>, rank: u16, queue: u8) -> Event {
    let Some(&(post, size)) = posted else {
        return Event::transfer(Kind::WriteList, rank, 0, queue);
    };
    let kind = if post.direction == Direction::Read { Kind::ReadList } else { Kind::WriteList };
    let event = Event::transfer(kind, rank, size, queue);
    post.notification.map_or(event, |it| event.notifying(it.segment, it.id))
}

weak_aliases! {
    gaspi_operation_submit = pgaspi_operation_submit,
    gaspi_operation_list_submit = pgaspi_operation_list_submit,
    gaspi_operation_get_num_requests = pgaspi_operation_get_num_requests,
    gaspi_request_wait = pgaspi_request_wait,
}
