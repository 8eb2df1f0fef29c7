//! Leaving the job, through term or through an exit without it.

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::checks;
use super::current::{self, CURRENT, INIT_LOCK, with};
use super::grace_period::GracePeriod;
use super::parts::Runtime;
use crate::log::FixedLine;
use crate::peer_state::PeerState;
use crate::sync::{epoch, lock};
use crate::transport::ofi::Fabric;
use crate::transport::shm::node::WaitChannel;
use crate::{ErrorKind, Result, Timeout, observe};

/// How long term waits for other threads to leave their calls before it leaves the freeing for later.
const OTHER_CALLS_TIMEOUT: Duration = Duration::from_millis(200);

static BEFORE_INIT: FixedLine =
    FixedLine::new("gaspi_proc_term: called before gaspi_proc_init has succeeded");
/// Whether anything is undelivered is unknown here, since finding out takes locks.
static HANDLER_GAVE_UP: FixedLine = FixedLine::new(
    "a signal handler is ending this rank inside another call, and cannot wait for delivery; \
     requests that have not arrived yet may be lost",
);

/// Leaves the job without waiting for the other ranks. What this rank has posted still arrives. If
/// a live rank takes none of it for the link timeout, this fails after releasing everything.
pub fn term(_timeout: Timeout) -> Result<()> {
    // The child of a fork stops here, before a lock that another thread may have held. So does a
    // signal handler that has interrupted term, which is why the error allocates no message.
    if CURRENT.is_empty() || !current::clear_identity() {
        if !current::was_ever_initialized() {
            BEFORE_INIT.write_once();
        }
        return Err(ErrorKind::NotInitialized.into());
    }
    let _grace_period = GracePeriod::begin();
    if epoch::is_held_here() {
        // A signal handler has interrupted a call.
        return with(|runtime| {
            let is_hopeless = || CURRENT.is_empty() && has_interrupted_network(runtime);
            if !runtime.standby.run(|| drop(leave()), is_hopeless) {
                HANDLER_GAVE_UP.write_once();
                leave_abruptly(runtime);
            }
            observe::end();
            Ok(())
        });
    }
    report_leftovers();
    let delivered = leave();
    observe::end();
    let start = Instant::now();
    while !epoch::collect() && start.elapsed() < OTHER_CALLS_TIMEOUT {
        std::thread::sleep(Duration::from_micros(100));
    }
    delivered
}

fn leave() -> Result<()> {
    let _init_lock = lock(&INIT_LOCK);
    CURRENT.replace(None).map_or(Ok(()), |runtime| close(&runtime, PeerState::Left))
}

/// Arranges for a fork, and for an exit without term.
pub(super) fn watch_process() {
    extern "C" fn in_child() {
        current::clear_identity();
        CURRENT.forget();
        GracePeriod::cancel();
    }
    // This comes early in an exit, before libfabric's destructors have run.
    extern "C" fn at_exit() {
        report_leftovers();
        run_in_exit(|| {
            let _ = with(|runtime| {
                flush(runtime);
                Ok(())
            });
        });
    }
    static HOOKS: Once = Once::new();
    // SAFETY: the fork handler only stores to atomics, and the library is never unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
    });
}

/// The rank serves its node until after the program's own exit handlers, which may still make calls.
#[used]
#[unsafe(link_section = ".fini_array")]
static AFTER_EXIT_HANDLERS: extern "C" fn() = {
    extern "C" fn stop_serving() {
        run_in_exit(|| drop(with(leave_node)));
    }
    stop_serving
};

/// A signal handler may have called `exit` inside another call.
fn run_in_exit(work: fn()) {
    if CURRENT.is_empty() {
        return;
    }
    if !epoch::is_held_here() {
        return work();
    }
    let _ = with(|runtime| {
        if has_interrupted_network(runtime) || !runtime.standby.run(work, || false) {
            HANDLER_GAVE_UP.write_once();
        }
        Ok(())
    });
}

fn has_interrupted_network(runtime: &Runtime) -> bool {
    runtime.context.transport.network().is_some_and(Fabric::is_interrupted)
}

/// Tells the others that this rank has left, with no lock that a call could hold.
fn leave_abruptly(runtime: &Runtime) {
    runtime.context.transport.node.own().liveness.end(PeerState::Left);
    if let Some(fabric) = runtime.context.transport.network() {
        fabric.leave_abruptly();
    }
}

/// Gets everything that this rank has posted, contributed or answered on its way. The network keeps
/// any error for `Fabric::close`.
fn flush(runtime: &Runtime) {
    runtime.rpc.finish_serving();
    runtime.context.transport.node_rma.flush();
    if let Some(fabric) = runtime.context.transport.network() {
        fabric.drain();
        runtime.coll_contexts.progress();
        if runtime.coll_contexts.partials.forward_unfinished(None) {
            fabric.drain();
        }
    }
}

fn leave_node(runtime: &Runtime) -> Result<()> {
    runtime.rpc.finish_serving();
    runtime.context.transport.leave_node().inspect_err(|error| crate::log::line(error))
}

/// The checking mode's last findings. They need locks that an interrupted call may hold, so a signal
/// handler that is inside one goes without them.
fn report_leftovers() {
    if observe::is_checking() && !epoch::is_held_here() {
        let _ = with(|runtime| {
            check_leftovers(runtime);
            Ok(())
        });
    }
}

fn check_leftovers(runtime: &Runtime) {
    checks::catch_up(&runtime.context);
    for segment in runtime.segments.ids() {
        checks::segment_ends(&runtime.table, segment, "at the rank's end");
    }
    observe::check::buffers::memory_ends(None);
    for (sender, size) in runtime.passive.unreceived() {
        checks::message_left(sender, None, size);
    }
    for envelope in runtime.tagged.unreceived() {
        checks::message_left(envelope.source, Some(envelope.tag), envelope.size);
    }
}

/// Ends this rank's part. It takes no lock that a call holds while it sleeps.
pub(super) fn close(runtime: &Runtime, how: PeerState) -> Result<()> {
    // The fence in each `wake` below publishes this store.
    runtime.context.closed.store(true, Relaxed);
    for channel in [
        WaitChannel::Progress,
        WaitChannel::Passive,
        WaitChannel::Tagged,
        WaitChannel::Collective,
        WaitChannel::GroupLock,
    ] {
        runtime.context.transport.event(channel).wake();
    }
    runtime.context.transport.node.wake_groups();
    flush(runtime);
    let on_node = leave_node(runtime);
    runtime.context.transport.node.own().liveness.end(how);
    let delivered = runtime.context.transport.network().map_or(Ok(()), Fabric::close);
    runtime.service.stop(&runtime.context);
    runtime.standby.stop();
    runtime.segments.delete_all();
    lock(&runtime.context.launcher).take();
    on_node.and(delivered)
}
