//! The endpoint for packets. It owns each buffer for as long as the provider does.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use super::buffers::{Buffer, Pool};
use crate::error::error;
use crate::transport::ofi::libfabric::{
    Endpoint, Event, PostError, ProviderCaps, RemoteBytes, Scratch, WriteMode,
};
use crate::transport::ofi::segments::RegisteredSegment;
use crate::{Rank, Result};

/// The receives that are kept posted. More would only spread small packets over more cache lines.
const RECEIVES: usize = 32;

/// One RMA operation under way.
pub struct Chunk {
    pub rank: Rank,
    pub queue: usize,
    /// Its place among the transfers of that queue to that rank.
    pub transfer: u64,
    pub is_read: bool,
    /// Stays registered and mapped while the provider may use it, even if the peer has gone.
    pub local: Arc<RegisteredSegment>,
}

/// What the endpoint reports.
pub enum Completion {
    /// After an error the buffer is empty.
    Received(Buffer),
    Transferred(Chunk),
    /// A send or an RMA operation to this rank has failed.
    Failed(Rank, c_int),
    /// A peer's RMA write with this completion data is in memory.
    RemoteData(u32),
}

enum Purpose {
    Receive(Buffer),
    Send(Buffer, Rank),
    Transfer(Chunk),
}

/// The context of one operation.
#[repr(C)]
struct Operation {
    scratch: MaybeUninit<Scratch>,
    purpose: Option<Purpose>,
}

/// Operations at fixed addresses, which the provider refers to until they complete.
#[derive(Default)]
struct Operations {
    all: Vec<NonNull<Operation>>,
    free: Vec<NonNull<Operation>>,
}

impl Operations {
    /// Makes a call with a new context, and gives `purpose` back if it is refused.
    #[inline(always)]
    fn start<T>(
        &mut self,
        (owned, purpose): (T, impl FnOnce(T) -> Purpose),
        call: impl FnOnce(&T, *mut c_void) -> Result<(), PostError>,
    ) -> Result<(), (PostError, T)> {
        let operation = self.free.pop().unwrap_or_else(|| {
            let new = Box::new(Operation { scratch: MaybeUninit::zeroed(), purpose: None });
            self.all.push(NonNull::from(Box::leak(new)));
            self.all[self.all.len() - 1]
        });
        if let Err(error) = call(&owned, operation.as_ptr().cast()) {
            self.free.push(operation);
            return Err((error, owned));
        }
        // SAFETY: the operation is allocated, and the provider touches only its scratch space.
        unsafe { (*operation.as_ptr()).purpose = Some(purpose(owned)) };
        Ok(())
    }

    /// # Safety
    /// `context` must be null or one that `start` gave out.
    #[inline(always)]
    unsafe fn finish(&mut self, context: *mut c_void) -> Option<Purpose> {
        let operation = NonNull::new(context.cast::<Operation>())?;
        // SAFETY: as in `start`.
        let purpose = unsafe { (*operation.as_ptr()).purpose.take() }?;
        self.free.push(operation);
        Some(purpose)
    }

    /// Errors of injected packets and of a provider's own messages carry no context of ours.
    #[cold]
    fn finish_failed(&mut self, context: *mut c_void) -> Option<Purpose> {
        self.all.iter().find(|operation| operation.as_ptr().cast() == context)?;
        // SAFETY: just checked.
        unsafe { self.finish(context) }
    }
}

impl Drop for Operations {
    fn drop(&mut self) {
        // SAFETY: each came from a box, and the endpoint that used them has been closed.
        self.all.drain(..).for_each(|leaked| drop(unsafe { Box::from_raw(leaked.as_ptr()) }));
    }
}

/// The endpoint comes first, so that it is closed before the memory that it uses.
pub struct PacketEndpoint {
    endpoint: Endpoint,
    operations: Operations,
    pool: Pool,
    /// Receive buffers that the provider has yet to take.
    unposted: Vec<Buffer>,
    sends_in_flight: usize,
    /// Packets up to this size are sent with no completion.
    inject_size: usize,
    pub caps: ProviderCaps,
}

impl PacketEndpoint {
    /// Posts the receives.
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        let (caps, mut pool) = (endpoint.domain.caps, Pool::default());
        let buffers = (0..RECEIVES.min(caps.receive_queue_size)).map(|_| pool.take(&endpoint));
        let (unposted, operations) = (buffers.collect::<Result<_>>()?, Operations::default());
        let inject_size = caps.inject_size;
        let mut new =
            Self { endpoint, operations, pool, unposted, sends_in_flight: 0, inject_size, caps };
        new.post_receives().map_err(|cause| error!(Device, "fi_recv: {cause:?}"))?;
        Ok(new)
    }

    pub fn raw(&self) -> &Endpoint {
        &self.endpoint
    }

    #[inline(always)]
    pub fn take_buffer(&mut self) -> Result<Buffer> {
        self.pool.take(&self.endpoint)
    }

    pub fn free_buffer(&mut self, buffer: Buffer) {
        self.pool.give(buffer);
    }

    pub fn shrink_pool(&mut self) {
        self.pool.shrink();
    }

    /// Takes a received buffer back. It is posted by the next poll, so that a reply can leave first.
    #[inline(always)]
    pub fn recycle(&mut self, buffer: Buffer) {
        self.unposted.push(buffer);
    }

    pub fn has_unposted(&self) -> bool {
        !self.unposted.is_empty()
    }

    #[inline(always)]
    fn post_receives(&mut self) -> Result<(), PostError> {
        while let Some(mut buffer) = self.unposted.pop() {
            buffer.set_length(usize::MAX);
            // SAFETY: the operation owns the buffer until it completes or the endpoint is closed.
            let call = |buffer: &Buffer, context| unsafe {
                self.endpoint.receive(buffer.for_provider(), context)
            };
            if let Err((error, buffer)) = self.operations.start((buffer, Purpose::Receive), call) {
                self.unposted.push(buffer);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Gives the packet back if the provider does not take it. A small one is injected, so its
    /// failure goes unreported, unless it `needs_completion`.
    #[inline(always)]
    pub fn send(
        &mut self,
        (rank, peer): (Rank, u64),
        packet: Buffer,
        needs_completion: bool,
    ) -> Result<(), (PostError, Buffer)> {
        if packet.bytes().len() <= self.inject_size && !needs_completion {
            if let Err(error) = self.endpoint.inject(packet.bytes(), peer) {
                return Err((error, packet));
            }
            self.pool.give(packet);
            return Ok(());
        }
        // SAFETY: as in `post_receives`.
        let call = |packet: &Buffer, context| unsafe {
            self.endpoint.send(packet.for_provider(), peer, context)
        };
        self.operations.start((packet, |packet| Purpose::Send(packet, rank)), call)?;
        self.sends_in_flight += 1;
        Ok(())
    }

    /// From now on every packet gets a completion, since the process may be about to end.
    pub fn stop_injecting(&mut self) {
        self.inject_size = 0;
    }

    pub fn has_sends_in_flight(&self) -> bool {
        self.sends_in_flight > 0
    }

    /// Starts a write, or with no mode a read, on `size` bytes at `offset` of the chunk's segment.
    pub fn transfer(
        &mut self,
        write: Option<WriteMode>,
        (chunk, offset, size): (Chunk, u64, u64),
        remote: RemoteBytes,
    ) -> Result<(), PostError> {
        // SAFETY: the operation keeps the segment and its registration.
        let call = |chunk: &Chunk, context| unsafe {
            self.endpoint.transfer(write, chunk.local.bytes(0, offset, size), remote, context)
        };
        self.operations.start((chunk, Purpose::Transfer), call).map_err(|(error, _)| error)
    }

    /// Whether a read, even from a peer that has gone, may still change this bound segment.
    pub fn reads_into_bound(&self, generation: u64) -> bool {
        // SAFETY: each operation is allocated, and the provider touches only its scratch space.
        let mut purposes = self.operations.all.iter().map(|it| unsafe { &(*it.as_ptr()).purpose });
        purposes.any(|purpose| {
            matches!(purpose, Some(Purpose::Transfer(chunk))
                if chunk.is_read && chunk.local.is_bound_as(generation))
        })
    }

    /// Lets the provider make progress, and appends what has completed. False if nothing has.
    #[inline(always)]
    pub fn poll(&mut self, out: &mut Vec<Completion>) -> bool {
        // A refused receive is tried again by the next poll.
        let _ = self.post_receives();
        self.endpoint.queue.poll(|event| {
            let (purpose, outcome) = match event {
                Event::RemoteData(data) => return out.push(Completion::RemoteData(data)),
                Event::Done { context, length } => {
                    // SAFETY: the completion of a local operation carries its context.
                    (unsafe { self.operations.finish(context) }, Ok(length))
                }
                Event::Failed { context, code } => {
                    (self.operations.finish_failed(context), Err(code))
                }
            };
            match (purpose, outcome) {
                (None, _) => {}
                (Some(Purpose::Receive(mut buffer)), length) => {
                    buffer.set_length(length.unwrap_or(0));
                    out.push(Completion::Received(buffer));
                }
                (Some(Purpose::Send(buffer, rank)), outcome) => {
                    self.sends_in_flight -= 1;
                    self.pool.give(buffer);
                    out.extend(outcome.err().map(|code| Completion::Failed(rank, code)));
                }
                (Some(Purpose::Transfer(chunk)), Ok(_)) => out.push(Completion::Transferred(chunk)),
                (Some(Purpose::Transfer(chunk)), Err(code)) => {
                    out.push(Completion::Failed(chunk.rank, code));
                }
            }
        })
    }
}
