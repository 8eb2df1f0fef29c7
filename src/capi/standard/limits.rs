//! Limits. Before init, these still store the value that init would give.

use crate::Config;
use crate::capi::configuration;
use crate::capi::prelude::*;
use crate::config::QUEUE_MAX;

/// Stores how many groups may exist at once, GASPI_GROUP_ALL included.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_group_max(group_max: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_group_max).run(|| store_limit(group_max, |config| config.group_max))
}

/// Stores how many segments may exist at once. Their ids are below this number.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_max(segment_max: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_segment_max).run(|| store_limit(segment_max, |config| config.segment_max))
}

/// Stores the number of queues that exist now.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_queue_num(queue_num: Out<gaspi_number_t>) -> gaspi_return_t {
    let existing = runtime::with(|runtime| Ok(runtime.queues.count())).ok();
    call!(gaspi_queue_num)
        .run(|| store_limit(queue_num, |config| existing.unwrap_or(config.queue_num)))
}

/// Stores how many queues may exist at once: 16.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_queue_max(queue_max: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_queue_max).run(|| store_limit(queue_max, |_| QUEUE_MAX as gaspi_number_t))
}

/// Stores the number of slots in a queue.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_queue_size_max(queue_size_max: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_queue_size_max).run(|| store_limit(queue_size_max, |config| config.queue_size_max))
}

/// Stores the fewest bytes of a transfer: 0.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_transfer_size_min(transfer_size_min: Out<gaspi_size_t>) -> gaspi_return_t {
    call!(gaspi_transfer_size_min).run(|| store_limit(transfer_size_min, |_| 0))
}

/// Stores the most bytes of a transfer or list element.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_transfer_size_max(transfer_size_max: Out<gaspi_size_t>) -> gaspi_return_t {
    call!(gaspi_transfer_size_max)
        .run(|| store_limit(transfer_size_max, |config| config.transfer_size_max))
}

/// Stores the number of notifications of each segment.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_notification_num(notification_num: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_notification_num)
        .run(|| store_limit(notification_num, |config| config.notification_num))
}

/// Stores the largest value of an atomic word: 2^64 - 1.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_atomic_max(max_value: Out<gaspi_atomic_value_t>) -> gaspi_return_t {
    call!(gaspi_atomic_max).run(|| store_limit(max_value, |_| gaspi_atomic_value_t::MAX))
}

/// Stores the most bytes that gaspi_allreduce_user takes: 8 for each of allreduce_elem_max
/// elements, or allreduce_buf_size if that is more.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_allreduce_buf_size(buf_size: Out<gaspi_size_t>) -> gaspi_return_t {
    call!(gaspi_allreduce_buf_size).run(|| store_limit(buf_size, Config::reduction_bytes_max))
}

/// Stores the most elements of a reduction.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_allreduce_elem_max(elem_max: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_allreduce_elem_max)
        .run(|| store_limit(elem_max, |config| config.allreduce_elem_max))
}

/// Stores the configured gaspi_topology_t.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_build_infrastructure(build: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_build_infrastructure)
        .run(|| store_limit(build, |_| configuration::accepted().build_infrastructure))
}

/// Stores the configured kind of network.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_network_type(network_type: Out<Code<gaspi_network_t>>) -> gaspi_return_t {
    call!(gaspi_network_type)
        .run(|| store_limit(network_type, |_| Code::new(configuration::accepted().network as i32)))
}

/// Stores the fewest bytes of a passive message: 1. Works in any phase.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_passive_transfer_size_min(size_min: Out<gaspi_size_t>) -> gaspi_return_t {
    call!(gaspi_passive_transfer_size_min).run(|| size_min.store("size_min", 1))
}

/// Stores the most bytes of a passive message. Works in any phase.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_passive_transfer_size_max(size_max: Out<gaspi_size_t>) -> gaspi_return_t {
    let most = configuration::in_force().limits().passive_transfer_size_max;
    call!(gaspi_passive_transfer_size_max).run(|| size_max.store("size_max", most.into()))
}

/// Programs ask for limits before every post, so a running job's are read without a lock. They
/// also ask before init and ignore the return code, so the value is stored then too.
pub fn store_limit<T>(output: Out<T>, limit: impl Fn(&Config) -> T) -> Result<()> {
    match runtime::with(|runtime| Ok(limit(runtime.config()))) {
        Ok(value) => output.store("the output pointer", value),
        Err(error) => {
            output.store_unless_null(limit(&configuration::accepted().limits()));
            Err(error)
        }
    }
}

weak_aliases! {
    gaspi_group_max = pgaspi_group_max,
    gaspi_segment_max = pgaspi_segment_max,
    gaspi_queue_num = pgaspi_queue_num,
    gaspi_queue_max = pgaspi_queue_max,
    gaspi_queue_size_max = pgaspi_queue_size_max,
    gaspi_transfer_size_min = pgaspi_transfer_size_min,
    gaspi_transfer_size_max = pgaspi_transfer_size_max,
    gaspi_notification_num = pgaspi_notification_num,
    gaspi_atomic_max = pgaspi_atomic_max,
    gaspi_allreduce_buf_size = pgaspi_allreduce_buf_size,
    gaspi_allreduce_elem_max = pgaspi_allreduce_elem_max,
    gaspi_build_infrastructure = pgaspi_build_infrastructure,
    gaspi_network_type = pgaspi_network_type,
    gaspi_passive_transfer_size_min = pgaspi_passive_transfer_size_min,
    gaspi_passive_transfer_size_max = pgaspi_passive_transfer_size_max,
}
