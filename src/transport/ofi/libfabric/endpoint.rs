//! A reliable endpoint with its address table and completion queue.

use std::ffi::c_int;
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use super::buffers::Buffer;
use super::domain::{Domain, Handle, Registration};
use super::library::SignalGuard;
use super::provider::{Ordering, Provider, Traits};
use super::queue::Queue;
use super::sys::*;
use crate::Result;
use crate::error::ensure;

/// Completions read at a time.
const BATCH: usize = 32;
/// Room for the longest endpoint name.
const NAME_MAX: usize = 256;

/// Why the provider did not take an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is busy, or still connecting.
    Again,
    Failed(c_int),
}

/// What the endpoint reports. `error` is 0 on success.
pub enum Completion<T> {
    /// After an error the buffer is empty.
    Received(Buffer),
    Sent {
        buffer: Buffer,
        tag: T,
        error: c_int,
    },
    Transferred {
        tag: T,
        error: c_int,
    },
    /// A peer's RMA write with this completion data is in memory.
    Landed(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    /// With the completion data that [`Ordering::Data`] sends.
    Write(u32),
}

/// One RMA operation.
pub struct Rma<'a> {
    pub direction: Direction,
    pub local: *mut u8,
    pub registration: &'a Registration,
    pub size: usize,
    pub peer: u64,
    pub address: u64,
    pub key: u64,
}

/// The context of one operation. Every provider gets the scratch space of `FI_CONTEXT2`.
#[repr(C)]
struct Operation<T> {
    scratch: MaybeUninit<fi_context2>,
    completion: Option<Completion<T>>,
}

/// Operations at fixed addresses, which the provider refers to until they complete.
struct Operations<T> {
    all: Vec<NonNull<Operation<T>>>,
    free: Vec<NonNull<Operation<T>>>,
}

impl<T> Operations<T> {
    /// Makes a call with a new context, and gives `completion` back if it is refused.
    fn start(
        &mut self,
        completion: Completion<T>,
        call: impl FnOnce(Any) -> isize,
    ) -> Result<(), (Refusal, Completion<T>)> {
        let operation = self.free.pop().unwrap_or_else(|| {
            let new = Box::new(Operation { scratch: MaybeUninit::zeroed(), completion: None });
            self.all.push(NonNull::from(Box::leak(new)));
            self.all[self.all.len() - 1]
        });
        if let Err(refusal) = accepted(call(operation.as_ptr().cast())) {
            self.free.push(operation);
            return Err((refusal, completion));
        }
        // SAFETY: the operation is allocated, and the provider touches only its scratch space.
        unsafe { (*operation.as_ptr()).completion = Some(completion) };
        Ok(())
    }

    /// # Safety
    /// `context` must be null or one that `start` gave out.
    unsafe fn finish(&mut self, context: Any) -> Option<Completion<T>> {
        let operation = NonNull::new(context.cast::<Operation<T>>())?;
        // SAFETY: as in `start`.
        let completion = unsafe { (*operation.as_ptr()).completion.take() }?;
        self.free.push(operation);
        Some(completion)
    }
}

impl<T> Drop for Operations<T> {
    fn drop(&mut self) {
        // SAFETY: each came from a box, and the endpoint that used them has been closed.
        self.all.drain(..).for_each(|leaked| drop(unsafe { Box::from_raw(leaked.as_ptr()) }));
    }
}

fn accepted(status: isize) -> Result<(), Refusal> {
    match -status as c_int {
        0 => Ok(()),
        FI_EAGAIN => Err(Refusal::Again),
        code => Err(Refusal::Failed(code)),
    }
}

/// Each send and RMA carries a `T`, which comes back with its completion. The fields are in the
/// order in which they must be closed.
pub struct Endpoint<T> {
    pub(super) handle: Handle<fid_ep>,
    operations: Operations<T>,
    pub queue: Queue,
    table: Handle<fid_av>,
    pub(super) domain: Rc<Domain>,
    pub traits: Traits,
}

impl<T> Endpoint<T> {
    pub fn open(domain: Rc<Domain>, provider: &mut Provider, peers: usize) -> Result<Self> {
        let (library, raw) = (domain.library, domain.domain.0);
        let _signals = SignalGuard::new();
        let queue = Queue::open(&domain, provider)?;
        // SAFETY: the domain is open, zeros are default attributes, and both calls store an object.
        let (table, handle) = unsafe {
            let mut attributes = fi_av_attr { count: peers, ..mem::zeroed() };
            attributes.r#type = provider.info.domain_attr().av_type;
            let table = Handle::open(library, "fi_av_open", |out| {
                ((*(*raw).ops).av_open)(raw, &mut attributes, out, ptr::null_mut())
            })?;
            let handle = Handle::open(library, "fi_endpoint", |out| {
                ((*(*raw).ops).endpoint)(raw, provider.info.raw(), out, ptr::null_mut())
            })?;
            (table, handle)
        };
        library.check("fi_ep_bind", handle.bind(&table, 0))?;
        library.check("fi_ep_bind", handle.bind(&queue.handle, FI_SEND | FI_RECV))?;
        library.check("fi_enable", handle.enable())?;
        let operations = Operations { all: Vec::new(), free: Vec::new() };
        let traits = provider.traits;
        Ok(Self { handle, operations, queue, table, domain, traits })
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
    pub fn insert(&mut self, name: &[u8]) -> Result<u64> {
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

    /// Registers memory for both sides of RMA.
    ///
    /// # Safety
    /// The memory must stay mapped for as long as a transfer can use the registration.
    pub unsafe fn register(&self, start: *mut u8, size: usize) -> Result<Registration> {
        let access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
        // SAFETY: the caller vouches for the memory.
        unsafe { self.domain.register(&self.handle, start, size, access) }
    }

    pub fn receive(&mut self, buffer: Buffer) -> Result<(), (Refusal, Buffer)> {
        let (raw, start) = (self.handle.0, buffer.start.as_ptr().cast());
        let (size, descriptor) = (buffer.capacity, buffer.descriptor());
        // SAFETY: the operation owns the buffer until it completes or the endpoint is closed.
        let call = |context| unsafe {
            ((*(*raw).msg).recv)(raw, start, size, descriptor, FI_ADDR_UNSPEC, context)
        };
        self.operations.start(Completion::Received(buffer), call).map_err(with_buffer)
    }

    pub fn send(&mut self, peer: u64, buffer: Buffer, tag: T) -> Result<(), (Refusal, Buffer)> {
        let (raw, start) = (self.handle.0, buffer.start.as_ptr().cast());
        let (size, descriptor) = (buffer.length, buffer.descriptor());
        // SAFETY: as in `receive`.
        let call =
            |context| unsafe { ((*(*raw).msg).send)(raw, start, size, descriptor, peer, context) };
        self.operations.start(Completion::Sent { buffer, tag, error: 0 }, call).map_err(with_buffer)
    }

    /// Sends up to [`Traits::inject_size`] bytes, with no completion.
    pub fn inject(&mut self, peer: u64, bytes: &[u8]) -> Result<(), Refusal> {
        assert!(bytes.len() <= self.traits.inject_size);
        let raw = self.handle.0;
        // SAFETY: the provider copies the bytes before it returns.
        accepted(unsafe { ((*(*raw).msg).inject)(raw, bytes.as_ptr(), bytes.len(), peer) })
    }

    /// # Safety
    /// The local range must lie within the registration, and both must last until the completion.
    pub unsafe fn transfer(&mut self, rma: &Rma<'_>, tag: T) -> Result<(), Refusal> {
        let raw = self.handle.0;
        // SAFETY: the endpoint is open, and was asked for RMA.
        let calls = unsafe { &*(*raw).rma };
        let (function, flags, data) = match (rma.direction, self.traits.ordering) {
            (Direction::Read, _) => (calls.readmsg, 0, 0),
            (Direction::Write(_), Ordering::Send) => (calls.writemsg, 0, 0),
            (Direction::Write(data), Ordering::Data) => (calls.writemsg, FI_REMOTE_CQ_DATA, data),
            (Direction::Write(_), Ordering::Complete) => (calls.writemsg, FI_DELIVERY_COMPLETE, 0),
        };
        let call = |context| {
            let message = fi_msg_rma {
                msg_iov: &libc::iovec { iov_base: rma.local.cast(), iov_len: rma.size },
                desc: &mut { rma.registration.descriptor },
                iov_count: 1,
                addr: rma.peer,
                rma_iov: &fi_rma_iov { addr: rma.address, len: rma.size, key: rma.key },
                rma_iov_count: 1,
                context,
                data: data.into(),
            };
            // SAFETY: the provider copies the message, and the caller vouches for the memory.
            unsafe { function(raw, &message, flags | FI_COMPLETION) }
        };
        let completion = Completion::Transferred { tag, error: 0 };
        self.operations.start(completion, call).map_err(|(refusal, _)| refusal)
    }

    /// Lets the provider make progress, and appends what has completed.
    pub fn poll(&mut self, out: &mut Vec<Completion<T>>) {
        let mut entries = [const { MaybeUninit::<fi_cq_data_entry>::uninit() }; BATCH];
        let queue = self.queue.handle.0;
        // SAFETY: the queue is open, has this format, and `entries` has room for the batch.
        let count = unsafe { ((*(*queue).ops).read)(queue, entries.as_mut_ptr().cast(), BATCH) };
        if count == -FI_EAVAIL as isize {
            return out.extend(self.take_error());
        }
        for entry in &entries[..count.max(0) as usize] {
            // SAFETY: the provider filled the first `count` entries.
            let entry = unsafe { entry.assume_init_ref() };
            if entry.flags & FI_REMOTE_WRITE != 0 {
                if entry.flags & FI_REMOTE_CQ_DATA != 0 {
                    out.push(Completion::Landed(entry.data as u32));
                }
                continue;
            }
            // SAFETY: the completion of a local operation carries its context.
            let mut completion = unsafe { self.operations.finish(entry.op_context) };
            if let Some(Completion::Received(buffer)) = &mut completion {
                buffer.length = entry.len.min(buffer.capacity);
            }
            out.extend(completion);
        }
    }

    #[cold]
    fn take_error(&mut self) -> Option<Completion<T>> {
        // The entry has grown since 1.17, so there is room for a second behind it.
        // SAFETY: all zeros is an entry that asks for no provider data.
        let mut entries: [fi_cq_err_entry; 2] = unsafe { mem::zeroed() };
        let queue = self.queue.handle.0;
        // SAFETY: the queue is open.
        if unsafe { ((*(*queue).ops).readerr)(queue, entries.as_mut_ptr(), 0) } != 1 {
            return None;
        }
        // Errors of injected packets and of a provider's own messages carry no context of ours.
        let context = entries[0].op_context;
        self.operations.all.iter().find(|operation| operation.as_ptr().cast() == context)?;
        // SAFETY: just checked.
        let mut completion = unsafe { self.operations.finish(context) }?;
        match &mut completion {
            Completion::Received(buffer) => buffer.length = 0,
            Completion::Sent { error, .. } | Completion::Transferred { error, .. } => {
                *error = entries[0].err.saturating_abs().max(1);
            }
            Completion::Landed(_) => {}
        }
        Some(completion)
    }

    pub fn explain(&self, code: c_int) -> String {
        self.domain.library.explain(code)
    }
}

fn with_buffer<T>((refusal, completion): (Refusal, Completion<T>)) -> (Refusal, Buffer) {
    match completion {
        Completion::Received(buffer) | Completion::Sent { buffer, .. } => (refusal, buffer),
        _ => unreachable!("messages have buffers"),
    }
}
