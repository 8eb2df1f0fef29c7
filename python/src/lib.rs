//! `gaspi._native`: the part of the Python package that touches memory or must be fast.
//!
//! It calls the library through its C entry points, so statistics, traces and checks see Python's
//! calls like any others. The Python files beside it add pickling and the collective set-up.

mod array;
mod call;
mod ffi;
mod group;
mod layout;
mod messages;
mod remote;
mod segment;
mod staging;

use std::ffi::OsString;
use std::process::ExitCode;

use gaspi_rs::tools;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Joins the job, and gives this rank's number and the number of ranks.
#[pyfunction]
fn init(py: Python<'_>) -> PyResult<(u16, u16)> {
    gaspi_rs::bindings::set_interrupt_check(call::is_interrupted);
    // Start-up has no interrupt check, so it waits in slices.
    while call::poll(py, || ffi::pgaspi_proc_init(100))?.is_none() {
        py.check_signals()?;
    }
    let (mut rank, mut size) = (0, 0);
    call::check(ffi::pgaspi_proc_rank(&mut rank))?;
    call::check(ffi::pgaspi_proc_num(&mut size))?;
    Ok((rank, size))
}

#[pyfunction]
fn term(py: Python<'_>) -> PyResult<()> {
    call::blocking(py, None, |timeout| ffi::pgaspi_proc_term(timeout))
}

#[pyfunction]
fn abort(status: i32) -> PyResult<()> {
    call::check(ffi::pgaspi_rs_abort(status))
}

/// Runs a command-line tool, and gives its exit status. `words` starts with its absolute path.
#[pyfunction]
fn run_tool(name: &str, words: Vec<OsString>) -> PyResult<u8> {
    let main = match name {
        "gaspi_run" => tools::launcher::main,
        "gaspi_info" => tools::info::main,
        "gaspi_cleanup" => tools::cleanup::main,
        _ => return Err(PyValueError::new_err(format!("there is no tool {name}"))),
    };
    tools::set_command_line(words);
    let code = main();
    // An `ExitCode` can be compared, but does not tell its number.
    Ok((0..=u8::MAX).find(|status| ExitCode::from(*status) == code).unwrap_or(1))
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        abort, call::Error, group::Group, init, messages::probe, messages::receive, messages::send,
        remote::Remote, run_tool, segment::Segment, term,
    };
    #[pymodule_export]
    const SEGMENT_IDS: u8 = super::staging::FIRST_ID;
}
