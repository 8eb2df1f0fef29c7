//! The whole message of an error.

use std::ffi::c_char;

use crate::capi::last_error;
use crate::capi::prelude::*;

/// Stores the message of the calling thread's last call that did not give GASPI_SUCCESS: the
/// function, the cause and the code. The text is empty if there was no such call. It belongs to the
/// library, and is valid until the thread's next such call. Works in any phase.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_last_error(text: Out<*const c_char>) -> gaspi_return_t {
    call!(gaspi_rs_last_error).run(|| text.store("text", last_error::text()))
}

weak_aliases! {
    gaspi_rs_last_error = pgaspi_rs_last_error,
}
