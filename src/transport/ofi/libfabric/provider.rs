//! Ranking the providers, and what each one needs and guarantees.

use std::ffi::c_int;
use std::net::IpAddr;

use super::info::{Hints, Info};
use super::library::Libfabric;
use super::sys::*;
use crate::Result;
use crate::error::{ensure, error};
use crate::settings::{self, FabricOrdering, MemoryMode};

/// The orders to ask for, best first.
const ORDERS: [u64; 4] = [
    FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RMA_WAW,
    FI_ORDER_SAS | FI_ORDER_RMA_WAW,
    FI_ORDER_SAS,
    0,
];

/// The most bytes in one read or write. Other traffic to the peer gets its turn between two.
const CHUNK_MAX: usize = 1 << 20;

/// What the transport needs to know of a provider.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProviderCaps {
    /// It runs on sockets.
    pub is_ip: bool,
    /// Reads, writes and notifications take the RMA path, and not the stream of packets.
    pub is_rdma: bool,

    /// Sends to one peer arrive in order.
    pub orders_sends: bool,
    /// A send arrives after the data of earlier writes to that peer.
    pub orders_send_after_write: bool,
    /// A send can be told to wait for earlier writes.
    pub has_fence: bool,
    /// Writes up to this size land in order.
    pub ordered_write_max: u64,

    pub packet_size: usize,
    /// On sockets, the largest read or write that goes in a packet.
    pub pack_limit: u64,
    pub chunk_size: u64,
    pub inject_size: usize,
    pub receive_queue_size: usize,

    /// The local side of every operation must be registered.
    pub registers_local: bool,
    /// A registration serves only the endpoint that it is bound to.
    pub binds_memory: bool,
    /// RMA names addresses, not offsets.
    pub uses_addresses: bool,
    pub chooses_keys: bool,
    /// In bytes, from 1 to 8.
    pub key_size: usize,

    /// Traffic signals the wait descriptor, if there is one.
    pub(super) signals_descriptor: bool,
    pub(super) needs_wait_set: bool,
}

/// A provider of this host.
#[derive(Clone)]
pub struct Provider {
    library: &'static Libfabric,
    /// As in "verbs;ofi_rxm".
    pub name: String,
}

impl Provider {
    /// This host's usable providers, best first. There is at least one.
    pub fn all(library: &'static Libfabric) -> Result<Vec<Self>> {
        let mut names = Vec::new();
        for name in Info::offers(library, Hints::default())?.iter().map(Info::provider) {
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
        Ok(names.into_iter().map(|name| Self { library, name }).collect())
    }

    pub fn is_ip(&self) -> bool {
        matches!(core_of(&self.name), "tcp" | "net" | "sockets" | "udp")
    }

    /// The provider's offers with the strongest guarantees that are worth their cost. One that runs
    /// on sockets offers the interface that has `address`, unless the user has named another.
    pub(super) fn offers(&self, address: Option<IpAddr>) -> Result<Vec<Info>> {
        let core = core_of(&self.name);
        let is_named = std::env::var_os(format!("FI_{}_IFACE", core.to_uppercase())).is_some();
        let source = address.filter(|_| self.is_ip() && !is_named);
        let (caps, orders) = match core {
            // Ordered writes would cost cxi its fast packet format, and a fence does not.
            "cxi" => (FI_FENCE, &ORDERS[2..]),
            // Otherwise efa adds its shm provider, and then has no wait descriptor.
            "efa" => (FI_REMOTE_COMM, &ORDERS[..]),
            _ => (0, &ORDERS[..]),
        };
        for &order in orders {
            let hints = Hints { caps, order, thread_safe: self.is_rdma()?, source };
            let mut offers = Info::offers(self.library, hints)?;
            // efa-direct has the same provider name, but sends no more than one packet.
            offers.retain(|info| info.provider() == self.name && info.fabric() != "efa-direct");
            if !offers.is_empty() {
                return Ok(offers);
            }
        }
        let place = source.map_or(String::new(), |address| format!(" with the address {address}"));
        Err(error!(Device, "libfabric's provider {} has no interface{place}", self.name))
    }

    fn is_rdma(&self) -> Result<bool> {
        Ok(!self.is_ip() || settings::FABRIC_ORDERING.get()? == FabricOrdering::Complete)
    }

    /// Adds the registration rules that a setting forces to one of the provider's offers, and
    /// reads the result.
    pub(super) fn configure(&self, info: &mut Info) -> Result<ProviderCaps> {
        let (name, core) = (self.name.as_str(), core_of(&self.name));
        let forced =
            settings::FABRIC_MR_MODE.get()?.into_iter().map(mode_bit).fold(0, |a, b| a | b);
        let added = forced & !info.domain_attr().mr_mode;
        // A layered provider would not pass these on to the one below it.
        ensure!(
            added & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY) == 0 || !name.contains(';'),
            Device,
            "GASPI_RS_FABRIC_MR_MODE cannot force virt_addr or prov_key on {name}"
        );
        info.add_memory_modes(added);

        let is_native_tcp = matches!(name, "tcp" | "net");
        let message_max = info.ep_attr().max_msg_size;
        ensure!(message_max >= 4096, Device, "{name} takes only {message_max} bytes per message");
        // On TCP a second system call costs more than copying 32 KiB twice. Elsewhere a packet is
        // what rxm sends without a rendezvous.
        let packet_size = if is_native_tcp { (64 << 10) - 64 } else { message_max.min(16 << 10) };
        let pack_limit = if is_native_tcp { 32 << 10 } else { packet_size / 2 };
        let chunk_size = message_max.min(CHUNK_MAX);

        let trusts_order = settings::FABRIC_ORDERING.get()? != FabricOrdering::Complete;
        let order = if trusts_order { info.tx_attr().msg_order } else { 0 };
        let orders_writes = order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW) != 0;
        let ordered_write_max = if orders_writes { info.ep_attr().max_order_waw_size } else { 0 };
        let modes = info.domain_attr().mr_mode;
        // The others, such as psm2 and psm3, may give a descriptor that traffic never signals.
        let signals = matches!(core, "tcp" | "net" | "cxi" | "efa") || name.ends_with("ofi_rxm");
        Ok(ProviderCaps {
            is_ip: self.is_ip(),
            is_rdma: self.is_rdma()?,
            orders_sends: order & FI_ORDER_SAS != 0,
            orders_send_after_write: order & FI_ORDER_SAW != 0 && ordered_write_max >= chunk_size,
            has_fence: trusts_order && core == "cxi" && info.caps() & FI_FENCE != 0,
            ordered_write_max: ordered_write_max as u64,
            packet_size,
            pack_limit: pack_limit as u64,
            chunk_size: chunk_size as u64,
            inject_size: info.tx_attr().inject_size,
            receive_queue_size: info.rx_attr().size.max(1),
            registers_local: modes & FI_MR_LOCAL != 0,
            binds_memory: modes & FI_MR_ENDPOINT != 0,
            uses_addresses: modes & FI_MR_VIRT_ADDR != 0,
            chooses_keys: modes & FI_MR_PROV_KEY != 0,
            key_size: info.domain_attr().mr_key_size.clamp(1, 8),
            signals_descriptor: signals && settings::FABRIC_WAIT_FD.get()?,
            needs_wait_set: is_native_tcp && self.library.is_before(1, 20),
        })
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

/// The provider without the layer on top of it.
fn core_of(name: &str) -> &str {
    name.split(';').next().unwrap_or(name)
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
