//! Scalar types.

#![allow(dead_code, reason = "some types are only for programs")]

use std::ffi::{
    c_char, c_double, c_float, c_int, c_long, c_short, c_uchar, c_uint, c_ulong, c_ushort, c_void,
};

use super::arguments::Code;
use super::enums::{gaspi_return_t, gaspi_state_t};

pub type gaspi_char = c_char;
pub type gaspi_uchar = c_uchar;
pub type gaspi_short = c_short;
pub type gaspi_ushort = c_ushort;
pub type gaspi_int = c_int;
pub type gaspi_uint = c_uint;
pub type gaspi_long = c_long;
pub type gaspi_ulong = c_ulong;
pub type gaspi_float = c_float;
pub type gaspi_double = c_double;

/// The number of a process in its job, from 0.
pub type gaspi_rank_t = c_ushort;
/// The id of a group. It means something only on the rank that created it.
pub type gaspi_group_t = c_uchar;
/// The id of a segment on one rank.
pub type gaspi_segment_id_t = c_uchar;
/// The id of a queue.
pub type gaspi_queue_id_t = c_uchar;
/// A count.
pub type gaspi_number_t = c_uint;
/// The index of a notification in its segment.
#[cfg(not(feature = "abi-1-5"))]
pub type gaspi_notification_id_t = c_uint;
/// The index of a notification in its segment.
#[cfg(feature = "abi-1-5")]
pub type gaspi_notification_id_t = c_ushort;
/// The value of a notification. 0 means unset.
pub type gaspi_notification_t = c_uint;
/// The index of a statistics counter.
pub type gaspi_statistic_counter_t = c_uint;
/// What kind of memory a program binds. Any value will do.
pub type gaspi_memory_description_t = c_int;
/// Milliseconds that a call may wait for other ranks, or GASPI_BLOCK, or GASPI_TEST.
pub type gaspi_timeout_t = c_ulong;
/// A number of bytes.
pub type gaspi_size_t = c_ulong;
/// A number of bytes from the start of a segment.
pub type gaspi_offset_t = c_ulong;
/// The word that atomic operations work on.
pub type gaspi_atomic_value_t = c_ulong;
/// A reading of the cycle counter.
pub type gaspi_cycles_t = c_ulong;
/// Milliseconds.
pub type gaspi_time_t = c_float;
/// An address in this process.
pub type gaspi_pointer_t = *mut c_void;
/// An address in this process that is only read from.
pub type gaspi_const_pointer_t = *const c_void;
/// Whatever a program wants to hand to its own reduction.
pub type gaspi_reduce_state_t = *mut c_void;
/// Text that ends in NUL.
pub type gaspi_string_t = *mut c_char;
/// An array with one state for each rank.
pub type gaspi_state_vector_t = *mut gaspi_state_t;

/// A program's own reduction: combines num elements of two operands into result.
/// It must be commutative and associative.
pub type gaspi_reduce_operation_t = Option<
    unsafe extern "C" fn(
        operand_one: gaspi_pointer_t,
        operand_two: gaspi_pointer_t,
        result: gaspi_pointer_t,
        state: gaspi_reduce_state_t,
        num: gaspi_number_t,
        element_size: gaspi_size_t,
        timeout_ms: gaspi_timeout_t,
    ) -> Code<gaspi_return_t>,
>;
