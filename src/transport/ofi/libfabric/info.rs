//! An owned `fi_info`: what a provider offers, or what we ask of one.

use std::ffi::{CStr, CString, c_char};
use std::net::IpAddr;
use std::ptr::{self, NonNull};

use super::library::{Libfabric, SignalGuard};
use super::sys::*;
use crate::Result;
use crate::error::error;

/// One description, with every attribute struct present. libfabric allocates and frees it.
pub struct Info {
    pub library: &'static Libfabric,
    raw: NonNull<fi_info>,
}

macro_rules! attributes {
    ($($name:ident: $type:ty),+) => {$(
        pub fn $name(&mut self) -> &mut $type {
            // SAFETY: `fi_dupinfo` gave this description a struct of its own.
            unsafe { &mut *self.raw.as_ref().$name }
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

    /// Everything that meets our needs and keeps `order`, best first; with `source`, only on the
    /// interface that has that address.
    pub fn offers(
        library: &'static Libfabric,
        order: u64,
        source: Option<IpAddr>,
    ) -> Result<Vec<Self>> {
        // SAFETY: null is allowed.
        let mut hints = unsafe { Self::copy(library, ptr::null()) }?;
        // SAFETY: `hints` owns the struct.
        let top = unsafe { hints.raw.as_mut() };
        // Asking for FI_ATOMIC would cost the ordering of sends after writes.
        top.caps = FI_MSG | FI_RMA;
        top.mode = FI_CONTEXT | FI_CONTEXT2;
        hints.ep_attr().r#type = FI_EP_RDM;
        hints.tx_attr().msg_order = order;
        hints.rx_attr().msg_order = order;
        let domain = hints.domain_attr();
        domain.threading = FI_THREAD_DOMAIN;
        domain.data_progress = FI_PROGRESS_MANUAL;
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.mr_mode =
            FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

        let node = source.map(|address| CString::new(address.to_string()).expect("no NUL"));
        let (node, flags) = node.as_ref().map_or((ptr::null(), 0), |at| (at.as_ptr(), FI_SOURCE));
        let mut list = ptr::null_mut();
        let _signals = SignalGuard::new();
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

    pub fn raw(&mut self) -> *mut fi_info {
        self.raw.as_ptr()
    }

    attributes!(
        tx_attr: fi_tx_attr,
        rx_attr: fi_rx_attr,
        ep_attr: fi_ep_attr,
        domain_attr: fi_domain_attr,
        fabric_attr: fi_fabric_attr
    );

    /// As in "verbs;ofi_rxm".
    pub fn provider(&self) -> String {
        // SAFETY: the struct is present, and its names are null or C strings.
        unsafe { text((*self.raw.as_ref().fabric_attr).prov_name) }
    }

    /// The interface or device.
    pub fn device(&self) -> String {
        // SAFETY: as in `provider`.
        unsafe { text((*self.raw.as_ref().domain_attr).name) }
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
