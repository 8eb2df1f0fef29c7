//! Choosing a provider, and how to use it.

use std::ffi::c_int;
use std::net::IpAddr;

use super::info::Info;
use super::library::Libfabric;
use super::sys::*;
use crate::Result;
use crate::error::{ensure, error};
use crate::settings::{self, FabricOrdering, MemoryMode};

/// The orders to ask for, best first. A provider promises no more than it is asked.
const ORDERS: [u64; 4] = [
    FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RMA_WAW,
    FI_ORDER_SAS | FI_ORDER_RMA_WAW,
    FI_ORDER_SAS,
    0,
];

/// The most bytes in one RMA. Other traffic to the peer gets its turn between two of them.
const CHUNK_MAX: usize = 1 << 20;

/// How a packet is kept behind the RMA writes that were issued before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    /// The provider orders sends after writes.
    Send,
    /// Each write raises a completion with data at the target, which holds the packet until then.
    Data,
    /// The sender holds the packet until the writes are delivery-complete.
    Complete,
}

/// What the transport needs to know of a provider.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub ordering: Ordering,
    /// Whether RMA writes land in the order of issue.
    pub writes_in_order: bool,
    pub packet_size: usize,
    /// The largest transfer that goes in a packet rather than by RMA.
    pub pack_limit: u64,
    pub chunk_size: u64,
    pub inject_size: usize,
    pub receive_depth: usize,
}

/// A provider on one interface or device.
pub struct Provider {
    pub(super) info: Info,
    pub(super) traits: Traits,
    /// The registration modes that a setting added to the provider's own.
    pub(super) forced_modes: c_int,
}

impl Provider {
    /// The names of this host's usable providers, best first. There is at least one.
    pub fn names(library: &'static Libfabric) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in Info::offers(library, 0, None)?.iter().map(Info::provider) {
            if !names.contains(&name) && !name.contains("ofi_mrail") {
                names.push(name);
            }
        }
        // The sort is stable, so libfabric's own ranking decides among hardware providers.
        names.sort_by_key(|name| preference(name));
        let filter = std::env::var("FI_PROVIDER")
            .map_or(String::new(), |filter| format!(" with FI_PROVIDER={filter}"));
        ensure!(
            !names.is_empty(),
            Device,
            "libfabric {} has no usable provider{filter}: none offers messages and RMA on a \
             reliable endpoint (fi_info -t FI_EP_RDM lists them)",
            library.version()
        );
        Ok(names)
    }

    /// One that runs on IP uses the interface that has `address`, unless the user named another.
    pub fn choose(
        library: &'static Libfabric,
        name: &str,
        address: Option<IpAddr>,
    ) -> Result<Self> {
        let core = core_of(name);
        let named = std::env::var_os(format!("FI_{}_IFACE", core.to_uppercase())).is_some();
        let source = address.filter(|_| runs_on_ip(core) && !named);
        for order in ORDERS {
            let offers = Info::offers(library, order, source)?;
            if let Some(info) = offers.into_iter().find(|info| info.provider() == name) {
                return Self::new(info);
            }
        }
        let place = source.map_or(String::new(), |address| format!(" with the address {address}"));
        Err(error!(Device, "libfabric's provider {name} has no interface{place}"))
    }

    fn new(mut info: Info) -> Result<Self> {
        let name = info.provider();
        let order = info.tx_attr().msg_order;
        let message_max = info.ep_attr().max_msg_size;
        let chunk_size = message_max.min(CHUNK_MAX);
        let possible = |ordering, data_size| match ordering {
            Ordering::Send => order & FI_ORDER_SAW != 0,
            Ordering::Data => data_size >= size_of::<u32>(),
            Ordering::Complete => true,
        };
        let data_size = info.domain_attr().cq_data_size;
        let writes_ordered = order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW) != 0;
        let ordering = match settings::FABRIC_ORDERING.get()? {
            FabricOrdering::Auto if possible(Ordering::Send, data_size) => Ordering::Send,
            // cxi and efa report a size for completion data that RMA writes may not carry.
            FabricOrdering::Auto
                if writes_ordered && possible(Ordering::Data, data_size) && name != "cxi" =>
            {
                Ordering::Data
            }
            FabricOrdering::Auto | FabricOrdering::Complete => Ordering::Complete,
            FabricOrdering::Send => Ordering::Send,
            FabricOrdering::Data => Ordering::Data,
        };
        ensure!(
            possible(ordering, data_size),
            Device,
            "libfabric's provider {name} cannot do what GASPI_RS_FABRIC_ORDERING asks"
        );
        // On TCP a second system call costs more than copying 32 KiB twice. Elsewhere a packet is
        // what rxm sends without a rendezvous.
        let (packet_size, pack_limit) = match name.as_str() {
            "tcp" | "net" => (33 << 10, 32 << 10),
            _ => (message_max.min(16 << 10), message_max.min(16 << 10) / 2),
        };
        ensure!(packet_size >= 1024, Device, "{name} takes only {message_max} bytes per message");
        let traits = Traits {
            ordering,
            writes_in_order: writes_ordered
                && ordering != Ordering::Complete
                && info.ep_attr().max_order_waw_size >= chunk_size,
            packet_size,
            pack_limit: pack_limit as u64,
            chunk_size: chunk_size as u64,
            inject_size: info.tx_attr().inject_size,
            receive_depth: info.rx_attr().size.clamp(1, 64),
        };
        let modes = settings::FABRIC_MR_MODE.get()?.into_iter().map(mode_bit).fold(0, |a, b| a | b);
        let forced_modes = modes & !info.domain_attr().mr_mode;
        // A layered provider would not pass these on to the one below it.
        ensure!(
            forced_modes & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY) == 0 || !name.contains(';'),
            Device,
            "GASPI_RS_FABRIC_MR_MODE cannot force virt_addr or prov_key on {name}"
        );
        info.domain_attr().mr_mode |= modes;
        Ok(Self { info, traits, forced_modes })
    }

    pub fn traits(&self) -> Traits {
        self.traits
    }

    pub fn runs_on_ip(&self) -> bool {
        runs_on_ip(core_of(&self.info.provider()))
    }

    /// The native TCP provider as it was before 1.20.
    pub(super) fn is_early_native_tcp(&self) -> bool {
        matches!(self.info.provider().as_str(), "net" | "tcp") && self.info.library.is_before(1, 20)
    }

    pub fn describe(&self) -> String {
        let (version, name) = (self.info.library.version(), self.info.provider());
        let ordering = format!("{:?}", self.traits.ordering).to_lowercase();
        format!(
            "libfabric {version}, provider {name} on {}, ordering {ordering}",
            self.info.device()
        )
    }
}

fn mode_bit(mode: MemoryMode) -> c_int {
    match mode {
        MemoryMode::Local => FI_MR_LOCAL,
        MemoryMode::VirtualAddress => FI_MR_VIRT_ADDR,
        MemoryMode::Allocated => FI_MR_ALLOCATED,
        MemoryMode::ProviderKey => FI_MR_PROV_KEY,
        MemoryMode::Endpoint => FI_MR_ENDPOINT,
    }
}

fn core_of(name: &str) -> &str {
    name.split(';').next().unwrap_or(name)
}

fn runs_on_ip(core: &str) -> bool {
    matches!(core, "tcp" | "net" | "sockets" | "udp")
}

/// Lower is better.
fn preference(name: &str) -> u8 {
    match core_of(name) {
        // An rxm endpoint costs a hundred megabytes and a tenth of a second more.
        "tcp" | "net" if !name.contains(';') => 1,
        "tcp" | "net" => 2,
        // psm3 offers itself on any Ethernet card; where there is RDMA hardware, so does verbs.
        "psm3" | "sockets" | "udp" => 3,
        // These reach no other node.
        "shm" | "sm2" => 4,
        _ if name.ends_with("ofi_rxd") => 3,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn hardware_comes_before_native_tcp_and_that_before_rxm() {
        let mut names = ["shm", "psm3", "tcp;ofi_rxm", "net", "efa", "verbs;ofi_rxm"];
        names.sort_by_key(|name| super::preference(name));
        assert_eq!(names, ["efa", "verbs;ofi_rxm", "net", "tcp;ofi_rxm", "psm3", "shm"]);
    }
}
