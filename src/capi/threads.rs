//! A team of threads within one rank. These work in any phase.

#![allow(deprecated, reason = "the attribute is for the header")]

use std::ffi::{c_uint, c_void};
use std::mem::MaybeUninit;
use std::{io, ptr};

use super::prelude::*;
use super::team;
use crate::os::checkers;
use crate::os::numa;

/// Does what gaspi_threads_init_user does, with one thread for each core, and stores their number.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NULLPTR; GASPI_ERROR if there is a team already.
#[deprecated]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_init(num: Out<gaspi_int>) -> gaspi_return_t {
    call!(gaspi_threads_init).run(|| {
        num.check("num")?;
        num.store("num", team::form(numa::allowed_cpus().len())? as gaspi_int)
    })
}

/// Sets the size of the team, which is at most 1024, and starts the ids again from 0. It starts and
/// registers no thread.
///
/// Returns GASPI_SUCCESS, or GASPI_ERROR for size 0 or if there is a team already.
#[deprecated]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_init_user(use_nr_of_threads: c_uint) -> gaspi_return_t {
    call!(gaspi_threads_init_user).run(|| team::form(use_nr_of_threads as usize).map(drop))
}

/// Forgets the team, so that another can be formed. It stops no thread.
///
/// Returns GASPI_SUCCESS.
#[deprecated]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_term() -> gaspi_return_t {
    team::dissolve();
    GASPI_SUCCESS
}

/// Starts one thread on function(arg) and returns at once. Nobody joins that thread.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NULLPTR; GASPI_ERROR if there is no team or the system refuses.
#[deprecated]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_threads_run(
    function: Option<extern "C" fn(arg: *mut c_void) -> *mut c_void>,
    arg: *mut c_void,
) -> gaspi_return_t {
    call!(gaspi_threads_run).run(|| {
        let function = function.ok_or_else(|| error!(NullPointer, "function is NULL"))?;
        team::current()?;
        // The thread is the program's: it gets C's stack size and signal mask, and may call
        // pthread_exit, which must not unwind through Rust.
        let mut thread = MaybeUninit::uninit();
        // SAFETY: `thread` is writable, and the caller vouches for the function and its argument.
        let code = unsafe { libc::pthread_create(thread.as_mut_ptr(), ptr::null(), function, arg) };
        let cause = io::Error::from_raw_os_error(code);
        ensure!(code == 0, General, "starting a thread: {cause}");
        // SAFETY: `pthread_create` succeeded, so it stored a thread that nobody has joined.
        unsafe { libc::pthread_detach(thread.assume_init()) };
        Ok(())
    })
}

/// Gives the calling thread the next id, from 0 in order of arrival, and stores it.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_register(tid: Out<gaspi_int>) -> gaspi_return_t {
    call!(gaspi_threads_register).run(|| {
        tid.check("tid")?;
        tid.store("tid", team::register())
    })
}

/// Stores the id of the calling thread, or -1 if it has not registered.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NULLPTR; GASPI_ERROR if there is no team.
#[deprecated]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_get_tid(tid: Out<gaspi_int>) -> gaspi_return_t {
    call!(gaspi_threads_get_tid).run(|| {
        tid.check("tid")?;
        tid.store("tid", team::current()?.own_id().unwrap_or(-1))
    })
}

/// Stores the size of the team, or -1 if the calling thread has not registered.
///
/// Returns GASPI_SUCCESS; GASPI_ERR_NULLPTR; GASPI_ERROR if there is no team.
#[deprecated]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_get_total(num: Out<gaspi_int>) -> gaspi_return_t {
    call!(gaspi_threads_get_total).run(|| {
        num.check("num")?;
        let team = team::current()?;
        num.store("num", team.own_id().map_or(-1, |_| team.size() as gaspi_int))
    })
}

/// Stores the number of CPUs that the calling thread may run on.
///
/// Returns GASPI_SUCCESS or GASPI_ERR_NULLPTR.
#[deprecated]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_get_num_cores(cores: Out<gaspi_int>) -> gaspi_return_t {
    call!(gaspi_threads_get_num_cores)
        .run(|| cores.store("cores", numa::allowed_cpus().len() as gaspi_int))
}

/// Waits until as many threads have called it as the team has. With no team it waits for nobody.
///
/// Returns nothing.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_sync() {
    if let Ok(team) = team::current() {
        checkers::as_thread_barrier(&*team, || team.meet(None));
    }
}

/// Does what gaspi_threads_sync does, and thread 0 runs gaspi_barrier before any is released.
///
/// Returns the result of that barrier, to every thread.
#[deprecated]
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_threads_sync_all(
    group: Small<gaspi_group_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let barrier = || {
        call!(gaspi_threads_sync_all).observed(
            |_| Event::new(Kind::Barrier).detail("group", group.get()),
            |runtime| runtime.collectives.barrier(group.get(), timeout(timeout_ms)),
        )
    };
    team::current().map_or_else(
        |_| barrier(),
        |team| checkers::as_thread_barrier(&*team, || team.meet(Some(&barrier))),
    )
}

weak_aliases! {
    gaspi_threads_init = pgaspi_threads_init,
    gaspi_threads_init_user = pgaspi_threads_init_user,
    gaspi_threads_term = pgaspi_threads_term,
    gaspi_threads_run = pgaspi_threads_run,
    gaspi_threads_register = pgaspi_threads_register,
    gaspi_threads_get_tid = pgaspi_threads_get_tid,
    gaspi_threads_get_total = pgaspi_threads_get_total,
    gaspi_threads_get_num_cores = pgaspi_threads_get_num_cores,
    gaspi_threads_sync = pgaspi_threads_sync,
    gaspi_threads_sync_all = pgaspi_threads_sync_all,
}
