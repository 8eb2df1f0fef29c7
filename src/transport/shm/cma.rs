//! Copying to and from a peer's private memory through the kernel.
//!
//! After a delete the program may free that memory, so no copy may start later, and a peer that is
//! stopped just before its system call must not hold the delete up. The kernel therefore reads the
//! range from shared memory, where the owner can set its length to zero.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use super::node::Node;
use crate::memory::shared_segment::SharedSegment;
use crate::os::thread::is_stopped;
use crate::peer_state::PeerState;
use crate::transport::request::Direction;

/// One copy under way.
#[repr(C)]
pub struct CmaSlot {
    /// The copying thread, or 0.
    thread: AtomicU64,
    /// The address of the segment's home.
    segment: AtomicU64,
    /// These two are a `struct iovec`.
    start: AtomicU64,
    length: AtomicU64,
}

const _: () = assert!(size_of::<libc::iovec>() == 16);

/// How a copy ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copied {
    All,
    /// The segment has been deleted.
    TooLate,
    /// The system does not allow such copies.
    Forbidden,
    /// It did not work this time, and the owner has to do it.
    Failed,
}

/// Copies between `local` and the address `remote` in the segment of `owner` that has `home`.
///
/// # Safety
/// `local` must be mapped for `length` bytes, writably for a read, and the remote range must lie in
/// the segment.
pub unsafe fn copy(
    node: &Node,
    (owner, home): (usize, &SharedSegment),
    direction: Direction,
    (local, remote): (*mut u8, u64),
    length: u64,
) -> Copied {
    let Some(process) = node.thread_of(owner) else { return Copied::Failed };
    let process = process.as_raw_nonzero().get();
    let thread = rustix::thread::gettid().as_raw_nonzero().get() as u64;
    let lane = loop {
        // Acquire pairs with the Release store that gives a lane back.
        let claim = |lane: &&_| CmaSlot::claim(lane, thread);
        match node.own().cma_slots.iter().map(|lane| &lane.0).find(claim) {
            Some(lane) => break lane,
            None => std::thread::yield_now(),
        }
    };
    lane.segment.store(home.range().address, Relaxed);
    let mut done = 0;
    let outcome = loop {
        lane.start.store(remote + done, Relaxed);
        lane.length.store(length - done, Relaxed);
        // Pairs with the fence in `revoke`: it sees this lane, or this sees the deletion.
        fence(SeqCst);
        if !home.state().is_live() {
            break Copied::TooLate;
        }
        let here = libc::iovec {
            iov_base: local.wrapping_add(done as usize).cast(),
            iov_len: (length - done) as usize,
        };
        let there = (&raw const lane.start).cast::<libc::iovec>();
        // SAFETY: the caller vouches for both ranges, and the owner can only shorten `there`.
        let copied = unsafe {
            match direction {
                Direction::Write => libc::process_vm_writev(process, &here, 1, there, 1, 0),
                Direction::Read => libc::process_vm_readv(process, &here, 1, there, 1, 0),
            }
        };
        if copied < 0 {
            break match std::io::Error::last_os_error().raw_os_error() {
                Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => Copied::Forbidden,
                _ => Copied::Failed,
            };
        }
        done += copied as u64;
        if done == length {
            break Copied::All;
        }
    };
    lane.segment.store(0, Release);
    lane.thread.store(0, Release);
    outcome
}

impl CmaSlot {
    fn claim(&self, thread: u64) -> bool {
        self.thread.compare_exchange(0, thread, Acquire, Relaxed).is_ok()
    }
}

/// Returns once no peer can copy to or from the segment, which has been marked deleted.
pub fn revoke(node: &Node, home: &SharedSegment) {
    // Pairs with the fence in `copy`.
    fence(SeqCst);
    for member in node.ranks() {
        for lane in &member.cma_slots {
            // Acquire pairs with the Release store at the end of `copy`.
            while lane.segment.load(Acquire) == home.range().address {
                lane.length.store(0, SeqCst);
                // A stopped thread is outside the system call, and will read the new length.
                if member.liveness.peer_state() == PeerState::Dead
                    || is_stopped(lane.thread.load(Relaxed) as i32)
                {
                    break;
                }
                std::thread::yield_now();
            }
        }
    }
}
