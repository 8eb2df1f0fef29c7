//! Queues.

use crate::capi::prelude::*;

/// Completes what any thread has posted to a queue, and empties it: read data are in place, and
/// the sources of writes may be reused.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_INV_QUEUE; GASPI_ERROR if a
/// target was dead. Those requests are then consumed, and the queue stays usable.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_wait(
    queue: Small<gaspi_queue_id_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let queue = queue.get();
    if !observe::is_on() && fast_path::wait(queue) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_wait).hot(
            |_| Event::new(Kind::Wait).detail("queue", queue),
            || fast_path::wait(queue).then_some(()),
            |runtime| runtime.queues.wait(queue, timeout(timeout_ms)),
        )
    })
}

/// Empties a queue without reporting failed requests. The others may or may not be carried out.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_INV_QUEUE.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_queue_purge(
    queue: Small<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_queue_purge).with(|runtime| runtime.queues.purge(queue.get()))
}

/// Creates a queue with the lowest free id, usable at once with all ranks. Local.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_NULLPTR; GASPI_ERROR at gaspi_queue_max
/// queues.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_queue_create(
    queue: Out<gaspi_queue_id_t>,
    _timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_queue_create).acting(|runtime| {
        queue.check("queue")?;
        queue.store("queue", runtime.queues.create()?)
    })
}

/// Deletes a queue and frees its id.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_INV_QUEUE.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_queue_delete(queue: Small<gaspi_queue_id_t>) -> gaspi_return_t {
    call!(gaspi_queue_delete).with(|runtime| runtime.queues.delete(queue.get()))
}

/// Stores the number of slots taken since the last successful gaspi_wait on a queue.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT, GASPI_ERR_INV_QUEUE or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_queue_size(
    queue: Small<gaspi_queue_id_t>,
    queue_size: Out<gaspi_number_t>,
) -> gaspi_return_t {
    call!(gaspi_queue_size)
        .with(|runtime| queue_size.store("queue_size", runtime.queues.size(queue.get())?))
}

weak_aliases! {
    gaspi_wait = pgaspi_wait,
    gaspi_queue_purge = pgaspi_queue_purge,
    gaspi_queue_create = pgaspi_queue_create,
    gaspi_queue_delete = pgaspi_queue_delete,
    gaspi_queue_size = pgaspi_queue_size,
}
