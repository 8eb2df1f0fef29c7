//! Time. These work in any phase.

use crate::capi::prelude::*;
use crate::os::ticks;

/// Stores the milliseconds since the library was loaded.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_time_get(wtime: Out<gaspi_time_t>) -> gaspi_return_t {
    let milliseconds = ticks::since_load().as_secs_f64() * 1e3;
    call!(gaspi_time_get).run(|| wtime.store("wtime", milliseconds as gaspi_time_t))
}

/// Stores the processor's cycle counter, whose rate gaspi_cpu_frequency gives.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_time_ticks(ticks: Out<gaspi_cycles_t>) -> gaspi_return_t {
    call!(gaspi_time_ticks).run(|| ticks.store("ticks", ticks::now()))
}

weak_aliases! {
    gaspi_time_get = pgaspi_time_get,
    gaspi_time_ticks = pgaspi_time_ticks,
}
