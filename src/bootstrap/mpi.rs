//! Start-up through an MPI that the program has initialised.

mod abi;
mod world;

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use super::backend::PolledBackend;
use super::slow_start::FIRST_NOTICE;
use crate::error::error;
use crate::os::dynlib::{self, Library};
use crate::{Result, log, os};
use abi::says;
use world::World;

pub fn find() -> Result<Option<Box<dyn PolledBackend>>> {
    let mut unknown = false;
    // A translation layer may be loaded beside the MPI that it calls.
    for mpi in candidates().filter(is_running) {
        if let Some(handles) = abi::standard(mpi).or_else(|| abi::open_mpi(mpi)) {
            return Ok(Some(Box::new(World::new(mpi, handles)?)));
        } else if let Some(handles) = abi::mpich(mpi) {
            return Ok(Some(Box::new(World::new(mpi, handles)?)));
        }
        unknown = true;
    }
    if unknown {
        let known = "Open MPI's, MPICH's and the MPI standard's";
        return Err(error!(Environment, "this program's MPI has an ABI other than {known}"));
    }
    Ok(None)
}

/// Calls `MPI_Abort` if MPI runs, since its launcher reports `status` only then.
pub fn abort(status: u8) {
    fn call<H>(mpi: Library, handles: abi::Handles<H>, status: u8) {
        // SAFETY: MPI is initialised, and this is the function's type, with `H` for the handle.
        unsafe {
            if let Ok(abort) =
                mpi.function::<unsafe extern "C" fn(H, c_int) -> c_int>(c"PMPI_Abort")
            {
                abort(handles.world, status.into());
            }
        }
    }
    for mpi in candidates().filter(is_running) {
        if let Some(handles) = abi::standard(mpi).or_else(|| abi::open_mpi(mpi)) {
            call(mpi, handles, status);
        } else if let Some(handles) = abi::mpich(mpi) {
            call(mpi, handles, status);
        }
    }
}

pub fn any_is_running() -> bool {
    candidates().any(|mpi| is_running(&mpi))
}

fn is_running(mpi: &Library) -> bool {
    says(*mpi, c"PMPI_Initialized") && !says(*mpi, c"PMPI_Finalized")
}

/// Whether the program may yet initialise an Open MPI from before version 5, which dropped ORTE.
pub fn old_open_mpi_is_to_come() -> bool {
    is_to_come(c"orte_init")
}

/// The same for version 5 or later.
pub fn new_open_mpi_is_to_come() -> bool {
    is_to_come(c"ompi_mpi_comm_world") && !old_open_mpi_is_to_come()
}

/// Whether an MPI is loaded that the program has yet to initialise.
pub fn may_be_initialized_later() -> bool {
    is_to_come(c"PMPI_Init")
}

/// Open MPI 5's `MPI_Init` can hang in a process that has used PMIx before. This starts a thread
/// that names the cause if that call takes long, and that ends when the call does.
pub fn report_if_open_mpi_5_hangs() {
    const NOT_STARTED: i32 = 0;
    const INSIDE_INIT: i32 = 1;
    const STEP: Duration = Duration::from_millis(500);
    let state = candidates().find_map(|mpi| mpi.symbol(c"ompi_mpi_state"));
    let Some(state) = state.filter(|_| new_open_mpi_is_to_come()) else { return };
    // SAFETY: Open MPI declares it as an atomic 32-bit integer, and `candidates` keeps it loaded.
    let state: &'static AtomicI32 = unsafe { state.cast().as_ref() };
    let watch = move || {
        let mut waited = Duration::ZERO;
        while waited < FIRST_NOTICE {
            std::thread::sleep(STEP);
            // Only a message depends on it, so it orders nothing.
            match state.load(Relaxed) {
                NOT_STARTED => {}
                INSIDE_INIT => waited += STEP,
                _ => return,
            }
        }
        log::line(format_args!(
            "MPI_Init has waited {} s for the other ranks in PMIx. Open MPI 5 can hang there after \
             gaspi_proc_init; call MPI_Init first",
            waited.as_secs()
        ));
    };
    let _ = os::thread::spawn("gaspi-slow", watch);
}

fn is_to_come(symbol: &CStr) -> bool {
    candidates().any(|mpi| mpi.symbol(symbol).is_some() && !says(mpi, c"PMPI_Initialized"))
}

pub fn is_finalized() -> bool {
    candidates().any(|mpi| says(mpi, c"PMPI_Finalized"))
}

/// The program's own scope, then any MPI that was loaded outside it, as Python and Julia do.
fn candidates() -> impl Iterator<Item = Library> {
    let loaded = dynlib::loaded_paths().into_iter().filter(|path| {
        let name = path.to_bytes().rsplit(|byte| *byte == b'/').next();
        name.is_some_and(|name| name.starts_with(b"libmpi"))
    });
    // SAFETY: with `RTLD_NOLOAD` no constructor runs.
    let open = |path: &CStr| unsafe { Library::open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    std::iter::once(Library::PROCESS).chain(loaded.filter_map(move |path| open(&path).ok()))
}
