//! Descriptors that a forked child does not keep.
//!
//! Close-on-exec is not enough for a socket whose closing tells peers that this process has ended:
//! a child that never calls `exec` would hold it open.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Once;

use spin::mutex::SpinMutex;
use spin::relax::Yield;

/// Locked across every `fork`, so the child sees exactly the descriptors that it inherited.
static OPEN: SpinMutex<Vec<RawFd>, Yield> = SpinMutex::new(Vec::new());

/// A descriptor that is closed in the child of a `fork`.
///
/// Only the library's own threads may own one. They do not exist in the child, which therefore
/// never uses the closed number, and they run no signal handler that could fork under the lock.
#[derive(Debug)]
pub struct Unshared(Option<OwnedFd>);

impl Unshared {
    /// Runs `open`, which must not block, while no thread can fork.
    pub fn new<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        static HOOKS: Once = Once::new();
        // SAFETY: the hooks are functions of this library, and the C library forgets them if the
        // library is unloaded.
        HOOKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        let mut all = OPEN.lock();
        let file = open()?;
        all.push(file.as_raw_fd());
        Ok(Self(Some(file)))
    }
}

impl AsFd for Unshared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("open until the drop").as_fd()
    }
}

impl Drop for Unshared {
    fn drop(&mut self) {
        let number = self.as_fd().as_raw_fd();
        let mut all = OPEN.lock();
        all.retain(|other| *other != number);
        self.0 = None;
    }
}

extern "C" fn before_fork() {
    std::mem::forget(OPEN.lock());
}

extern "C" fn in_parent() {
    // SAFETY: this thread took the lock in `before_fork` and kept no guard.
    unsafe { OPEN.force_unlock() };
}

extern "C" fn in_child() {
    in_parent();
    for number in OPEN.lock().drain(..) {
        // SAFETY: the descriptor's owner is a thread that was not copied into this process.
        unsafe { libc::close(number) };
    }
}
