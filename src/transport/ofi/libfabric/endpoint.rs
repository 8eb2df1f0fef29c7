//! A reliable endpoint with its address table and completion queue.

use std::ffi::c_int;
use std::sync::Arc;
use std::{mem, ptr};

use super::completion_queue::CompletionQueue;
use super::domain::{Domain, Registration};
use super::handle::Handle;
use super::sys::*;
use crate::Result;
use crate::error::ensure;
use crate::sync::lock;

/// Room for the longest endpoint name.
const NAME_MAX: usize = 256;

/// Why the provider did not take an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostError {
    /// It is busy, or still connecting.
    Again,
    Failed(c_int),
}

/// The local side of an operation. It needs a registration where the provider demands one.
#[derive(Clone, Copy)]
pub struct LocalBytes<'a> {
    pub start: *mut u8,
    pub size: usize,
    pub registration: Option<&'a Registration>,
}

impl LocalBytes<'_> {
    fn descriptor(&self) -> Any {
        self.registration.map_or(ptr::null_mut(), |registration| registration.descriptor)
    }

    fn vector(&self) -> libc::iovec {
        libc::iovec { iov_base: self.start.cast(), iov_len: self.size }
    }
}

/// The remote side of a read or write.
#[derive(Clone, Copy)]
pub struct RemoteBytes {
    /// What [`Endpoint::insert`] gave.
    pub peer: u64,
    pub address: u64,
    pub key: u64,
}

/// What a write's completion means.
#[derive(Clone, Copy)]
pub enum WriteMode {
    /// The data is in the target's memory.
    Delivered,
    /// The source may be reused. The target gets this completion data once it has the bytes.
    WithData(u32),
}

/// What a send's completion means, and what the send waits for.
#[derive(Clone, Copy)]
pub struct SendMode {
    /// It completes once the target has the message in a receive buffer, not just in its card.
    pub delivered: bool,
    /// The provider holds it until the earlier operations to that peer are complete.
    pub fenced: bool,
}

#[inline(always)]
fn accepted(status: isize) -> Result<(), PostError> {
    match -status as c_int {
        0 => Ok(()),
        FI_EAGAIN => Err(PostError::Again),
        code => Err(PostError::Failed(code)),
    }
}

/// The fields are in the order in which they must be closed.
///
/// Each unsafe method that starts an operation has the same contract. The local bytes must lie in
/// their registration, if they need one. `context` must point to a [`fi_context2`]. All three
/// belong to the provider until the completion has been read or the endpoint is closed.
pub struct Endpoint {
    handle: Handle<fid_ep>,
    pub queue: CompletionQueue,
    table: Handle<fid_av>,
    pub domain: Arc<Domain>,
}

impl Endpoint {
    pub fn open(domain: &Arc<Domain>, peers: usize) -> Result<Self> {
        let (library, raw, info) = (domain.library, domain.domain.0, lock(&domain.info));
        let _setup = library.setup_guard();
        let queue = CompletionQueue::open(domain)?;
        // SAFETY: the domain is open, zeros are default attributes, and both calls store an object.
        let (table, handle) = unsafe {
            let r#type = info.domain_attr().av_type;
            let mut attributes = fi_av_attr { r#type, count: peers, ..mem::zeroed() };
            let table = Handle::open(library, "fi_av_open", |out| {
                ((*(*raw).ops).av_open)(raw, &mut attributes, out, ptr::null_mut())
            })?;
            let handle = Handle::open(library, "fi_endpoint", |out| {
                ((*(*raw).ops).endpoint)(raw, info.raw(), out, ptr::null_mut())
            })?;
            (table, handle)
        };
        let endpoint = Self { handle, queue, table, domain: domain.clone() };
        let Self { handle, queue, table, .. } = &endpoint;
        library.check("fi_ep_bind", handle.bind(table, 0))?;
        library.check("fi_ep_bind", handle.bind(&queue.handle, FI_SEND | FI_RECV))?;
        library.check("fi_enable", handle.enable())?;
        Ok(endpoint)
    }

    /// What peers pass to `insert`.
    pub fn name(&self) -> Result<Vec<u8>> {
        let (mut name, mut length) = (vec![0; NAME_MAX], NAME_MAX);
        // SAFETY: the endpoint is open, and `name` has `length` bytes.
        let status = unsafe {
            ((*(*self.handle.0).cm).getname)(self.handle.fid(), name.as_mut_ptr(), &mut length)
        };
        self.domain.library.check("fi_getname", status)?;
        name.truncate(length);
        Ok(name)
    }

    /// Gives the address by which operations name a peer.
    pub fn insert(&self, name: &[u8]) -> Result<u64> {
        // The provider reads as many bytes as its own format has, whatever the peer sent.
        let mut padded = name.to_vec();
        padded.resize(NAME_MAX + 1, 0);
        let (table, mut address) = (self.table.0, FI_ADDR_UNSPEC);
        // SAFETY: the table is open, and there is room for one name and one address.
        let count = unsafe {
            ((*(*table).ops).insert)(table, padded.as_ptr(), 1, &mut address, 0, ptr::null_mut())
        };
        self.domain.library.check("fi_av_insert", count)?;
        ensure!(count == 1, Device, "fi_av_insert refused its address");
        Ok(address)
    }

    /// Registers memory for both sides of reads and writes.
    ///
    /// # Safety
    /// The memory must stay mapped for as long as a transfer can use the registration.
    pub unsafe fn register(&self, memory: (*mut u8, usize), key: u64) -> Result<Registration> {
        let access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
        // SAFETY: the caller vouches for the memory.
        unsafe { self.domain.register(&self.handle, memory, access, key) }
    }

    /// Registers buffers for messages, if the provider demands that.
    ///
    /// # Safety
    /// As for `register`.
    pub unsafe fn register_buffers(
        &self,
        memory: (*mut u8, usize),
    ) -> Result<Option<Registration>> {
        let (domain, access) = (&self.domain, FI_SEND | FI_RECV);
        // SAFETY: the caller vouches for the memory.
        let register =
            || unsafe { domain.register(&self.handle, memory, access, domain.fresh_key()) };
        domain.caps.registers_local.then(register).transpose()
    }

    /// # Safety
    /// See [`Endpoint`].
    #[inline]
    pub unsafe fn receive(&self, local: LocalBytes<'_>, context: Any) -> Result<(), PostError> {
        let (raw, start, descriptor) = (self.handle.0, local.start.cast(), local.descriptor());
        // SAFETY: the endpoint is open, and the caller vouches for the rest.
        accepted(unsafe {
            ((*(*raw).msg).recv)(raw, start, local.size, descriptor, FI_ADDR_UNSPEC, context)
        })
    }

    /// A send whose completion only frees the buffer.
    ///
    /// # Safety
    /// See [`Endpoint`].
    #[inline]
    pub unsafe fn send(
        &self,
        local: LocalBytes<'_>,
        peer: u64,
        context: Any,
    ) -> Result<(), PostError> {
        let (raw, start, descriptor) = (self.handle.0, local.start.cast(), local.descriptor());
        // SAFETY: the endpoint is open, and the caller vouches for the rest.
        accepted(unsafe { ((*(*raw).msg).send)(raw, start, local.size, descriptor, peer, context) })
    }

    /// A send that completes no sooner than the target's card has it.
    ///
    /// # Safety
    /// See [`Endpoint`].
    #[inline]
    pub unsafe fn send_with(
        &self,
        local: LocalBytes<'_>,
        peer: u64,
        mode: SendMode,
        context: Any,
    ) -> Result<(), PostError> {
        let level = if mode.delivered { FI_DELIVERY_COMPLETE } else { FI_TRANSMIT_COMPLETE };
        let flags = FI_COMPLETION | level | if mode.fenced { FI_FENCE } else { 0 };
        let (raw, msg_iov, desc) = (self.handle.0, &local.vector(), &mut local.descriptor());
        let message = fi_msg { msg_iov, desc, iov_count: 1, addr: peer, context, data: 0 };
        // SAFETY: the provider copies the description, and the caller vouches for the rest.
        accepted(unsafe { ((*(*raw).msg).sendmsg)(raw, &message, flags) })
    }

    /// Sends no more than the provider's inject size, with no completion.
    #[inline]
    pub fn inject(&self, bytes: &[u8], peer: u64) -> Result<(), PostError> {
        assert!(bytes.len() <= self.domain.caps.inject_size);
        let raw = self.handle.0;
        // SAFETY: the provider copies the bytes before it returns.
        accepted(unsafe { ((*(*raw).msg).inject)(raw, bytes.as_ptr(), bytes.len(), peer) })
    }

    /// Writes in the given mode, or with none reads.
    ///
    /// # Safety
    /// See [`Endpoint`].
    #[inline]
    pub unsafe fn transfer(
        &self,
        write: Option<WriteMode>,
        local: LocalBytes<'_>,
        remote: RemoteBytes,
        context: Any,
    ) -> Result<(), PostError> {
        let raw = self.handle.0;
        // SAFETY: the endpoint is open, and was asked for RMA.
        let calls = unsafe { &*(*raw).rma };
        let (function, flags, data) = match write {
            None => (calls.readmsg, 0, 0),
            Some(WriteMode::Delivered) => (calls.writemsg, FI_DELIVERY_COMPLETE, 0),
            Some(WriteMode::WithData(data)) => (calls.writemsg, FI_REMOTE_CQ_DATA, data.into()),
        };
        let (msg_iov, desc) = (&local.vector(), &mut local.descriptor());
        let rma_iov = &fi_rma_iov { addr: remote.address, len: local.size, key: remote.key };
        let (addr, iov_count, rma_iov_count) = (remote.peer, 1, 1);
        let message =
            fi_msg_rma { msg_iov, desc, iov_count, addr, rma_iov, rma_iov_count, context, data };
        // SAFETY: the provider copies the description, and the caller vouches for the rest.
        accepted(unsafe { function(raw, &message, flags | FI_COMPLETION) })
    }
}
