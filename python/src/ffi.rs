//! The library's C entry points, as its headers declare them. Those that take no raw pointer check
//! every argument, and are safe to call.

use std::ffi::c_char;

pub type Code = i32;
pub const SUCCESS: Code = 0;
pub const TIMEOUT: Code = 1;
pub const INV_COMMSIZE: Code = 16;
pub const QUEUE_FULL: Code = 23;

pub const BLOCK: u64 = u64::MAX;

// The limits of the default configuration, which the module never changes.
pub const QUEUES: u8 = 8;
pub const TRANSFER_SIZE_MAX: usize = 1 << 30;
pub const STRIDE_LEVELS_MAX: usize = 8;

#[repr(C)]
#[derive(Default)]
pub struct Message {
    pub source: u16,
    pub tag: u64,
    pub size: u64,
}

#[rustfmt::skip]
unsafe extern "C" {
    pub safe fn pgaspi_proc_init(timeout: u64) -> Code;
    pub safe fn pgaspi_proc_term(timeout: u64) -> Code;
    pub safe fn pgaspi_proc_rank(rank: &mut u16) -> Code;
    pub safe fn pgaspi_proc_num(size: &mut u16) -> Code;
    pub safe fn pgaspi_rs_abort(status: i32) -> Code;
    pub safe fn pgaspi_rs_last_error(text: &mut *const c_char) -> Code;

    pub safe fn pgaspi_segment_alloc(id: u8, size: u64, policy: u32) -> Code;
    pub safe fn pgaspi_segment_create(id: u8, size: u64, group: u8, timeout: u64, policy: u32) -> Code;
    pub safe fn pgaspi_segment_delete(id: u8) -> Code;

    pub safe fn pgaspi_wait(queue: u8, timeout: u64) -> Code;
    pub safe fn pgaspi_notify(segment: u8, rank: u16, id: u32, value: u32, queue: u8, timeout: u64) -> Code;
    pub safe fn pgaspi_notify_waitsome(segment: u8, begin: u32, count: u32, id: &mut u32, timeout: u64) -> Code;
    pub safe fn pgaspi_notify_reset(segment: u8, id: u32, value: &mut u32) -> Code;
    pub safe fn pgaspi_atomic_fetch_add(
        segment: u8, offset: u64, rank: u16, amount: u64, old: &mut u64, timeout: u64) -> Code;
    pub safe fn pgaspi_atomic_compare_swap(
        segment: u8, offset: u64, rank: u16, expected: u64, new: u64, old: &mut u64, timeout: u64) -> Code;

    pub fn pgaspi_rs_put(
        source: *const u8, rank: u16, segment: u8, offset: u64, size: u64,
        id: u32, value: u32, queue: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_get(
        destination: *mut u8, rank: u16, segment: u8, offset: u64, size: u64,
        queue: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_write_strided(
        local: u8, local_offset: u64, local_strides: *const u64,
        rank: u16, remote: u8, remote_offset: u64, remote_strides: *const u64,
        block: u64, counts: *const u64, levels: u32, id: u32, value: u32, queue: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_read_strided(
        local: u8, local_offset: u64, local_strides: *const u64,
        rank: u16, remote: u8, remote_offset: u64, remote_strides: *const u64,
        block: u64, counts: *const u64, levels: u32, queue: u8, timeout: u64) -> Code;
    pub safe fn pgaspi_rs_accumulate(
        local: u8, local_offset: u64, rank: u16, remote: u8, remote_offset: u64, count: u64,
        operation: u32, datatype: u32, scale: Option<&u64>, queue: u8, timeout: u64) -> Code;

    pub safe fn pgaspi_rs_send(segment: u8, offset: u64, size: u64, rank: u16, tag: u64, timeout: u64) -> Code;
    pub safe fn pgaspi_rs_receive(
        segment: u8, offset: u64, capacity: u64, source: u16, tag: u64, ignore: u64,
        message: &mut Message, timeout: u64) -> Code;
    pub safe fn pgaspi_rs_probe(source: u16, tag: u64, ignore: u64, message: &mut Message, timeout: u64) -> Code;

    pub safe fn pgaspi_group_size(group: u8, size: &mut u32) -> Code;
    pub fn pgaspi_group_ranks(group: u8, ranks: *mut u16) -> Code;
    pub safe fn pgaspi_group_delete(group: u8) -> Code;
    pub safe fn pgaspi_rs_group_split(group: u8, colour: i32, result: &mut u8, timeout: u64) -> Code;
    pub safe fn pgaspi_barrier(group: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_allreduce(
        send: *const u8, receive: *mut u8, count: u64, operation: u32, datatype: u32,
        group: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_scan(
        send: *const u8, receive: *mut u8, count: u64, operation: u32, datatype: u32,
        group: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_reduce(
        send: *const u8, receive: *mut u8, count: u64, operation: u32, datatype: u32, root: u16,
        group: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_broadcast(buffer: *mut u8, size: u64, root: u16, group: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_allgatherv(
        send: *const u8, receive: *mut u8, sizes: *const u64, group: u8, timeout: u64) -> Code;
    pub fn pgaspi_rs_alltoallv(
        send: *const u8, send_sizes: *const u64, receive: *mut u8, receive_sizes: *const u64,
        group: u8, timeout: u64) -> Code;
}
