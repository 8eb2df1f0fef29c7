//! NUMA placement. These work in any phase.

use std::env;

use crate::capi::prelude::*;
use crate::os::numa;

/// Stores the NUMA node that this rank is pinned to under gaspi_run -N: its local rank.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NULLPTR; GASPI_ERR_ENV unless GASPI_SET_NUMA_SOCKET is 1 (in
/// the 1.5.1 ABI it succeeds then too).
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_numa_socket(socket: Out<gaspi_uchar>) -> gaspi_return_t {
    call!(gaspi_numa_socket).run(|| {
        socket.check("socket")?;
        ensure!(ABI_1_5 || asked_to_pin(), Environment, "GASPI_SET_NUMA_SOCKET is not 1");
        socket.store("socket", local_rank().unwrap_or(0) as gaspi_uchar)
    })
}

/// Pins the calling thread to the CPUs of a NUMA node.
///
/// Returns GASPI_SUCCESS, or GASPI_ERROR if socket is 16 or more or there is no such node.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_set_socket_affinity(socket: Small<gaspi_uchar>) -> gaspi_return_t {
    call!(gaspi_set_socket_affinity).run(|| pin(socket.get().into()))
}

/// The part of init that `gaspi_run -N` asks for.
pub fn pin_if_asked(local_rank: gaspi_rank_t) -> Result<()> {
    if !asked_to_pin() {
        return Ok(());
    }
    pin(local_rank).map_err(|error| {
        let cause = error.cause().unwrap_or_default();
        error!(Environment, "GASPI_SET_NUMA_SOCKET asks for one NUMA node per local rank: {cause}")
    })
}

/// The local rank. Outside a job, only the launcher's variable can tell.
pub fn local_rank() -> Option<gaspi_rank_t> {
    let launched_as = || env::var("GASPI_SOCKET").ok()?.trim().parse().ok();
    runtime::identity().map(|identity| identity.local_rank).or_else(launched_as)
}

fn asked_to_pin() -> bool {
    env::var("GASPI_SET_NUMA_SOCKET").is_ok_and(|value| value.trim() == "1")
}

fn pin(node: u16) -> Result<()> {
    ensure!(node < 16, General, "NUMA node {node} is not below 16");
    numa::pin_to_node(node).map_err(|error| error!(General, "pinning to NUMA node {node}: {error}"))
}

weak_aliases! {
    gaspi_numa_socket = pgaspi_numa_socket,
    gaspi_set_socket_affinity = pgaspi_set_socket_affinity,
}
