//! Packet buffers, registered where the provider demands it.

use std::ptr::{self, NonNull};
use std::rc::Rc;

use super::domain::Registration;
use super::endpoint::Endpoint;
use super::sys::{Any, FI_RECV, FI_SEND};
use crate::os::mapping::Mapping;
use crate::{Error, ErrorKind, Result};

const BUFFERS_PER_SLAB: usize = 16;

/// One mapping, which costs memory only where it has been used.
struct Slab {
    registration: Option<Registration>,
    _mapping: Mapping,
}

/// A piece of a slab that is filled from the front.
pub struct Buffer {
    pub(super) start: NonNull<u8>,
    pub(super) capacity: usize,
    pub(super) length: usize,
    slab: Rc<Slab>,
}

impl Buffer {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: this buffer alone owns the range, which began as zeros. While the provider uses
        // it, the endpoint owns the buffer.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.capacity - self.length
    }

    /// Adds `count` bytes, with stale content, and gives them.
    #[inline]
    pub fn extend(&mut self, count: usize) -> &mut [u8] {
        assert!(count <= self.room());
        let from = self.length;
        self.length += count;
        &mut self.bytes_mut()[from..]
    }

    pub fn shorten(&mut self, count: usize) {
        self.length = self.length.saturating_sub(count);
    }

    pub(super) fn descriptor(&self) -> Any {
        self.slab.registration.as_ref().map_or(ptr::null_mut(), |memory| memory.descriptor)
    }
}

/// The free buffers. It grows on demand, and reuses the warmest buffer first.
#[derive(Default)]
pub struct Pool(Vec<Buffer>);

impl Pool {
    #[inline]
    pub fn take<T>(&mut self, endpoint: &Endpoint<T>) -> Result<Buffer> {
        if self.0.is_empty() {
            self.grow(endpoint)?;
        }
        Ok(self.0.pop().expect("just grown"))
    }

    #[inline]
    pub fn give(&mut self, mut buffer: Buffer) {
        buffer.length = 0;
        self.0.push(buffer);
    }

    #[cold]
    fn grow<T>(&mut self, endpoint: &Endpoint<T>) -> Result<()> {
        let capacity = endpoint.traits.packet_size;
        let size = capacity * BUFFERS_PER_SLAB;
        let mapping = Mapping::anonymous(size)
            .map_err(|error| Error::os(ErrorKind::Memory, "mapping packet buffers", error))?;
        let start = NonNull::new(mapping.bytes(0, size)).expect("a mapping is not at 0");
        let mut slab = Slab { registration: None, _mapping: mapping };
        if endpoint.domain.needs_local_registration() {
            // SAFETY: the slab closes the registration before it unmaps the memory.
            slab.registration = Some(unsafe {
                endpoint.domain.register(&endpoint.handle, start.as_ptr(), size, FI_SEND | FI_RECV)
            }?);
        }
        let slab = Rc::new(slab);
        self.0.extend((0..BUFFERS_PER_SLAB).map(|index| Buffer {
            // SAFETY: the offset is within the mapping.
            start: unsafe { start.add(index * capacity) },
            capacity,
            length: 0,
            slab: slab.clone(),
        }));
        Ok(())
    }
}
