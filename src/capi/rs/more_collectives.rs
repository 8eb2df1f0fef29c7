//! Further collectives, which follow the rules of those above. An array of sizes has one entry for
//! each member, in bytes, and the blocks lie end to end. A size may be 0.

use std::ffi::{c_int, c_void};

use crate::capi::arguments::not_null;
use crate::capi::prelude::*;
use crate::capi::standard::collectives::{reduction, reduction_event};

/// The colour by which gaspi_rs_group_split puts the members of each node together.
pub const GASPI_RS_COLOUR_NODE: c_int = -2147483647;

/// As gaspi_rs_allreduce, but only the rank root gets the result. The others' receive may be NULL.
///
/// Returns as gaspi_rs_allreduce.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_reduce(
    send: *const c_void,
    receive: gaspi_pointer_t,
    count: gaspi_size_t,
    operation: Code<gaspi_operation_t>,
    datatype: Code<gaspi_datatype_t>,
    root: Small<gaspi_rank_t>,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (root, group, timeout) = (root.get(), group.get(), timeout(timeout_ms));
    call!(gaspi_rs_reduce).observed(
        |_| reduction_event(group, count, datatype),
        |runtime| {
            let ((operation, datatype), collectives) =
                (reduction(operation, datatype)?, &runtime.collectives);
            // SAFETY: the caller's `send`, and the root's `receive`, have `count` elements of that type.
            unsafe {
                collectives.reduce(
                    send.cast(),
                    receive.cast(),
                    count,
                    operation,
                    datatype,
                    root,
                    group,
                    timeout,
                )
            }
        },
    )
}

/// Gives each member the combination of its own elements and those of all members of lower rank. The
/// buffers may be the same.
///
/// Returns as gaspi_rs_allreduce.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_scan(
    send: *const c_void,
    receive: gaspi_pointer_t,
    count: gaspi_size_t,
    operation: Code<gaspi_operation_t>,
    datatype: Code<gaspi_datatype_t>,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_rs_scan).observed(
        |_| reduction_event(group, count, datatype),
        |runtime| {
            let ((operation, datatype), collectives) =
                (reduction(operation, datatype)?, &runtime.collectives);
            // SAFETY: the caller's buffers have `count` elements of that type.
            unsafe {
                collectives.scan(
                    send.cast(),
                    receive.cast(),
                    count,
                    operation,
                    datatype,
                    group,
                    timeout,
                )
            }
        },
    )
}

/// Gives every member a block from each, of that member's entry in sizes. send may be the caller's own
/// block of receive.
///
/// Returns as gaspi_rs_allgather, and GASPI_ERROR if the members' sizes disagree.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_allgatherv(
    send: *const c_void,
    receive: gaspi_pointer_t,
    sizes: *const gaspi_size_t,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_rs_allgatherv).observed(
        // SAFETY: a call that has succeeded had a size for each member.
        |done| unsafe { uneven_event(group, done.map(|()| sizes)) },
        |runtime| {
            not_null(sizes, "sizes")?;
            // SAFETY: the caller has a size for each member, and buffers of those sizes.
            unsafe {
                runtime.collectives.allgatherv(send.cast(), receive.cast(), sizes, group, timeout)
            }
        },
    )
}

/// Sends each member its block of send, and receives one from each. With sizes of 0 for all members but
/// one, it is a gather or a scatter.
///
/// Returns as gaspi_rs_alltoall, and GASPI_ERROR if a member sends another size than its receiver
/// expects. That block is then not written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_rs_alltoallv(
    send: *const c_void,
    send_sizes: *const gaspi_size_t,
    receive: gaspi_pointer_t,
    receive_sizes: *const gaspi_size_t,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_rs_alltoallv).observed(
        // SAFETY: a call that has succeeded had a size for each member.
        |done| unsafe { uneven_event(group, done.map(|()| send_sizes)) },
        |runtime| {
            not_null(send_sizes, "send_sizes")?;
            not_null(receive_sizes, "receive_sizes")?;
            let (send, receive) = (send.cast(), receive.cast());
            // SAFETY: the caller has two sizes for each member, and buffers of those sizes.
            unsafe {
                runtime.collectives.alltoallv(
                    send,
                    send_sizes,
                    receive,
                    receive_sizes,
                    group,
                    timeout,
                )
            }
        },
    )
}

/// Stores in result a new, committed group of the members that pass the same colour.
///
/// Returns as gaspi_barrier; GASPI_ERR_NULLPTR; GASPI_ERR_MANY_GRP; GASPI_ERR_ACTIVE_COLL.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_group_split(
    group: Small<gaspi_group_t>,
    colour: c_int,
    result: Out<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (group, colour) =
        (group.get(), Some(colour).filter(|colour| *colour != GASPI_RS_COLOUR_NODE));
    call!(gaspi_rs_group_split).observed(
        |_| Event::collective(group, 0),
        |runtime| {
            result.check("result")?;
            runtime
                .collectives
                .split(group, colour, timeout(timeout_ms))
                .and_then(|id| result.store("result", id))
        },
    )
}

/// # Safety
/// `sizes` has an element for each member of the group.
unsafe fn uneven_event(group: u8, sizes: Option<*const u64>) -> Event {
    let members = runtime::with(|runtime| Ok(runtime.groups.ranks(group)?.len())).unwrap_or(0);
    // SAFETY: the caller vouches for the length.
    let size = |sizes: *const u64, member| unsafe { sizes.add(member).read_unaligned() };
    let total = |sizes| (0..members).map(|member| size(sizes, member)).fold(0, u64::saturating_add);
    Event::collective(group, sizes.map_or(0, total))
}

weak_aliases! {
    gaspi_rs_reduce = pgaspi_rs_reduce,
    gaspi_rs_scan = pgaspi_rs_scan,
    gaspi_rs_allgatherv = pgaspi_rs_allgatherv,
    gaspi_rs_alltoallv = pgaspi_rs_alltoallv,
    gaspi_rs_group_split = pgaspi_rs_group_split,
}
