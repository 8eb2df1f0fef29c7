//! The contexts of operations. Whichever thread reads a completion stores the outcome in the
//! operation's slot, so queues that share an endpoint need no common lock.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::sync::{Arc, Mutex};

use super::notification::MESSAGE_SIZE;
use crate::os::mapping::Mapping;
use crate::sync::lock;
use crate::transport::ofi::libfabric::{Endpoint, LocalBytes, Registration, Scratch};
use crate::{Error, ErrorKind, Result};

const SLOTS_PER_BLOCK: usize = 256;
const BLOCK_SIZE: usize = SLOTS_PER_BLOCK * size_of::<SlotMemory>();
const PENDING: i32 = -1;

/// All zeros is a valid value.
#[repr(C, align(64))]
pub struct SlotMemory {
    scratch: UnsafeCell<Scratch>,
    message: UnsafeCell<[u8; MESSAGE_SIZE]>,
    /// [`PENDING`], 0 or an error code. The Release store of the outcome pairs with the owner's
    /// Acquire load, and shows it the data of a read.
    status: AtomicI32,
    /// For a receive, its index plus 1. It is set before the slot is first used.
    receive: AtomicU32,
}

impl SlotMemory {
    /// # Safety
    /// `context` must be that of a [`Slot`] whose arena still exists.
    #[inline(always)]
    pub unsafe fn from_context<'a>(context: *mut c_void) -> &'a Self {
        // SAFETY: the caller vouches for it.
        unsafe { &*context.cast() }
    }

    #[inline(always)]
    pub fn receive_index(&self) -> Option<usize> {
        (self.receive.load(Relaxed) as usize).checked_sub(1)
    }

    /// `code` is 0 on success.
    #[inline(always)]
    pub fn complete(&self, code: c_int) {
        self.status.store(code, Release);
    }
}

/// The registrations, one for each rail, are closed before the memory is unmapped.
struct Block {
    registrations: Vec<Option<Registration>>,
    mapping: Mapping,
}

/// Keeps every slot's memory. Endpoints hold on to it, since the provider may use a slot until
/// its endpoint is closed.
#[derive(Default)]
pub struct SlotArena(Mutex<Vec<Arc<Block>>>);

impl SlotArena {
    /// New slots, for operations on any of `rails`.
    #[cold]
    pub fn allocate<'a>(&self, rails: impl Iterator<Item = &'a Endpoint>) -> Result<Vec<Slot>> {
        let mapping = Mapping::anonymous(BLOCK_SIZE)
            .map_err(|error| Error::os(ErrorKind::Memory, "mapping request slots", error))?;
        let memory = (mapping.bytes(0, BLOCK_SIZE), BLOCK_SIZE);
        // SAFETY: the block closes the registrations before it unmaps the memory.
        let registrations = rails.map(|rail| unsafe { rail.register_buffers(memory) });
        let block =
            Arc::new(Block { registrations: registrations.collect::<Result<_>>()?, mapping });
        lock(&self.0).push(block.clone());
        let first = memory.0.cast::<SlotMemory>();
        let slot = |index| Slot { memory: first.wrapping_add(index), block: block.clone() };
        Ok((0..SLOTS_PER_BLOCK).map(slot).collect())
    }

    /// Whether this is a slot's context. The provider's own operations can fail too.
    #[cold]
    pub fn contains(&self, context: *mut c_void) -> bool {
        let offset =
            |block: &Arc<Block>| context.addr().wrapping_sub(block.mapping.bytes(0, 0).addr());
        lock(&self.0).iter().any(|block| offset(block) < BLOCK_SIZE)
    }
}

/// The context and the message buffer of one operation at a time.
pub struct Slot {
    memory: *const SlotMemory,
    block: Arc<Block>,
}

// SAFETY: the block keeps the memory, and other threads touch only its atomics.
unsafe impl Send for Slot {}

impl Slot {
    #[inline(always)]
    fn memory(&self) -> &SlotMemory {
        // SAFETY: it lies in the block's mapping, which is page-aligned and began as zeros.
        unsafe { &*self.memory }
    }

    pub fn make_receive(&self, index: usize) {
        self.memory().receive.store(index as u32 + 1, Relaxed);
    }

    /// Marks the slot as pending, and gives the context for the provider.
    #[inline(always)]
    pub fn begin(&self) -> *mut c_void {
        // The provider's own locks order it before the completion.
        self.memory().status.store(PENDING, Relaxed);
        self.memory.cast_mut().cast()
    }

    /// `None` while the operation is pending.
    #[inline(always)]
    pub fn outcome(&self) -> Option<Result<(), c_int>> {
        match self.memory().status.load(Acquire) {
            PENDING => None,
            0 => Some(Ok(())),
            code => Some(Err(code)),
        }
    }

    /// The message buffer, as the local side of an operation on the rail with this index among
    /// those that the slot was allocated for.
    #[inline(always)]
    pub fn buffer(&self, rail: u8) -> LocalBytes<'_> {
        let registration = self.block.registrations[usize::from(rail)].as_ref();
        LocalBytes { start: self.memory().message.get().cast(), size: MESSAGE_SIZE, registration }
    }

    /// # Safety
    /// No operation on the slot may be pending.
    #[inline(always)]
    pub unsafe fn message(&mut self) -> &mut [u8; MESSAGE_SIZE] {
        // SAFETY: the provider has no claim on it, and this is the slot's only owner.
        unsafe { &mut *self.memory().message.get() }
    }
}
