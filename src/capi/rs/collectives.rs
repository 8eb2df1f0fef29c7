//! Collectives of any size, on any memory and any committed group. size is bytes per member, and
//! blocks are in the order of the members' ranks. After GASPI_TIMEOUT the same call carries on, so
//! polling with GASPI_TEST is their non-blocking form; the buffers belong to the library until
//! GASPI_SUCCESS. One of them can be unfinished on a group at a time. If a member has gone, the
//! result is GASPI_TIMEOUT, or GASPI_ERROR under GASPI_BLOCK.

use std::ffi::c_void;

use crate::capi::arguments::not_null;
use crate::capi::prelude::*;
use crate::capi::standard::collectives::{reduction, reduction_event};

/// Copies size bytes from the buffer of the rank root into the buffers of the other members.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_NULLPTR unless size is 0;
/// GASPI_ERR_INV_GROUP; GASPI_ERR_INV_SIZE if no buffer can be that large; GASPI_ERR_INV_RANK if
/// root is not a member; GASPI_ERR_ACTIVE_COLL; GASPI_ERROR.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_broadcast(
    buffer: gaspi_pointer_t,
    size: gaspi_size_t,
    root: Small<gaspi_rank_t>,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_rs_broadcast).observed(
        |_| Event::collective(group, size),
        |runtime| {
            check_buffer(buffer, size, "buffer")?;
            // SAFETY: the caller's buffer has `size` bytes.
            unsafe {
                runtime.collectives.broadcast(buffer.cast(), size, root.get(), group, timeout)
            }
        },
    )
}

/// Gives every member one block from each. send may be the caller's own block of receive.
///
/// Returns as gaspi_rs_broadcast, and GASPI_ERROR if the buffers overlap in another way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_allgather(
    send: *const c_void,
    receive: gaspi_pointer_t,
    size: gaspi_size_t,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_rs_allgather).observed(
        |_| Event::collective(group, size),
        |runtime| {
            check_buffers(send, receive, size)?;
            // SAFETY: the caller's `send` has one block, and its `receive` one for each member.
            unsafe {
                runtime.collectives.allgather(send.cast(), receive.cast(), size, group, timeout)
            }
        },
    )
}

/// Sends each member its block of send, and receives one from each.
///
/// Returns as gaspi_rs_broadcast, and GASPI_ERROR if the buffers overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_alltoall(
    send: *const c_void,
    receive: gaspi_pointer_t,
    size: gaspi_size_t,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_rs_alltoall).observed(
        |_| Event::collective(group, size),
        |runtime| {
            check_buffers(send, receive, size)?;
            // SAFETY: the caller's buffers have a block for each member.
            unsafe {
                runtime.collectives.alltoall(send.cast(), receive.cast(), size, group, timeout)
            }
        },
    )
}

/// Combines any number of elements, and gives every member the same bits. The buffers may be the
/// same.
///
/// Returns as gaspi_rs_broadcast, and GASPI_ERROR for an unknown operation or type, or for buffers
/// that overlap in part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_allreduce(
    send: *const c_void,
    receive: gaspi_pointer_t,
    count: gaspi_size_t,
    operation: Code<gaspi_operation_t>,
    datatype: Code<gaspi_datatype_t>,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_rs_allreduce).observed(
        |_| reduction_event(group, count, datatype),
        |runtime| {
            check_buffers(send, receive, count)?;
            let (operation, datatype) = reduction(operation, datatype)?;
            let (send, receive) = (send.cast(), receive.cast());
            // SAFETY: the caller's buffers have `count` elements of that type.
            unsafe {
                runtime
                    .collectives
                    .allreduce_unbounded(send, receive, count, operation, datatype, group, timeout)
            }
        },
    )
}

/// Waits on all of the caller's queues until their requests have reached their targets, and then
/// for all members to have done so.
///
/// Returns as gaspi_barrier. After GASPI_ERROR for a failed request, the caller has not entered.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_fence(
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_rs_fence).observed(
        |_| Event::collective(group.get(), 0),
        |runtime| runtime.collectives.fence(group.get(), timeout(timeout_ms)),
    )
}

#[inline]
fn check_buffer(buffer: *const c_void, size: u64, name: &str) -> Result<()> {
    if size == 0 { Ok(()) } else { not_null(buffer, name) }
}

#[inline]
fn check_buffers(send: *const c_void, receive: *const c_void, size: u64) -> Result<()> {
    check_buffer(send, size, "send")?;
    check_buffer(receive, size, "receive")
}

weak_aliases! {
    gaspi_rs_broadcast = pgaspi_rs_broadcast,
    gaspi_rs_allgather = pgaspi_rs_allgather,
    gaspi_rs_alltoall = pgaspi_rs_alltoall,
    gaspi_rs_allreduce = pgaspi_rs_allreduce,
    gaspi_rs_fence = pgaspi_rs_fence,
}
