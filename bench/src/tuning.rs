//! The settings that put each library on a transport, and at its best there.

use crate::libraries::{Family, Library};
use crate::rows::Setting;

/// One way to run a library. Where there are several, a row takes the fastest.
#[derive(Clone, Debug)]
pub struct Variant {
    pub label: &'static str,
    /// `NAME=VALUE` words.
    pub environment: String,
    /// False if its one-sided calls would bypass the transport.
    pub is_one_sided: bool,
}

const OPEN_MPI: &str = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo";
/// By default Open MPI takes UCX only where it finds InfiniBand.
const OPEN_MPI_ON_UCX: &str = "OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx OMPI_MCA_btl=self \
    OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any";
/// The default eager limit is 4 KiB with the header, which sends 4 KiB of data by rendezvous.
const OPEN_MPI_ON_SM: &str = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=^ucx \
    OMPI_MCA_btl_vader_eager_limit=32768";
/// With the memory patcher, OpenSHMEM 4 crashes in finalize.
const OPEN_SHMEM: &str = "SHMEM_SYMMETRIC_SIZE=160M OMPI_MCA_memory=^patcher";
const UCX_ON_NODE: &str = "UCX_TLS=self,sm";
const UCX_ON_TCP: &str = "UCX_TLS=self,tcp UCX_NET_DEVICES=lo";
const LIBFABRIC_ON_TCP: &str = "FI_PROVIDER=tcp FI_TCP_IFACE=lo";

/// Empty if the library has no place in the setting.
pub fn variants(library: &Library, setting: Setting) -> Vec<Variant> {
    use {Family::*, Setting::*};
    let variant =
        |label, parts: &[&str]| Variant { label, environment: parts.join(" "), is_one_sided: true };
    // Open MPI cannot tell by itself that the ranks keep to two of the cores.
    let idle = if setting == Crowded { "OMPI_MCA_mpi_yield_when_idle=1" } else { "" };
    let is_conda = library.id.ends_with("conda");

    match (library.family, setting) {
        (Ours, Tcp) => vec![variant("", &["GASPI_RS_TRANSPORT=fabric"])],
        (Ours, _) | (Julia | Floor, Node) | (FabricFloor, Tcp) => vec![variant("", &[])],
        (Julia | Floor | FabricFloor, _) | (OpenShmem, UserMemory) => Vec::new(),

        (OpenMpi, Tcp) => {
            let tcp = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp";
            // Open MPI 5 has no one-sided component that keeps to this transport.
            let one_sided = if is_conda { "" } else { "OMPI_MCA_osc=pt2pt" };
            let on_btl = variant("btl tcp", &[OPEN_MPI, tcp, one_sided]);
            vec![
                Variant { is_one_sided: !is_conda, ..on_btl },
                variant("UCX", &[OPEN_MPI, OPEN_MPI_ON_UCX, UCX_ON_TCP]),
            ]
        }
        (OpenMpi, _) => vec![
            variant("sm", &[OPEN_MPI, OPEN_MPI_ON_SM, idle]),
            variant("coll sm", &[OPEN_MPI, OPEN_MPI_ON_SM, "OMPI_MCA_coll_sm_priority=100", idle]),
            variant("UCX", &[OPEN_MPI, OPEN_MPI_ON_UCX, UCX_ON_NODE, idle]),
        ],

        (OpenShmem, Tcp) => vec![variant("", &[OPEN_MPI, OPEN_MPI_ON_UCX, OPEN_SHMEM, UCX_ON_TCP])],
        (OpenShmem, _) => {
            vec![variant("", &[OPEN_MPI, OPEN_MPI_ON_UCX, OPEN_SHMEM, UCX_ON_NODE, idle])]
        }

        (Mpich, Tcp) if is_conda => {
            let ofi = "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi";
            vec![variant("libfabric", &[ofi, LIBFABRIC_ON_TCP])]
        }
        (Mpich, Tcp) => vec![variant("UCX", &["MPIR_CVAR_NOLOCAL=1", UCX_ON_TCP])],
        (Mpich, _) => vec![variant("", &[UCX_ON_NODE])],
    }
}

/// What the launcher needs besides `-n`. The programs pin themselves, in one way for all.
pub fn launcher_options(family: Family) -> &'static [&'static str] {
    match family {
        Family::OpenMpi | Family::OpenShmem => &["--oversubscribe", "--bind-to", "none"],
        Family::Mpich => &["-launcher", "fork", "-localhost", "127.0.0.1"],
        _ => &["--fail-fast"],
    }
}
