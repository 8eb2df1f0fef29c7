//! Ranks and their hosts.

use crate::capi::prelude::*;
use crate::os::ticks;

/// Stores 1 between a successful gaspi_proc_init and gaspi_proc_term, and 0 otherwise. Works in any
/// phase, and is safe in a signal handler.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_initialized(initialized: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_initialized)
        .run(|| initialized.store("initialized", runtime::identity().is_some().into()))
}

/// Stores the caller's index among the ranks of its host.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_local_rank(local_rank: Out<gaspi_rank_t>) -> gaspi_return_t {
    call!(gaspi_proc_local_rank).run(|| {
        let identity = runtime::identity().ok_or(ErrorKind::NotInitialized)?;
        local_rank.store("local_rank", identity.local_rank)
    })
}

/// Stores the number of ranks on the caller's host.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_local_num(local_num: Out<gaspi_rank_t>) -> gaspi_return_t {
    call!(gaspi_proc_local_num).run(|| {
        let identity = runtime::identity().ok_or(ErrorKind::NotInitialized)?;
        local_num.store("local_num", identity.local_size)
    })
}

/// Asks whether a rank is alive. That rank makes no call.
///
/// Returns GASPI_SUCCESS, also for a rank that has left through gaspi_proc_term; GASPI_TIMEOUT;
/// GASPI_ERR_NOINIT; GASPI_ERR_INV_RANK; GASPI_ERROR if it has died, and then its state is
/// GASPI_STATE_CORRUPT.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_ping(
    rank: Small<gaspi_rank_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_proc_ping).observed(
        |_| Event::new(Kind::Other).peer(rank.get()),
        |runtime| runtime.health.ping(rank.get(), timeout(timeout_ms)),
    )
}

/// Stores the rate of gaspi_time_ticks in MHz. The first call may take 2 ms. Works in any phase.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_cpu_frequency(cpu_mhz: Out<gaspi_float>) -> gaspi_return_t {
    call!(gaspi_cpu_frequency).run(|| cpu_mhz.store("cpu_mhz", ticks::megahertz() as gaspi_float))
}

/// One step of a polling loop: a hint to the processor, and now and then a yield when ranks
/// outnumber cores. Works in any phase.
///
/// Returns nothing.
#[cfg(not(feature = "abi-1-5"))]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_delay() {
    runtime::idle();
}

weak_aliases! {
    gaspi_initialized = pgaspi_initialized,
    gaspi_proc_local_rank = pgaspi_proc_local_rank,
    gaspi_proc_local_num = pgaspi_proc_local_num,
    gaspi_proc_ping = pgaspi_proc_ping,
    gaspi_cpu_frequency = pgaspi_cpu_frequency,
}

#[cfg(not(feature = "abi-1-5"))]
weak_aliases! {
    gaspi_delay = pgaspi_delay,
}
