//! The three ABIs of MPI. Where start-up meets them, they differ only in their handles.

use std::ffi::c_int;

use crate::os::dynlib::Library;

/// The predefined handles that start-up uses. `H` is the C type of every handle.
#[derive(Clone, Copy)]
pub struct Handles<H> {
    pub world: H,
    pub byte: H,
}

/// The ABI of MPI 5.
pub fn standard(mpi: Library) -> Option<Handles<usize>> {
    type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (mut major, mut minor) = (-1, -1);
    // SAFETY: the function has this type in every ABI, and only stores the two numbers.
    unsafe { mpi.function::<Version>(c"PMPI_Abi_get_version").ok()?(&mut major, &mut minor) };
    // MPICH's own library answers too, but unlike the standard one it converts Fortran's handles.
    let native = mpi.symbol(c"PMPI_Comm_f2c").is_some();
    (major == 1 && !native).then_some(Handles { world: 0x101, byte: 0x247 })
}

/// Open MPI and its relatives, such as HPC-X and Spectrum MPI.
pub fn open_mpi(mpi: Library) -> Option<Handles<usize>> {
    type FromFortran = unsafe extern "C" fn(c_int) -> usize;
    mpi.symbol(c"ompi_mpi_comm_world")?;
    // The handles are addresses of variables that the program may hold copies of, so ask MPI.
    // SAFETY: MPI is initialised, and these are the numbers of its Fortran bindings.
    unsafe {
        let world = mpi.function::<FromFortran>(c"PMPI_Comm_f2c").ok()?(0);
        let byte = mpi.function::<FromFortran>(c"PMPI_Type_f2c").ok()?(1);
        Some(Handles { world, byte })
    }
}

/// MPICH and its relatives, such as Intel MPI, MVAPICH and Cray MPICH.
pub fn mpich(mpi: Library) -> Option<Handles<c_int>> {
    // It is what `MPI_DUP_FN` stands for, so each of them exports it.
    mpi.symbol(c"MPIR_Dup_fn").map(|_| Handles { world: 0x4400_0000, byte: 0x4c00_010d })
}

/// Asks one of the two questions that MPI answers at any time and on any thread.
pub fn says(mpi: Library, question: &std::ffi::CStr) -> bool {
    let mut flag = 0;
    // SAFETY: both functions have this type in every ABI, and only store the flag.
    unsafe {
        let ask = mpi.function::<unsafe extern "C" fn(*mut c_int) -> c_int>(question);
        ask.is_ok_and(|ask| ask(&mut flag) == 0) && flag != 0
    }
}
