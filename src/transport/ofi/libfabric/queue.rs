//! The completion queue, and how to sleep on it.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::{mem, ptr};

use super::domain::{Domain, Handle};
use super::provider::Provider;
use super::sys::*;
use crate::{Result, settings};

const SIZE: usize = 4096;

/// The fields are in the order in which they must be closed.
pub struct Queue {
    pub(super) handle: Handle<fid_cq>,
    wait_set: Option<Handle<fid_wait>>,
    descriptor: Option<RawFd>,
    domain: Rc<Domain>,
}

impl Queue {
    pub(super) fn open(domain: &Rc<Domain>, provider: &Provider) -> Result<Self> {
        let waitable = settings::FABRIC_WAIT_FD.get()?.then(|| Self::waitable(domain, provider));
        waitable.flatten().map_or_else(|| Self::with(domain, FI_WAIT_NONE, None), Ok)
    }

    fn waitable(domain: &Rc<Domain>, provider: &Provider) -> Option<Self> {
        // `fi_trywait` of the first native TCP provider does nothing, so its descriptor stays
        // readable for ever. `fi_wait` on a wait set, which 2.0 deprecates, does clear it.
        let mut queue = if provider.is_early_native_tcp() {
            let fabric = domain.fabric.0;
            let mut attributes = fi_wait_attr { wait_obj: FI_WAIT_FD, flags: 0 };
            // SAFETY: the fabric is open, and the call stores an object.
            let set = unsafe {
                Handle::open(domain.library, "fi_wait_open", |out| {
                    ((*(*fabric).ops).wait_open)(fabric, &mut attributes, out)
                })
            };
            Self::with(domain, FI_WAIT_SET, Some(set.ok()?)).ok()?
        } else {
            Self::with(domain, FI_WAIT_FD, None).ok()?
        };
        let owner = queue.wait_set.as_ref().map_or(queue.handle.fid(), Handle::fid);
        let mut descriptor: RawFd = -1;
        // SAFETY: for an object with FI_WAIT_FD, the command stores one int.
        let status =
            unsafe { ((*(*owner).ops).control)(owner, FI_GETWAIT, (&raw mut descriptor).cast()) };
        queue.descriptor = Some(descriptor);
        (status == 0 && descriptor >= 0).then_some(queue)
    }

    fn with(domain: &Rc<Domain>, wait_obj: c_int, set: Option<Handle<fid_wait>>) -> Result<Self> {
        let (raw, format) = (domain.domain.0, FI_CQ_FORMAT_DATA);
        let wait_set = set.as_ref().map_or(ptr::null_mut(), |set| set.0.cast());
        // SAFETY: the domain is open, zeros are default attributes, and the call stores an object.
        let handle = unsafe {
            let mut attributes =
                fi_cq_attr { size: SIZE, format, wait_obj, wait_set, ..mem::zeroed() };
            Handle::open(domain.library, "fi_cq_open", |out| {
                ((*(*raw).ops).cq_open)(raw, &mut attributes, out, ptr::null_mut())
            })
        }?;
        Ok(Self { handle, wait_set: set, descriptor: None, domain: domain.clone() })
    }

    /// Becomes readable when the provider has work, once `may_sleep` has said yes.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.descriptor
    }

    pub fn may_sleep(&mut self) -> bool {
        let fabric = self.domain.fabric.0;
        match (&self.wait_set, self.descriptor) {
            (_, None) => true,
            // SAFETY: the set is open.
            (Some(set), _) => unsafe { ((*(*set.0).ops).wait)(set.0, 0) == -FI_ETIMEDOUT },
            // SAFETY: the fabric and the queue are open, and the queue has a wait object.
            _ => unsafe { ((*(*fabric).ops).trywait)(fabric, &mut self.handle.fid(), 1) == 0 },
        }
    }
}
