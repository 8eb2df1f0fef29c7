//! Collectives on a committed group. After GASPI_TIMEOUT, the next call of the same kind on that
//! group carries on with the same collective. If a member has gone without taking part, the result
//! is GASPI_TIMEOUT, or GASPI_ERROR under GASPI_BLOCK.

use crate::capi::arguments::not_null;
use crate::capi::prelude::*;
use crate::runtime::{Datatype, Operation};

/// Waits until all members of a group have entered the barrier.
///
/// Returns GASPI_SUCCESS, GASPI_TIMEOUT, GASPI_ERR_NOINIT, GASPI_ERR_INV_GROUP or GASPI_ERROR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_barrier(
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_barrier).observed(
        |_| Event::new(Kind::Barrier).detail("group", group.get()),
        |runtime| runtime.collectives.barrier(group.get(), timeout(timeout_ms)),
    )
}

/// Combines num elements of all members, position by position, and gives each member the same
/// bits. The buffers are any memory of num elements, and may be the same. The input is taken by
/// the first call, and the output is written only on success.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_NULLPTR; GASPI_ERR_INV_GROUP;
/// GASPI_ERR_INV_NUM above allreduce_elem_max; GASPI_ERROR, also for an unknown operation or type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_allreduce(
    buffer_send: gaspi_pointer_t,
    buffer_receive: gaspi_pointer_t,
    num: gaspi_number_t,
    operation: Code<gaspi_operation_t>,
    datatyp: Code<gaspi_datatype_t>,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (send, receive) = (buffer_send.cast_const().cast(), buffer_receive.cast());
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_allreduce).observed(
        |_| reduction_event(group, num.into(), datatyp),
        |runtime| {
            not_null(send, "buffer_send")?;
            not_null(receive, "buffer_receive")?;
            let (operation, datatype) = reduction(operation, datatyp)
                .or_else(|error| check_group_and_count(runtime, group, num).and(Err(error)))?;
            // SAFETY: the caller's buffers have `num` elements of that type.
            unsafe {
                runtime
                    .collectives
                    .allreduce(send, receive, num, operation, datatype, group, timeout)
            }
        },
    )
}

/// Does what gaspi_allreduce does, with elements of any size and the program's own operation.
/// That runs in the calling thread, on library memory, and gets reduce_state unchanged. If it gives
/// GASPI_TIMEOUT, so does this call, and the next one repeats the step.
///
/// Returns as gaspi_allreduce, or: GASPI_ERR_INV_SIZE above gaspi_allreduce_buf_size bytes;
/// GASPI_ERROR if the operation fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_allreduce_user(
    buffer_send: gaspi_pointer_t,
    buffer_receive: gaspi_pointer_t,
    num: gaspi_number_t,
    element_size: gaspi_size_t,
    reduce_operation: gaspi_reduce_operation_t,
    reduce_state: gaspi_reduce_state_t,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (send, receive) = (buffer_send.cast_const().cast(), buffer_receive.cast());
    let (group, timeout) = (group.get(), timeout(timeout_ms));
    call!(gaspi_allreduce_user).observed(
        |_| Event::collective(group, element_size.saturating_mul(num.into())),
        |runtime| {
            not_null(send, "buffer_send")?;
            not_null(receive, "buffer_receive")?;
            let reduce =
                reduce_operation.ok_or_else(|| error!(NullPointer, "reduce_operation is NULL"))?;
            let combine = &mut |one: &mut [u8], two: &mut [u8], result: &mut [u8]| {
                let [one, two, result] = [one, two, result].map(|array| array.as_mut_ptr().cast());
                // SAFETY: the program's function expects three arrays of `num` elements.
                outcome(unsafe {
                    reduce(one, two, result, reduce_state, num, element_size, timeout_ms)
                })
            };
            // SAFETY: the caller's buffers have `num` elements of `element_size` bytes.
            unsafe {
                runtime.collectives.allreduce_user(
                    send,
                    receive,
                    num,
                    element_size,
                    combine,
                    group,
                    timeout,
                )
            }
        },
    )
}

#[inline]
pub fn reduction(
    operation: Code<gaspi_operation_t>,
    datatype: Code<gaspi_datatype_t>,
) -> Result<(Operation, Datatype)> {
    Ok((Operation::from_code(operation.get() as u32)?, Datatype::from_code(datatype.get() as u32)?))
}

/// The errors that come before an unknown operation or type.
#[cold]
fn check_group_and_count(runtime: &Runtime, group: u8, num: u32) -> Result<()> {
    runtime.groups.ranks(group)?;
    let most = runtime.config().allreduce_elem_max;
    ensure!(num <= most, Count, "num is {num}, but allreduce_elem_max is {most}");
    Ok(())
}

fn outcome(code: Code<gaspi_return_t>) -> Result<()> {
    match code.get() {
        code if code == GASPI_SUCCESS as i32 => Ok(()),
        code if code == gaspi_return_t::GASPI_TIMEOUT as i32 => Err(ErrorKind::Timeout.into()),
        code => Err(error!(General, "the program's reduce_operation returned {code}")),
    }
}

pub fn reduction_event(group: u8, count: u64, datatype: Code<gaspi_datatype_t>) -> Event {
    let element = Datatype::from_code(datatype.get() as u32).map_or(0, |it| it.size() as u64);
    Event::collective(group, count.saturating_mul(element))
}

weak_aliases! {
    gaspi_barrier = pgaspi_barrier,
    gaspi_allreduce = pgaspi_allreduce,
    gaspi_allreduce_user = pgaspi_allreduce_user,
}
