//! Configuration.

use crate::capi::configuration::{self, gaspi_config_t};
use crate::capi::prelude::*;

/// Stores the current configuration. Works in any phase.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_config_get(config: Out<gaspi_config_t>) -> gaspi_return_t {
    call!(gaspi_config_get).run(|| config.store("config", configuration::in_force()))
}

/// Sets the configuration for the next gaspi_proc_init. Start from what gaspi_config_get gives,
/// and use the same values on all ranks.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_INITED after init; GASPI_ERR_CONFIG for a value out of range,
/// and then nothing has changed.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_config_set(new_config: gaspi_config_t) -> gaspi_return_t {
    call!(gaspi_config_set).run(|| {
        let down = runtime::identity().is_none();
        ensure!(down, AlreadyInitialized, "the configuration is fixed by gaspi_proc_init");
        configuration::accept(new_config)
    })
}

weak_aliases! {
    gaspi_config_get = pgaspi_config_get,
    gaspi_config_set = pgaspi_config_set,
}
