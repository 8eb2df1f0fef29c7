//! Statistics. The counters stay at 0 unless GASPI_RS_STATS is 1 or the program uses
//! libGPI2-stats. These work in any phase.

use std::ffi::c_ulong;

use crate::capi::prelude::*;
use crate::observe::counters::Counter;

/// Stops counting with level 0, and goes on with any other. The level starts at 1.
///
/// Returns GASPI_SUCCESS.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_statistic_verbosity_level(
    verbosity_level: gaspi_number_t,
) -> gaspi_return_t {
    observe::set_paused(verbosity_level == 0);
    GASPI_SUCCESS
}

/// Stores the number of counters: 18.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_statistic_counter_max(counter_max: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_statistic_counter_max)
        .run(|| counter_max.store("counter_max", Counter::ALL.len() as gaspi_number_t))
}

/// Describes a counter. The strings are static and must not be changed or freed.
///
/// Returns GASPI_SUCCESS; GASPI_ERROR for an unknown counter; GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_statistic_counter_info(
    counter: gaspi_statistic_counter_t,
    counter_argument: Out<gaspi_statistic_argument_t>,
    counter_name: Out<gaspi_string_t>,
    counter_description: Out<gaspi_string_t>,
    verbosity_level: Out<gaspi_number_t>,
) -> gaspi_return_t {
    call!(gaspi_statistic_counter_info).run(|| {
        let counter = Counter::from_index(counter)?;
        counter_argument.check("counter_argument")?;
        counter_name.check("counter_name")?;
        counter_description.check("counter_description")?;
        verbosity_level.store("verbosity_level", 1)?;
        counter_argument
            .store_unless_null(gaspi_statistic_argument_t::GASPI_STATISTIC_ARGUMENT_NONE);
        counter_name.store_unless_null(counter.name().as_ptr().cast_mut());
        counter_description.store_unless_null(counter.description().as_ptr().cast_mut());
        Ok(())
    })
}

/// Stores the value of a counter; times are whole milliseconds. No counter uses the argument.
///
/// Returns GASPI_SUCCESS; GASPI_ERROR for an unknown counter; GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_statistic_counter_get(
    counter: gaspi_statistic_counter_t,
    _argument: gaspi_number_t,
    value: Out<c_ulong>,
) -> gaspi_return_t {
    call!(gaspi_statistic_counter_get)
        .run(|| value.store("value", Counter::from_index(counter)?.whole()))
}

/// Sets a counter to 0.
///
/// Returns GASPI_SUCCESS, or GASPI_ERROR for an unknown counter.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_statistic_counter_reset(
    counter: gaspi_statistic_counter_t,
) -> gaspi_return_t {
    call!(gaspi_statistic_counter_reset).run(|| Counter::from_index(counter).map(Counter::reset))
}

/// Does nothing. It is a hook by which a program can talk to a tracer that replaces it.
///
/// Returns GASPI_SUCCESS.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_pcontrol(_argument: gaspi_pointer_t) -> gaspi_return_t {
    GASPI_SUCCESS
}

weak_aliases! {
    gaspi_statistic_verbosity_level = pgaspi_statistic_verbosity_level,
    gaspi_statistic_counter_max = pgaspi_statistic_counter_max,
    gaspi_statistic_counter_info = pgaspi_statistic_counter_info,
    gaspi_statistic_counter_get = pgaspi_statistic_counter_get,
    gaspi_statistic_counter_reset = pgaspi_statistic_counter_reset,
    gaspi_pcontrol = pgaspi_pcontrol,
}
