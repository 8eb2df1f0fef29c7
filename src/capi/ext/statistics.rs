//! Statistics. These work in any phase.

use crate::capi::prelude::*;
use crate::observe::counters::Counter;

/// Stores the value of a counter as a float; times are milliseconds with their fraction.
///
/// Returns GASPI_SUCCESS; GASPI_ERROR for an unknown counter; GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_statistic_counter_get_f(
    counter: gaspi_statistic_counter_t,
    _argument: Code<gaspi_statistic_argument_t>,
    value: Out<gaspi_float>,
) -> gaspi_return_t {
    call!(gaspi_statistic_counter_get_f)
        .run(|| value.store("value", Counter::from_index(counter)?.fractional() as gaspi_float))
}

/// Prints this rank's statistics to stderr, if they are on. It waits for no other rank.
///
/// Returns nothing.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_statistic_print_counters() {
    observe::print_summary();
}

weak_aliases! {
    gaspi_statistic_counter_get_f = pgaspi_statistic_counter_get_f,
    gaspi_statistic_print_counters = pgaspi_statistic_print_counters,
}
