//! Return codes in words. These work in any phase.

use std::ffi::CStr;

use crate::capi::prelude::*;

/// Stores a copy of gaspi_error_str's text, which the caller may free. It prints nothing.
///
/// Returns GASPI_SUCCESS, also for an unknown code; GASPI_ERR_NULLPTR; GASPI_ERR_MEMALLOC.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_print_error(
    error_code: Code<gaspi_return_t>,
    error_message: Out<gaspi_string_t>,
) -> gaspi_return_t {
    call!(gaspi_print_error).run(|| store_copy(error_code, error_message))
}

/// Another name for gaspi_print_error.
///
/// Returns as gaspi_print_error.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_error_message(
    error_code: Code<gaspi_return_t>,
    error_message: Out<gaspi_string_t>,
) -> gaspi_return_t {
    call!(gaspi_error_message).run(|| store_copy(error_code, error_message))
}

fn store_copy(code: Code<gaspi_return_t>, error_message: Out<gaspi_string_t>) -> Result<()> {
    error_message.check("error_message")?;
    // SAFETY: the phrase ends in NUL.
    let copy = unsafe { libc::strdup(phrase(code).as_ptr()) };
    if copy.is_null() {
        return Err(ErrorKind::Memory.into());
    }
    error_message.store("error_message", copy)
}

pub fn phrase(code: Code<gaspi_return_t>) -> &'static CStr {
    match code.get() {
        0 => c"success",
        -1 => c"general error",
        1 => c"timeout",
        2 => c"too many open files",
        3 => c"unusable launch environment",
        4 => c"control port unavailable",
        5 => c"configuration value out of range",
        6 => c"not initialised",
        7 => c"already initialised",
        8 => c"null pointer or unknown segment",
        9 => c"invalid segment size",
        10 => c"invalid segment",
        11 => c"invalid group",
        12 => c"invalid rank",
        13 => c"invalid queue",
        14 => c"invalid local offset",
        15 => c"invalid remote offset",
        16 => c"invalid transfer size",
        17 => c"invalid notification value",
        18 => c"invalid notification id",
        19 => c"invalid count",
        20 => c"invalid size",
        21 => c"too many segments",
        22 => c"too many groups",
        23 => c"queue full",
        24 => c"unaligned offset",
        25 => c"another collective is unfinished",
        26 => c"network failure",
        27 => c"control channel failure",
        28 => c"out of memory",
        _ => c"unknown",
    }
}

weak_aliases! {
    gaspi_print_error = pgaspi_print_error,
    gaspi_error_message = pgaspi_error_message,
}
