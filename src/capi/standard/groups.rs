//! Groups.

use crate::capi::prelude::*;

/// Creates an empty group with the lowest free id. The caller is not a member yet. Local.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_NULLPTR; GASPI_ERR_MANY_GRP at group_max
/// groups.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_group_create(group: Out<gaspi_group_t>) -> gaspi_return_t {
    call!(gaspi_group_create).acting(|runtime| {
        group.check("group")?;
        group.store("group", runtime.groups.create()?)
    })
}

/// Deletes a group, even one with dead members or an unfinished collective. Local.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_GROUP, also for GASPI_GROUP_ALL.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_group_delete(group: Small<gaspi_group_t>) -> gaspi_return_t {
    call!(gaspi_group_delete).with(|runtime| runtime.groups.delete(group.get()))
}

/// Adds a rank to a group. Members are kept in ascending order. Local. A group that was committed
/// has to be committed again.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NOINIT; GASPI_ERR_INV_GROUP; GASPI_ERR_INV_RANK, also for a
/// rank that is a member already.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_group_add(
    group: Small<gaspi_group_t>,
    rank: Small<gaspi_rank_t>,
) -> gaspi_return_t {
    call!(gaspi_group_add).acting(|runtime| runtime.groups.add(group.get(), rank.get()))
}

/// Makes a group usable, once all of its members have called this. Their ids for it may differ.
/// All commit groups with the same members in the same order. GASPI_GROUP_ALL needs no commit.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_INV_GROUP, also if the caller
/// is no member; GASPI_ERROR under GASPI_BLOCK if a member has gone without calling.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_group_commit(
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_group_commit).observed(
        |_| Event::new(Kind::Collective).detail("group", group.get()),
        |runtime| runtime.groups.commit(group.get(), timeout(timeout_ms)),
    )
}

/// Stores the number of groups on this rank, GASPI_GROUP_ALL included.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_group_num(group_num: Out<gaspi_number_t>) -> gaspi_return_t {
    call!(gaspi_group_num).with(|runtime| group_num.store("group_num", runtime.groups.count()))
}

/// Stores the number of members of a group, committed or not.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT, GASPI_ERR_INV_GROUP or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_group_size(
    group: Small<gaspi_group_t>,
    group_size: Out<gaspi_number_t>,
) -> gaspi_return_t {
    call!(gaspi_group_size).with(|runtime| {
        group_size.store("group_size", runtime.groups.ranks(group.get())?.len() as gaspi_number_t)
    })
}

/// Stores the members of a group in ascending order, in an array of gaspi_group_size elements.
///
/// Returns GASPI_SUCCESS, GASPI_ERR_NOINIT, GASPI_ERR_INV_GROUP or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_group_ranks(
    group: Small<gaspi_group_t>,
    group_ranks: Array<gaspi_rank_t>,
) -> gaspi_return_t {
    call!(gaspi_group_ranks).with(|runtime| {
        let members = runtime.groups.ranks(group.get())?;
        // SAFETY: the caller's array has an element for each member.
        unsafe { group_ranks.store("group_ranks", members.iter().copied()) }
    })
}

weak_aliases! {
    gaspi_group_create = pgaspi_group_create,
    gaspi_group_delete = pgaspi_group_delete,
    gaspi_group_add = pgaspi_group_add,
    gaspi_group_commit = pgaspi_group_commit,
    gaspi_group_num = pgaspi_group_num,
    gaspi_group_size = pgaspi_group_size,
    gaspi_group_ranks = pgaspi_group_ranks,
}
