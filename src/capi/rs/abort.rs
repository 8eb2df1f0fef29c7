//! Ending the whole job.

use std::ffi::c_int;

use crate::capi::prelude::*;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Ends every rank of the job, under any launcher, with the lowest 8 bits of `status` as its exit
/// status. It flushes the caller's stdout, and no rank runs its exit handlers. Before init and after
/// term it ends the calling process.
///
/// Returns in no case.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_abort(status: c_int) -> gaspi_return_t {
    // SAFETY: the C library keeps the stream valid, even after the program has closed it.
    unsafe { libc::fflush(stdout) };
    crate::runtime::abort(status as u8)
}

weak_aliases! {
    gaspi_rs_abort = pgaspi_rs_abort,
}
