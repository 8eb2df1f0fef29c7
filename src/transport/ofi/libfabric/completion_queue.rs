//! The completion queue, and how to sleep on it.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::{mem, ptr};

use super::domain::Domain;
use super::handle::Handle;
use super::sys::*;
use crate::Result;

const SIZE: usize = 4096;
/// Entries read at a time.
const BATCH: usize = 32;

/// One entry of the queue.
#[derive(Clone, Copy)]
pub enum Event {
    /// An operation of this rank has succeeded. `length` is that of a received message.
    Done { context: *mut c_void, length: usize },
    /// An operation has failed. It may be the provider's own, with a context that is not ours.
    Failed { context: *mut c_void, code: c_int },
    /// A peer's write with this completion data is in memory.
    RemoteData(u32),
}

/// The fields are in the order in which they must be closed.
pub struct CompletionQueue {
    pub(super) handle: Handle<fid_cq>,
    wait_set: Option<Handle<fid_wait>>,
    descriptor: Option<RawFd>,
    domain: Arc<Domain>,
}

impl CompletionQueue {
    pub(super) fn open(domain: &Arc<Domain>) -> Result<Self> {
        let waitable = domain.caps.signals_descriptor.then(|| Self::waitable(domain));
        waitable.flatten().map_or_else(|| Self::with(domain, FI_WAIT_NONE, None), Ok)
    }

    fn waitable(domain: &Arc<Domain>) -> Option<Self> {
        // `fi_trywait` of the first native TCP provider does nothing, so its descriptor stays
        // readable for ever. `fi_wait` on a wait set, which 2.0 deprecates, does clear it.
        let mut queue = if domain.caps.needs_wait_set {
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

    fn with(domain: &Arc<Domain>, wait_obj: c_int, set: Option<Handle<fid_wait>>) -> Result<Self> {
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

    /// Lets the provider make progress, and hands each entry to `handle`. False if there was none.
    #[inline(always)]
    pub fn poll(&self, mut handle: impl FnMut(Event)) -> bool {
        let mut entries = [const { MaybeUninit::<fi_cq_data_entry>::uninit() }; BATCH];
        let queue = self.handle.0;
        // SAFETY: the queue is open, has this format, and `entries` has room for the batch.
        let count = unsafe { ((*(*queue).ops).read)(queue, entries.as_mut_ptr().cast(), BATCH) };
        if count == -FI_EAVAIL as isize {
            // All of them, so that no caller posts behind an operation whose failure is known.
            return std::iter::from_fn(|| self.take_error()).map(handle).count() > 0;
        }
        for entry in &entries[..count.max(0) as usize] {
            // SAFETY: the provider filled the first `count` entries.
            let entry = unsafe { entry.assume_init_ref() };
            if entry.flags & FI_REMOTE_WRITE == 0 {
                handle(Event::Done { context: entry.op_context, length: entry.len });
            } else if entry.flags & FI_REMOTE_CQ_DATA != 0 {
                handle(Event::RemoteData(entry.data as u32));
            }
        }
        count > 0
    }

    #[cold]
    fn take_error(&self) -> Option<Event> {
        // The entry has grown since 1.17, so there is room for a second behind it.
        // SAFETY: all zeros is an entry that asks for no provider data.
        let mut entries: [fi_cq_err_entry; 2] = unsafe { mem::zeroed() };
        let queue = self.handle.0;
        // SAFETY: the queue is open.
        let count = unsafe { ((*(*queue).ops).readerr)(queue, entries.as_mut_ptr(), 0) };
        let (context, code) = (entries[0].op_context, entries[0].err.saturating_abs().max(1));
        (count == 1).then_some(Event::Failed { context, code })
    }

    /// Becomes readable when the provider has work, once `may_sleep` has said yes.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.descriptor
    }

    /// Asks the provider to signal the descriptor. False if there is work already.
    pub fn may_sleep(&self) -> bool {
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
