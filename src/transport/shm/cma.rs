//! Cross-memory attach (CMA): copying to and from a peer's user memory with `process_vm_writev` and
//! `process_vm_readv`, while the peer takes no part.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayvec::ArrayVec;

pub use super::cma_slot::RANGES_MAX;
use super::node::Node;
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::Direction;

/// How a copy ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copied {
    All,
    /// The segment has been deleted.
    TooLate,
    /// The system did not do it, or not all of it, so the owner has to.
    NeedsOwner,
}

/// Bytes of this process, and their place in a peer's segment.
#[derive(Clone, Copy)]
pub struct Piece {
    pub local: *mut u8,
    pub offset: u64,
    pub length: u64,
}

/// Whether CMA may be used: until the system refuses it, unless a setting does. It orders nothing.
pub struct Cma(AtomicBool);

impl Cma {
    pub fn new(is_allowed: bool) -> Self {
        Self(AtomicBool::new(is_allowed))
    }

    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Copies up to [`RANGES_MAX`] pieces in their order, with one system call.
    ///
    /// # Safety
    /// Each piece must be mapped here, writably for a read, and must lie in `segment`, which the
    /// local rank `owner` has.
    pub unsafe fn copy(
        &self,
        node: &Node,
        (owner, segment): (usize, &RemoteSegment),
        direction: Direction,
        pieces: impl Iterator<Item = Piece>,
    ) -> Copied {
        let is_live = || segment.mapped_or_empty().state.is_live();
        let unfinished = || if is_live() { Copied::NeedsOwner } else { Copied::TooLate };
        let Some(process) = node.thread_of(owner).filter(|_| self.is_allowed()) else {
            return unfinished();
        };
        let mut local = ArrayVec::<libc::iovec, RANGES_MAX>::new();
        let mut remote = ArrayVec::<[u64; 2], RANGES_MAX>::new();
        let mut total = 0;
        for piece in pieces {
            local
                .push(libc::iovec { iov_base: piece.local.cast(), iov_len: piece.length as usize });
            let address = segment.descriptor.address + piece.offset;
            // The kernel looks up the pages of each remote range anew, so neighbours are joined.
            match remote.last_mut() {
                Some([start, length]) if *start + *length == address => *length += piece.length,
                _ => remote.push([address, piece.length]),
            }
            total += piece.length;
        }

        let thread = rustix::thread::gettid().as_raw_nonzero().get() as u64;
        let slot = loop {
            match node.own().cma_slots.iter().find(|slot| slot.claim(thread)) {
                Some(slot) => break slot,
                None => std::thread::yield_now(),
            }
        };
        let ranges = slot.publish(segment.descriptor.shared.address, &remote);
        let call = match direction {
            Direction::Write => libc::process_vm_writev,
            Direction::Read => libc::process_vm_readv,
        };
        let process = process.as_raw_nonzero().get();
        // SAFETY: the caller vouches for both sides, and the owner can only shorten the ranges.
        let copied = is_live().then(|| unsafe {
            call(process, local.as_ptr(), local.len() as _, ranges, remote.len() as _, 0)
        });
        slot.release();
        if copied == Some(-1) {
            self.note_failure();
        }
        if copied == Some(total as isize) { Copied::All } else { unfinished() }
    }

    /// Reads from any address in the process of the local rank `owner`. False unless all bytes came.
    ///
    /// # Safety
    /// `to` must be writable for `length` bytes.
    pub unsafe fn read(
        &self,
        node: &Node,
        owner: usize,
        from: usize,
        to: *mut u8,
        length: usize,
    ) -> bool {
        let Some(process) = node.thread_of(owner).filter(|_| self.is_allowed()) else {
            return false;
        };
        let mut done = 0;
        // One call moves at most 2 GiB.
        while done < length {
            let range = |start: usize| libc::iovec {
                iov_base: (start + done) as _,
                iov_len: length - done,
            };
            let (local, remote) = (range(to.expose_provenance()), range(from));
            // SAFETY: the caller vouches for the local range, and the kernel checks the remote one.
            match unsafe {
                libc::process_vm_readv(process.as_raw_nonzero().get(), &local, 1, &remote, 1, 0)
            } {
                copied @ 1.. => done += copied as usize,
                _ => {
                    self.note_failure();
                    return false;
                }
            }
        }
        true
    }

    fn note_failure(&self) {
        if let Some(libc::EPERM | libc::EACCES | libc::ENOSYS) =
            std::io::Error::last_os_error().raw_os_error()
        {
            self.0.store(false, Relaxed);
        }
    }
}
