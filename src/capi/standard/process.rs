//! Start, end, connections and failures.

use crate::capi::arguments::not_null;
use crate::capi::ext::{numa, print};
use crate::capi::prelude::*;
use crate::capi::{configuration, version};

/// Stores GASPI_VERSION, the release of GPI-2 whose interface the library has. Works in any phase.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_version(version: Out<f32>) -> gaspi_return_t {
    call!(gaspi_version).run(|| version.store("version", version::NUMBER))
}

/// Joins the job. On success every rank has started and can be addressed. A process that no
/// launcher started is rank 0 of 1. A program may init again after gaspi_proc_term.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT if other ranks are late; GASPI_ERR_INITED if already up;
/// GASPI_ERR_ENV if the launch environment or a setting is unusable; GASPI_ERR_SN,
/// GASPI_ERR_SN_PORT, GASPI_ERR_DEVICE, GASPI_ERR_EMFILE, GASPI_ERR_MEMALLOC or GASPI_ERROR if
/// set-up fails.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_init(timeout_ms: gaspi_timeout_t) -> gaspi_return_t {
    call!(gaspi_proc_init).run(|| {
        let config = configuration::accepted();
        runtime::init(&config.limits(), timeout(timeout_ms))?;
        let identity = runtime::identity().ok_or(ErrorKind::NotInitialized)?;
        let ready = numa::pin_if_asked(identity.local_rank);
        if ready.is_err() {
            // A failed init leaves the library down. The first error is the one to report.
            let _ = runtime::term(timeout(timeout_ms));
        } else if config.net_info != 0 {
            print::network(&runtime::with(|runtime| Ok(runtime.describe_network()))?);
        }
        ready
    })
}

/// Leaves the job and releases segments, groups and queues, but never bound memory. It does not
/// wait for other ranks to call it, and what this rank has posted still reaches them. Only
/// GASPI_RS_LINK_TIMEOUT bounds that delivery, not the timeout.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT, or GASPI_ERROR if it has given up on that delivery.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_term(timeout_ms: gaspi_timeout_t) -> gaspi_return_t {
    call!(gaspi_proc_term).run(|| runtime::term(timeout(timeout_ms)))
}

/// Stores the caller's rank. Safe in a signal handler.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_rank(rank: Out<gaspi_rank_t>) -> gaspi_return_t {
    call!(gaspi_proc_rank)
        .run(|| rank.store("rank", runtime::identity().ok_or(ErrorKind::NotInitialized)?.rank))
}

/// Stores the number of ranks in the job. Safe in a signal handler.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_num(proc_num: Out<gaspi_rank_t>) -> gaspi_return_t {
    call!(gaspi_proc_num).run(|| {
        proc_num.store("proc_num", runtime::identity().ok_or(ErrorKind::NotInitialized)?.size)
    })
}

/// Ends another rank at once, with exit status 255 and without running its handlers.
///
/// Returns GASPI_SUCCESS, also if the rank has gone already; GASPI_TIMEOUT; GASPI_ERR_NOINIT;
/// GASPI_ERR_INV_RANK, also for the caller's own rank.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_proc_kill(
    rank: Small<gaspi_rank_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_proc_kill).with(|runtime| runtime.health.kill(rank.get(), timeout(timeout_ms)))
}

/// Connects to a rank. No program needs to: every operation connects on demand.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_RANK; GASPI_ERROR if the rank is dead.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_connect(
    rank: Small<gaspi_rank_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_connect).with(|runtime| runtime.health.connect(rank.get()))
}

/// Says that a connection is no longer needed. Posted requests and registrations are kept.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_INV_RANK.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_disconnect(
    rank: Small<gaspi_rank_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_disconnect).with(|runtime| runtime.health.disconnect(rank.get()))
}

/// Fills an array of one gaspi_state_t (4 bytes) for each rank. A rank is GASPI_STATE_CORRUPT once
/// the caller's rank knows that it has died, and stays so.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NULLPTR or GASPI_ERR_NOINIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_state_vec_get(
    state_vector: gaspi_state_vector_t,
) -> gaspi_return_t {
    use gaspi_state_t::{GASPI_STATE_CORRUPT, GASPI_STATE_HEALTHY};
    call!(gaspi_state_vec_get).run(|| {
        not_null(state_vector, "state_vector")?;
        runtime::with(|runtime| {
            runtime.health.states(|rank, dead| {
                let state = if dead { GASPI_STATE_CORRUPT } else { GASPI_STATE_HEALTHY };
                // SAFETY: the caller's array has an element for each rank.
                unsafe { state_vector.add(rank.into()).write_unaligned(state) }
            })
        })
    })
}

weak_aliases! {
    gaspi_version = pgaspi_version,
    gaspi_proc_init = pgaspi_proc_init,
    gaspi_proc_term = pgaspi_proc_term,
    gaspi_proc_rank = pgaspi_proc_rank,
    gaspi_proc_num = pgaspi_proc_num,
    gaspi_proc_kill = pgaspi_proc_kill,
    gaspi_connect = pgaspi_connect,
    gaspi_disconnect = pgaspi_disconnect,
    gaspi_state_vec_get = pgaspi_state_vec_get,
}
