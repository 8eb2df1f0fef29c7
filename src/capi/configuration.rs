//! `gaspi_config_t`, and the one that is in force.
//!
//! cbindgen cannot write untagged nested structs, so the C side is `scripts/headers/pieces/config.h`.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::ABI_1_5;
use super::enums::gaspi_network_t::{GASPI_ARIES, GASPI_ETHERNET, GASPI_IB, GASPI_ROCE};
use super::enums::gaspi_topology_t::GASPI_TOPOLOGY_STATIC;
use crate::error::ensure;
use crate::sync::lock;
use crate::{Config, Result, runtime};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct gaspi_dev_config_t {
    network_type: c_uint,
    ib_netdev_id: c_int,
    ib_mtu: c_uint,
    ib_port_check: c_uint,
    tcp_port: c_uint,
    #[cfg(not(feature = "abi-1-5"))]
    ofi_use_shm: c_int,
    #[cfg(not(feature = "abi-1-5"))]
    ofi_provider_info: c_int,
    #[cfg(not(feature = "abi-1-5"))]
    ofi_progress_auto: c_int,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct gaspi_config_t {
    logger: c_uint,
    sn_port: c_uint,
    pub net_info: c_uint,
    user_net: c_uint,
    sn_persistent: c_int,
    sn_timeout: u64,
    dev_config: gaspi_dev_config_t,
    pub network: c_uint,
    queue_size_max: c_uint,
    queue_num: c_uint,
    group_max: c_uint,
    segment_max: c_uint,
    transfer_size_max: u64,
    notification_num: c_uint,
    passive_queue_size_max: c_uint,
    passive_transfer_size_max: c_uint,
    allreduce_buf_size: u64,
    allreduce_elem_max: c_uint,
    rw_list_elem_max: c_uint,
    pub build_infrastructure: c_uint,
    user_defined: *mut c_void,
}

const _: () = assert!(size_of::<gaspi_config_t>() == if ABI_1_5 { 128 } else { 144 });

// SAFETY: `user_defined` is only stored and handed back, never followed.
unsafe impl Send for gaspi_config_t {}

static ACCEPTED: Mutex<gaspi_config_t> = Mutex::new(gaspi_config_t::DEFAULT);
/// A copy of `logger` that needs no lock, since programs print from signal handlers. It orders
/// nothing.
static LOGS: AtomicBool = AtomicBool::new(true);

/// Whether `gaspi_printf` prints anything in a job.
pub fn logs() -> bool {
    LOGS.load(Relaxed)
}

/// The last configuration that was accepted.
pub fn accepted() -> gaspi_config_t {
    *lock(&ACCEPTED)
}

/// The same with the limits of the running job, which Rust code may have started with its own.
pub fn in_force() -> gaspi_config_t {
    let accepted = accepted();
    runtime::with(|runtime| Ok(accepted.with_limits(runtime.config()))).unwrap_or(accepted)
}

/// Takes all of `config` or none of it.
pub fn accept(mut config: gaspi_config_t) -> Result<()> {
    if ABI_1_5 {
        config.notification_num = Config::DEFAULT.notification_num;
    }
    config.user_net = (config.network == GASPI_ROCE as c_uint).into();
    config.check_network()?;
    config.limits().validate()?;
    *lock(&ACCEPTED) = config;
    LOGS.store(config.logger != 0, Relaxed);
    Ok(())
}

/// Converts to and from the runtime's [`Config`], whose fields have the same names.
macro_rules! limits {
    ($($field:ident),+) => {
        pub fn limits(&self) -> Config {
            let network_device = self.dev_config.ib_netdev_id.try_into().ok();
            Config { $($field: self.$field,)+ network_device }
        }

        const fn with_limits(self, limits: &Config) -> Self {
            Self { $($field: limits.$field,)+ ..self }
        }
    };
}

impl gaspi_config_t {
    const DEFAULT: Self = Self {
        logger: 1,
        sn_persistent: 1,
        sn_timeout: 30000,
        dev_config: gaspi_dev_config_t {
            network_type: GASPI_ETHERNET as c_uint,
            ib_netdev_id: -1,
            ib_mtu: 0,
            ib_port_check: 1,
            tcp_port: 19000,
            #[cfg(not(feature = "abi-1-5"))]
            ofi_use_shm: 1,
            #[cfg(not(feature = "abi-1-5"))]
            ofi_provider_info: 0,
            #[cfg(not(feature = "abi-1-5"))]
            ofi_progress_auto: 1,
        },
        network: GASPI_ETHERNET as c_uint,
        passive_queue_size_max: 1024,
        build_infrastructure: GASPI_TOPOLOGY_STATIC as c_uint,
        // SAFETY: every field is an integer or a raw pointer, for which zero is a value.
        ..unsafe { std::mem::zeroed() }
    }
    .with_limits(&Config::DEFAULT);

    limits!(
        sn_port,
        queue_size_max,
        queue_num,
        group_max,
        segment_max,
        transfer_size_max,
        notification_num,
        passive_transfer_size_max,
        allreduce_buf_size,
        allreduce_elem_max,
        rw_list_elem_max
    );

    fn check_network(&self) -> Result<()> {
        let device = &self.dev_config;
        let last = GASPI_ARIES as c_uint + c_uint::from(!ABI_1_5);
        for (name, value) in [("network", self.network), ("network_type", device.network_type)] {
            ensure!(value <= last, Config, "{name} is {value}, which is no gaspi_network_t");
        }
        if [GASPI_IB as c_uint, GASPI_ROCE as c_uint].contains(&self.network) {
            let (id, mtu) = (device.ib_netdev_id, device.ib_mtu);
            ensure!(id <= 4, Config, "ib.netdev_id is {id}, above 4");
            let known = [0, 1024, 2048, 4096].contains(&mtu);
            ensure!(known, Config, "ib.mtu is {mtu}, not 0, 1024, 2048 or 4096");
        }
        #[cfg(not(feature = "abi-1-5"))]
        if self.network == super::enums::gaspi_network_t::GASPI_OFI as c_uint {
            let (shm, info) = (device.ofi_use_shm, device.ofi_provider_info);
            ensure!(shm >= 0, Config, "ofi.use_shm is {shm}, below 0");
            ensure!(info >= 0, Config, "ofi.provider_info is {info}, below 0");
        }
        Ok(())
    }
}
