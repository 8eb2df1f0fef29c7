//! An owned `fi_info`: what a provider offers, or what we ask of one.

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::ptr::{self, NonNull};

use super::library::Libfabric;
use super::sys::*;
use crate::Result;
use crate::error::error;

/// What to ask of a provider beyond reliable messages and RMA. It promises no more than it is asked.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub caps: u64,
    pub order: u64,
    pub thread_safe: bool,
    /// Only the interface with this address.
    pub source: Option<IpAddr>,
}

/// What a provider says about its card. Most say nothing.
#[derive(Default)]
pub struct Link {
    pub is_down: bool,
    /// In bits per second, or 0.
    pub speed: usize,
    /// As in "0000:3b:00.0".
    pub pci_address: Option<String>,
}

/// One description, with every attribute struct present. libfabric allocates and frees it.
pub struct Info {
    pub library: &'static Libfabric,
    raw: NonNull<fi_info>,
}

// SAFETY: the description is plain data on the heap, which only its owner changes.
unsafe impl Send for Info {}

macro_rules! attributes {
    ($($name:ident: $type:ty),+) => {$(
        pub fn $name(&self) -> &$type {
            // SAFETY: `fi_dupinfo` gave this description a struct of its own.
            unsafe { &*self.raw.as_ref().$name }
        }
    )+};
}

impl Info {
    /// # Safety
    /// `original` must be null, for an empty description, or come from `fi_getinfo`.
    unsafe fn copy(library: &'static Libfabric, original: *const fi_info) -> Result<Self> {
        // SAFETY: the caller vouches for `original`.
        let raw = NonNull::new(unsafe { (library.dupinfo)(original) });
        Ok(Self { library, raw: raw.ok_or_else(|| error!(Memory, "fi_dupinfo failed"))? })
    }

    /// Everything that meets the hints, best first.
    pub fn offers(library: &'static Libfabric, wanted: Hints) -> Result<Vec<Self>> {
        let Hints { caps, order, thread_safe, source } = wanted;
        // SAFETY: null is allowed.
        let hints = unsafe { Self::copy(library, ptr::null()) }?;
        // SAFETY: `hints` owns the struct and its parts, which are all present.
        unsafe {
            let top = &mut *hints.raw();
            // Asking for FI_ATOMIC would cost the ordering of sends after writes.
            top.caps = FI_MSG | FI_RMA | caps;
            top.mode = FI_CONTEXT | FI_CONTEXT2;
            (*top.ep_attr).r#type = FI_EP_RDM;
            (*top.tx_attr).msg_order = order;
            (*top.rx_attr).msg_order = order;
            let domain = &mut *top.domain_attr;
            domain.threading = if thread_safe { FI_THREAD_SAFE } else { FI_THREAD_DOMAIN };
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode =
                FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        }

        let node = source.map(|address| CString::new(address.to_string()).expect("no NUL"));
        let (node, flags) = node.as_ref().map_or((ptr::null(), 0), |at| (at.as_ptr(), FI_SOURCE));
        let mut list = ptr::null_mut();
        let _setup = library.setup_guard();
        // SAFETY: `node` is null or a C string, and the hints came from `fi_dupinfo`.
        let status = unsafe {
            (library.getinfo)(
                library.api_version(),
                node,
                ptr::null(),
                flags,
                hints.raw(),
                &mut list,
            )
        };
        if status == -FI_ENODATA {
            return Ok(Vec::new());
        }
        library.check("fi_getinfo", status)?;
        // SAFETY: the list came from `fi_getinfo`, and is freed after its last use.
        unsafe {
            let copies = std::iter::successors(list.as_ref(), |info| info.next.as_ref())
                .map(|info| Self::copy(library, info))
                .collect();
            (library.freeinfo)(list);
            copies
        }
    }

    pub fn raw(&self) -> *mut fi_info {
        self.raw.as_ptr()
    }

    attributes!(
        tx_attr: fi_tx_attr,
        rx_attr: fi_rx_attr,
        ep_attr: fi_ep_attr,
        domain_attr: fi_domain_attr,
        fabric_attr: fi_fabric_attr
    );

    pub fn duplicate(&self) -> Result<Self> {
        // SAFETY: the description is a copy of one from `fi_getinfo`.
        unsafe { Self::copy(self.library, self.raw()) }
    }

    pub fn add_memory_modes(&mut self, modes: c_int) {
        // SAFETY: the struct is present, and this is its only owner.
        unsafe { (*self.raw.as_ref().domain_attr).mr_mode |= modes };
    }

    fn top(&self) -> &fi_info {
        // SAFETY: it lives until the drop.
        unsafe { self.raw.as_ref() }
    }

    pub fn caps(&self) -> u64 {
        self.top().caps
    }

    pub fn address_format(&self) -> u32 {
        self.top().addr_format
    }

    pub fn link(&self) -> Link {
        // SAFETY: each pointer is null or to a struct that lives as long as the description.
        let (bus, link) = unsafe {
            let Some(nic) = self.top().nic.as_ref() else { return Link::default() };
            (nic.bus_attr.as_ref(), nic.link_attr.as_ref())
        };
        Link {
            is_down: link.is_some_and(|link| link.state == FI_LINK_DOWN),
            speed: link.map_or(0, |link| link.speed),
            pci_address: bus.filter(|bus| bus.bus_type == FI_BUS_PCI).map(|bus| {
                let fi_pci_attr { domain_id, bus_id, device_id, function_id } = bus.attr;
                format!("{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}")
            }),
        }
    }

    pub fn fabric(&self) -> String {
        // SAFETY: the name is null or a C string.
        unsafe { text(self.fabric_attr().name) }
    }

    /// As in "verbs;ofi_rxm".
    pub fn provider(&self) -> String {
        // SAFETY: the struct is present, and its names are null or C strings.
        unsafe { text(self.fabric_attr().prov_name) }
    }

    /// The interface or device.
    pub fn device(&self) -> String {
        // SAFETY: as in `provider`.
        unsafe { text(self.domain_attr().name) }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: it came from `fi_dupinfo`, and nothing else refers to it.
        unsafe { (self.library.freeinfo)(self.raw.as_ptr()) }
    }
}

/// # Safety
/// `name` must be null or a C string.
unsafe fn text(name: *const c_char) -> String {
    if name.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into()
}
