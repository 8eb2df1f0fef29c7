//! The one runtime of the process, from init to term.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Mutex};

use super::context::Identity;
use super::parts::Runtime;
use super::wait;
use crate::failure_detector::{Order, exit_aborted, stay_if_aborting};
use crate::sync::epoch::{RuntimeGuard, RuntimePtr};
use crate::{Error, ErrorKind, Rank, Result, settings};

pub(super) static CURRENT: RuntimePtr<Runtime> = RuntimePtr::empty();
/// The packed identity while the rank is up, else 0. Signal handlers read it.
static IDENTITY: AtomicU64 = AtomicU64::new(0);
/// Only chooses messages, so it orders nothing.
static WAS_INITIALIZED: AtomicBool = AtomicBool::new(false);
/// Held during init and during term.
pub(super) static INIT_LOCK: Mutex<()> = Mutex::new(());

/// Makes `runtime` the one that calls use.
pub(super) fn publish(runtime: Arc<Runtime>) {
    let Identity { rank, size, local_rank, local_size } = runtime.identity();
    if !WAS_INITIALIZED.swap(true, Relaxed) && rank == 0 {
        settings::warn_of_unknown();
    }
    CURRENT.replace(Some(runtime));
    let fields = [local_size, local_rank, size, rank];
    IDENTITY.store(fields.iter().fold(0, |word, field| word << 16 | u64::from(*field)), Release);
}

/// Whether an init has succeeded in this process.
pub fn was_ever_initialized() -> bool {
    WAS_INITIALIZED.load(Relaxed)
}

/// Makes [`identity`] give `None`. False if it did already.
pub(super) fn clear_identity() -> bool {
    IDENTITY.swap(0, Relaxed) != 0
}

/// `None` unless the rank is up. It is safe in a signal handler.
#[inline]
pub fn identity() -> Option<Identity> {
    // Pairs with the store in `publish`.
    let word = IDENTITY.load(Acquire);
    let [rank, size, local_rank, local_size] = [0, 16, 32, 48].map(|shift| (word >> shift) as Rank);
    (word != 0).then_some(Identity { rank, size, local_rank, local_size })
}

/// Lends the runtime, or gives `NotInitialized`.
#[inline]
pub fn with<T>(call: impl FnOnce(&Runtime) -> Result<T>) -> Result<T> {
    if CURRENT.is_empty() {
        return Err(ErrorKind::NotInitialized.into());
    }
    let guard = RuntimeGuard::new();
    let runtime = CURRENT.visit(&guard).ok_or(ErrorKind::NotInitialized)?;
    call(runtime).map_err(|error| complete_error(runtime, error))
}

/// Runs the part of a call that follows [`with`], and that may allocate. Term, in a signal handler
/// that interrupts it, then knows that it is inside a call.
pub fn inside_call<T>(part: impl FnOnce() -> T) -> T {
    // The child of a fork must not register with the epochs, since that takes a lock.
    let _guard = (!CURRENT.is_empty()).then(RuntimeGuard::new);
    part()
}

#[cold]
fn complete_error(runtime: &Runtime, error: Error) -> Error {
    stay_if_aborting();
    // Pairs with an aborting rank's fence, so that whoever has seen its end sees its order too.
    fence(Acquire);
    // The service thread, which would end the process, may not have run since the abort.
    if let Some(Order::Abort { status }) = runtime.context.transport.node.own().end_order() {
        exit_aborted(status);
    }
    error.look_up_peer(|rank| runtime.context.transport.peer_state(rank))
}

/// One step of a program's own spin loop. With more ranks than cores it sometimes yields.
#[inline]
pub fn idle() {
    std::hint::spin_loop();
    let _ = with(|runtime| {
        wait::after_empty_poll(&runtime.context);
        Ok(())
    });
}
