//! A provider's domain, and the memory that is registered with it.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::rc::Rc;

use super::library::{Libfabric, SignalGuard};
use super::provider::Provider;
use super::sys::*;
use crate::Result;
use crate::error::ensure;

/// An open libfabric object, closed on drop. `T` begins with a `fid`.
pub(super) struct Handle<T>(pub *mut T);

impl<T> Handle<T> {
    /// # Safety
    /// `call` must store a new object if it returns 0.
    pub unsafe fn open(
        library: &Libfabric,
        name: &str,
        call: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Self> {
        let mut object = ptr::null_mut();
        library.check(name, call(&mut object)).map(|()| Self(object))
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    pub fn bind<U>(&self, other: &Handle<U>, flags: u64) -> c_int {
        // SAFETY: both objects are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    pub fn enable(&self) -> c_int {
        // SAFETY: the object is open, and the command takes no argument.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), FI_ENABLE, ptr::null_mut()) }
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and this is its only owner.
        unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
    }
}

/// It is opened for one thread at a time, and outlives every object that is made from it.
pub struct Domain {
    pub(super) domain: Handle<fid_domain>,
    pub(super) fabric: Handle<fid_fabric>,
    pub(super) library: &'static Libfabric,
    modes: c_int,
    forced_modes: c_int,
    /// Keys count up from a random start: none is reused, and a stranger cannot guess one.
    next_key: Cell<u64>,
    key_mask: u64,
}

impl Domain {
    pub fn open(provider: &mut Provider, first_key: u64) -> Result<Rc<Self>> {
        let info = &mut provider.info;
        let library = info.library;
        let _signals = SignalGuard::new();
        // SAFETY: the description came from `fi_getinfo`, and both calls store an object.
        let (fabric, domain) = unsafe {
            let fabric = Handle::open(library, "fi_fabric", |out| {
                (library.fabric)(info.fabric_attr(), out, ptr::null_mut())
            })?;
            let domain = Handle::open(library, "fi_domain", |out| {
                ((*(*fabric.0).ops).domain)(fabric.0, info.raw(), out, ptr::null_mut())
            })?;
            (fabric, domain)
        };
        // Without the top bit, a key is never FI_KEY_NOTAVAIL.
        let key_bits = 8 * info.domain_attr().mr_key_size.clamp(1, 8) - 1;
        Ok(Rc::new(Self {
            domain,
            fabric,
            library,
            modes: info.domain_attr().mr_mode,
            forced_modes: provider.forced_modes,
            next_key: Cell::new(first_key),
            key_mask: (1 << key_bits) - 1,
        }))
    }

    /// Whether the local side of a message must be registered too.
    pub(super) fn needs_local_registration(&self) -> bool {
        self.modes & FI_MR_LOCAL != 0
    }

    /// # Safety
    /// The memory must stay mapped for as long as a transfer can use the registration.
    pub(super) unsafe fn register(
        self: &Rc<Self>,
        endpoint: &Handle<fid_ep>,
        start: *mut u8,
        size: usize,
        access: u64,
    ) -> Result<Registration> {
        let (library, domain) = (self.library, &self.domain);
        let wish = self.next_key.replace(self.next_key.get().wrapping_add(1)) & self.key_mask;
        // SAFETY: the domain is open, the caller vouches for the memory, and the call stores an
        // object.
        let handle = unsafe {
            Handle::open(library, "fi_mr_reg", |out| {
                let register = (*(*domain.0).mr).reg;
                register(domain.fid(), start.cast(), size, access, 0, wish, 0, out, ptr::null_mut())
            })
        }?;
        if self.modes & FI_MR_ENDPOINT != 0 {
            for status in [handle.bind(endpoint, 0), handle.enable()] {
                if status != -FI_ENOSYS || self.forced_modes & FI_MR_ENDPOINT == 0 {
                    library.check("binding memory to the endpoint", status)?;
                }
            }
        }
        // SAFETY: the registration is open and enabled.
        let (descriptor, key) = unsafe { ((*handle.0).mem_desc, (*handle.0).key) };
        let remote = access & FI_REMOTE_WRITE != 0;
        ensure!(!remote || key != FI_KEY_NOTAVAIL, Device, "the provider gave no 64-bit key");
        Ok(Registration {
            _handle: handle,
            _domain: self.clone(),
            descriptor: if self.needs_local_registration() { descriptor } else { ptr::null_mut() },
            key,
            base: if self.modes & FI_MR_VIRT_ADDR != 0 { start as u64 } else { 0 },
        })
    }
}

/// Registered memory.
pub struct Registration {
    _handle: Handle<fid_mr>,
    _domain: Rc<Domain>,
    pub(super) descriptor: Any,
    pub key: u64,
    /// What a peer's RMA calls the first byte.
    pub base: u64,
}
