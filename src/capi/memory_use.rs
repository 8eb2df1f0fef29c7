//! Three functions that GPI-2 1.5.1 exports without declaring them. Programs written for 1.6 may
//! define the names themselves.

use super::call::weak_aliases;
use super::types::gaspi_size_t;
use crate::os::usage;

/// The host's physical memory in KiB.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_get_system_mem() -> gaspi_size_t {
    usage::physical_bytes() / 1024
}

/// The most bytes that this process has had resident.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_get_mem_peak() -> gaspi_size_t {
    usage::peak_resident_bytes().unwrap_or(0)
}

/// The bytes that this process has resident.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_get_mem_in_use() -> gaspi_size_t {
    usage::resident_bytes().unwrap_or(0)
}

weak_aliases! {
    gaspi_get_system_mem = pgaspi_get_system_mem,
    gaspi_get_mem_peak = pgaspi_get_mem_peak,
    gaspi_get_mem_in_use = pgaspi_get_mem_in_use,
}
