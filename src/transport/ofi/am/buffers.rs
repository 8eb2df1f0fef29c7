//! Packet buffers, registered where the provider demands it.

use std::rc::Rc;

use crate::os::mapping::Mapping;
use crate::transport::ofi::libfabric::{Endpoint, LocalBytes, Registration};
use crate::{Error, ErrorKind, Result};

const BUFFERS_PER_SLAB: usize = 8;

/// The registration is closed before the memory is unmapped.
struct Slab {
    registration: Option<Registration>,
    mapping: Mapping,
}

/// A piece of a slab that is filled from the front.
pub struct Buffer {
    start: *mut u8,
    capacity: usize,
    length: usize,
    slab: Rc<Slab>,
}

impl Buffer {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: this buffer alone owns the range, which began as zeros. While the provider uses
        // it, the endpoint owns the buffer.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }

    #[inline(always)]
    pub fn room(&self) -> usize {
        self.capacity - self.length
    }

    /// Adds `count` bytes, with stale content, and gives them.
    #[inline(always)]
    pub fn extend(&mut self, count: usize) -> &mut [u8] {
        assert!(count <= self.room());
        let from = self.length;
        self.length += count;
        &mut self.bytes_mut()[from..]
    }

    #[inline(always)]
    pub fn set_length(&mut self, length: usize) {
        self.length = length.min(self.capacity);
    }

    #[inline(always)]
    pub fn for_provider(&self) -> LocalBytes<'_> {
        let registration = self.slab.registration.as_ref();
        LocalBytes { start: self.start, size: self.length, registration }
    }
}

/// The free buffers. It grows on demand, and reuses the warmest buffer first.
#[derive(Default)]
pub struct Pool {
    free: Vec<Buffer>,
    /// The fewest that have been free since the last `shrink`.
    unused: usize,
}

impl Pool {
    #[inline(always)]
    pub fn take(&mut self, endpoint: &Endpoint) -> Result<Buffer> {
        if self.free.is_empty() {
            self.grow(endpoint)?;
        }
        self.unused = self.unused.min(self.free.len() - 1);
        Ok(self.free.pop().expect("just grown"))
    }

    #[inline(always)]
    pub fn give(&mut self, mut buffer: Buffer) {
        buffer.length = 0;
        self.free.push(buffer);
    }

    #[cold]
    fn grow(&mut self, endpoint: &Endpoint) -> Result<()> {
        let capacity = endpoint.domain.caps.packet_size;
        let size = capacity * BUFFERS_PER_SLAB;
        let mapping = Mapping::anonymous(size)
            .map_err(|error| Error::os(ErrorKind::Memory, "mapping packet buffers", error))?;
        // SAFETY: the slab closes the registration before it unmaps the memory.
        let registration = unsafe { endpoint.register_buffers((mapping.bytes(0, size), size)) }?;
        let slab = Rc::new(Slab { registration, mapping });
        self.free.extend((0..BUFFERS_PER_SLAB).map(|index| {
            let start = slab.mapping.bytes(index * capacity, capacity);
            Buffer { start, capacity, length: 0, slab: slab.clone() }
        }));
        Ok(())
    }

    /// Frees the slabs of which no buffer has been used since the last call.
    pub fn shrink(&mut self) {
        let mut unused: Vec<_> = self.free.drain(..self.unused).collect();
        unused.sort_by_key(|buffer| Rc::as_ptr(&buffer.slab));
        let slabs = unused.chunk_by(|one, other| Rc::ptr_eq(&one.slab, &other.slab));
        let whole = slabs.filter(|buffers| buffers.len() == BUFFERS_PER_SLAB);
        let idle: Vec<_> = whole.map(|buffers| Rc::as_ptr(&buffers[0].slab)).collect();
        unused.retain(|buffer| idle.binary_search(&Rc::as_ptr(&buffer.slab)).is_err());
        self.free.splice(..0, unused);
        self.unused = self.free.len();
    }
}
