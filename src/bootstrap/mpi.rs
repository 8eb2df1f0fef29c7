//! Start-up through an MPI that the program has initialised.

mod abi;
mod world;

use std::ffi::{CStr, c_int};

use super::backend::PolledBackend;
use crate::Result;
use crate::error::error;
use crate::os::dynlib::{self, Library};
use world::World;

pub fn find() -> Result<Option<Box<dyn PolledBackend>>> {
    let running = |mpi: &Library| says(*mpi, c"PMPI_Initialized") && !says(*mpi, c"PMPI_Finalized");
    let mut unknown = false;
    // A translation layer may be loaded beside the MPI that it calls.
    for mpi in candidates().filter(running) {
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

/// Whether the program may yet initialise an Open MPI from before version 5, which dropped ORTE.
pub fn old_open_mpi_is_to_come() -> bool {
    is_to_come(c"orte_init")
}

/// The same for version 5 or later.
pub fn new_open_mpi_is_to_come() -> bool {
    is_to_come(c"ompi_mpi_comm_world") && !old_open_mpi_is_to_come()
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

/// Asks one of the two questions that MPI answers at any time and on any thread.
fn says(mpi: Library, question: &CStr) -> bool {
    let mut flag = 0;
    // SAFETY: both functions have this type in every ABI, and only store the flag.
    unsafe {
        let ask = mpi.function::<unsafe extern "C" fn(*mut c_int) -> c_int>(question);
        ask.is_ok_and(|ask| ask(&mut flag) == 0) && flag != 0
    }
}
