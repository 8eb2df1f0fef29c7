//! Segments: memory that other ranks can address, each with its own notifications.

use crate::capi::prelude::*;

/// Allocates a segment on this rank alone. It is page-aligned and reads as zeros under either
/// policy, and pages that are never touched cost nothing. Size 0 gives only notifications.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG if the id is in use or not below
/// segment_max; GASPI_ERR_MANY_SEG; GASPI_ERR_MEMALLOC.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_alloc(
    segment_id: Small<gaspi_segment_id_t>,
    size: gaspi_size_t,
    _alloc_policy: Code<gaspi_alloc_t>,
) -> gaspi_return_t {
    call!(gaspi_segment_alloc).observed(
        |_| event(Kind::SegmentAlloc, segment_id).detail("size", size),
        |runtime| runtime.segments.alloc(segment_id.get(), size),
    )
}

/// Lets a rank address one of the caller's segments. That rank makes no call.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR
/// for an id that was never used; GASPI_ERR_INV_RANK; GASPI_ERR_INV_SEGSIZE for a deleted segment;
/// GASPI_ERROR if the rank is dead.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_register(
    segment_id: Small<gaspi_segment_id_t>,
    rank: Small<gaspi_rank_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_segment_register).observed(
        |_| event(Kind::SegmentRegister, segment_id).peer(rank.get()),
        |runtime| runtime.segments.register(segment_id.get(), rank.get(), timeout(timeout_ms)),
    )
}

/// Allocates a segment and registers it with all members of a committed group, who all call this.
/// On success every member's segment is ready. Sizes may differ between members.
///
/// Returns as gaspi_segment_alloc, or: GASPI_TIMEOUT; GASPI_ERR_INV_GROUP; GASPI_ERROR under
/// GASPI_BLOCK if a member has gone without calling.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_create(
    segment_id: Small<gaspi_segment_id_t>,
    size: gaspi_size_t,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
    _alloc_policy: Code<gaspi_alloc_t>,
) -> gaspi_return_t {
    call!(gaspi_segment_create).observed(
        |_| event(Kind::SegmentCreate, segment_id).detail("size", size),
        |runtime| runtime.segments.create(segment_id.get(), size, group.get(), timeout(timeout_ms)),
    )
}

/// Makes a segment of the program's own memory, on this rank alone. Any writable memory will do,
/// at any alignment, if it stays valid until the segment is deleted. It keeps its place and its
/// content. A NULL pointer allocates.
///
/// Returns as gaspi_segment_alloc.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_segment_bind(
    segment_id: Small<gaspi_segment_id_t>,
    pointer: gaspi_pointer_t,
    size: gaspi_size_t,
    _memory_description: gaspi_memory_description_t,
) -> gaspi_return_t {
    call!(gaspi_segment_bind).observed(
        |_| event(Kind::SegmentBind, segment_id).detail("size", size),
        // SAFETY: the caller keeps the memory valid for as long as the segment exists.
        |runtime| unsafe { runtime.segments.bind(segment_id.get(), pointer.cast(), size) },
    )
}

/// Does what gaspi_segment_create does, with memory as for gaspi_segment_bind.
///
/// Returns as gaspi_segment_create.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_segment_use(
    segment_id: Small<gaspi_segment_id_t>,
    pointer: gaspi_pointer_t,
    size: gaspi_size_t,
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
    _memory_description: gaspi_memory_description_t,
) -> gaspi_return_t {
    let (id, group, timeout) = (segment_id.get(), group.get(), timeout(timeout_ms));
    call!(gaspi_segment_use).observed(
        |_| event(Kind::SegmentUse, segment_id).detail("size", size),
        // SAFETY: the caller keeps the memory valid for as long as the segment exists.
        |runtime| unsafe { runtime.segments.create_on(id, pointer.cast(), size, group, timeout) },
    )
}

/// Deletes a segment on this rank alone. Bound memory stays valid and unchanged, and the peers'
/// segments of that id can still be addressed. The id may be used again at once.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR for an id that was
/// never used; GASPI_ERR_INV_SEGSIZE for a deleted segment.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_delete(segment_id: Small<gaspi_segment_id_t>) -> gaspi_return_t {
    call!(gaspi_segment_delete).observed(
        |_| event(Kind::SegmentDelete, segment_id),
        |runtime| runtime.segments.delete(segment_id.get()),
    )
}

/// Stores the number of segments on this rank.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_num(segment_num: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_segment_num).with(|runtime| {
        segment_num.store("segment_num", runtime.segments.ids().len() as gaspi_number_t)
    })
}

/// Stores the ids of this rank's segments in ascending order, up to num of them.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_segment_list(
    num: gaspi_number_t,
    segment_id_list: Array<gaspi_segment_id_t>,
) -> gaspi_return_t {
    call!(gaspi_segment_list).with(|runtime| {
        let ids = runtime.segments.ids().into_iter().take(num as usize);
        // SAFETY: the caller's array has `num` elements.
        unsafe { segment_id_list.store("segment_id_list", ids) }
    })
}

/// Stores the address of offset 0 of one of this rank's segments.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_SEG; GASPI_ERR_NULLPTR, also for an id
/// that was never used; GASPI_ERR_INV_SEGSIZE for a deleted segment.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_segment_ptr(
    segment_id: Small<gaspi_segment_id_t>,
    ptr: Out<gaspi_pointer_t>,
) -> gaspi_return_t {
    call!(gaspi_segment_ptr).with(|runtime| {
        store_lookup(ptr, "ptr", runtime.segments.pointer(segment_id.get()).map(<*mut u8>::cast))
    })
}

/// Stores what was found out about a segment. Only a bad id comes before a null output.
pub fn store_lookup<T>(output: Out<T>, name: &str, found: Result<T>) -> Result<()> {
    if !found.as_ref().is_err_and(|error| error.kind() == ErrorKind::Segment) {
        output.check(name)?;
    }
    output.store(name, found?)
}

fn event(kind: Kind, segment: Small<gaspi_segment_id_t>) -> Event {
    Event::new(kind).detail("segment", segment.get())
}

weak_aliases! {
    gaspi_segment_alloc = pgaspi_segment_alloc,
    gaspi_segment_register = pgaspi_segment_register,
    gaspi_segment_create = pgaspi_segment_create,
    gaspi_segment_bind = pgaspi_segment_bind,
    gaspi_segment_use = pgaspi_segment_use,
    gaspi_segment_delete = pgaspi_segment_delete,
    gaspi_segment_num = pgaspi_segment_num,
    gaspi_segment_list = pgaspi_segment_list,
    gaspi_segment_ptr = pgaspi_segment_ptr,
}
