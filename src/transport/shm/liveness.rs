//! The word through which the ranks of a node see a rank's death with no system call.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::process::Pid;

use crate::os::robust::{self, OWNER_DIED};
use crate::peer_state::PeerState;

/// No thread has this id, so the kernel leaves it alone.
const LEFT: u32 = OWNER_DIED - 1;

/// The id of a rank's service thread, until the rank leaves or dies.
#[derive(Default)]
#[repr(transparent)]
pub struct LivenessWord(AtomicU32);

impl LivenessWord {
    #[inline(always)]
    pub fn is_dead(&self) -> bool {
        // Only decides the fate of a request, so it orders nothing.
        self.0.load(Relaxed) & OWNER_DIED != 0
    }

    #[inline]
    pub fn peer_state(&self) -> PeerState {
        // Pairs with `end` and the kernel's update: what the rank did before is visible.
        match self.0.load(Acquire) {
            LEFT => PeerState::Left,
            word if word & OWNER_DIED != 0 => PeerState::Dead,
            _ => PeerState::Present,
        }
    }

    /// The rank's service thread, while the rank is present.
    pub fn thread(&self) -> Option<Pid> {
        // Pairs with the store in `hold`.
        let id = self.0.load(Acquire);
        if id < LEFT { Pid::from_raw(id as i32) } else { None }
    }

    /// Runs `body`, during which this thread's end is the rank's death.
    pub fn hold(&self, body: impl FnOnce(std::io::Result<()>)) {
        robust::watch(&self.0, body);
    }

    pub fn end(&self, peer_state: PeerState) {
        // Pairs with `peer_state`.
        self.0.store(if peer_state == PeerState::Left { LEFT } else { OWNER_DIED }, Release);
    }
}
