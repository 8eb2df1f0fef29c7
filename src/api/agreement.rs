//! Small collectives by which the members of a group check that they are in step.

use crate::runtime::{self, Datatype, Runtime};
use crate::{Result, Timeout};

/// Gives the members' largest value at each of up to 255 positions. This allreduce keeps no state
/// in the caller's buffer, so the call that follows a timeout may pass a fresh array.
pub(super) fn allreduce_max<const N: usize>(
    runtime: &Runtime,
    group: u8,
    mut values: [u64; N],
    timeout: Timeout,
) -> Result<[u64; N]> {
    let (start, max) = (values.as_mut_ptr().cast::<u8>(), runtime::Operation::Max);
    // SAFETY: the array has `N` elements of that type.
    unsafe {
        runtime.collectives.allreduce(start, start, N as u32, max, Datatype::U64, group, timeout)
    }?;
    Ok(values)
}

/// A collective that says whether all members gave the same value.
pub(super) fn all_agree(
    runtime: &Runtime,
    group: u8,
    value: u64,
    timeout: Timeout,
) -> Result<bool> {
    let [highest, inverse_of_lowest] = allreduce_max(runtime, group, [value, !value], timeout)?;
    Ok(highest == !inverse_of_lowest)
}
