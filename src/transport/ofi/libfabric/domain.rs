//! A card's domain, and the memory that is registered with it.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::handle::Handle;
use super::info::Info;
use super::library::Libfabric;
use super::provider::ProviderCaps;
use super::sys::*;
use crate::Result;
use crate::error::ensure;

/// It outlives every object that is made from it.
pub struct Domain {
    pub(super) domain: Handle<fid_domain>,
    pub(super) fabric: Handle<fid_fabric>,
    pub(super) library: &'static Libfabric,
    /// What endpoints are opened from.
    pub(super) info: Mutex<Info>,
    pub caps: ProviderCaps,
    /// Keys count up from a random start: none is reused, and a stranger cannot guess one.
    next_key: AtomicU64,
}

impl Domain {
    pub(super) fn open(info: Info, caps: ProviderCaps, first_key: u64) -> Result<Arc<Self>> {
        let library = info.library;
        let _setup = library.setup_guard();
        // SAFETY: the description came from `fi_getinfo`, and both calls store an object.
        let (fabric, domain) = unsafe {
            let fabric = Handle::open(library, "fi_fabric", |out| {
                (library.fabric)((*info.raw()).fabric_attr, out, ptr::null_mut())
            })?;
            let domain = Handle::open(library, "fi_domain", |out| {
                ((*(*fabric.0).ops).domain)(fabric.0, info.raw(), out, ptr::null_mut())
            })?;
            (fabric, domain)
        };
        let (info, next_key) = (Mutex::new(info), AtomicU64::new(first_key));
        Ok(Arc::new(Self { domain, fabric, library, info, caps, next_key }))
    }

    /// A key to ask for. Providers that choose their own keys ignore it.
    pub fn fresh_key(&self) -> u64 {
        // Without the top bit, a key is never FI_KEY_NOTAVAIL.
        let bits = 8 * self.caps.key_size - 1;
        self.next_key.fetch_add(1, Relaxed) & ((1 << bits) - 1)
    }

    /// The text for an error code.
    pub fn explain(&self, code: c_int) -> String {
        self.library.explain(code)
    }

    /// # Safety
    /// The memory must stay mapped for as long as a transfer can use the registration.
    pub(super) unsafe fn register(
        self: &Arc<Self>,
        endpoint: &Handle<fid_ep>,
        (start, size): (*mut u8, usize),
        access: u64,
        wanted_key: u64,
    ) -> Result<Registration> {
        let (library, domain) = (self.library, &self.domain);
        // SAFETY: the domain is open, the caller vouches for the memory, and the call stores an
        // object.
        let handle = unsafe {
            Handle::open(library, "fi_mr_reg", |out| {
                let (register, context) = ((*(*domain.0).mr).reg, ptr::null_mut());
                register(domain.fid(), start.cast(), size, access, 0, wanted_key, 0, out, context)
            })
        }?;
        if self.caps.binds_memory {
            for status in [handle.bind(endpoint, 0), handle.enable()] {
                // TCP lacks both calls, and gets here only through GASPI_RS_FABRIC_MR_MODE.
                if status != -FI_ENOSYS || !self.caps.is_ip {
                    library.check("binding memory to the endpoint", status)?;
                }
            }
        }
        // SAFETY: the registration is open and enabled.
        let (descriptor, key) = unsafe { ((*handle.0).mem_desc, (*handle.0).key) };
        let is_remote = access & FI_REMOTE_WRITE != 0;
        ensure!(!is_remote || key != FI_KEY_NOTAVAIL, Device, "the provider gave no 64-bit key");
        let descriptor = if self.caps.registers_local { descriptor } else { ptr::null_mut() };
        Ok(Registration { _handle: handle, _domain: self.clone(), descriptor, key })
    }
}

/// Registered memory.
pub struct Registration {
    _handle: Handle<fid_mr>,
    _domain: Arc<Domain>,
    pub(super) descriptor: Any,
    pub key: u64,
}

// SAFETY: the descriptor is only handed back to the provider.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}
