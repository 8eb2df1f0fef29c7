//! A committed group, and its collectives on numbers and contiguous arrays.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use numpy::prelude::*;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{self, Array, Bytes};
use crate::call::{Error, blocking, check, keep_on_error};
use crate::ffi::{self, Code};

const GROUP_ALL: u8 = 0;

#[pyclass(frozen, module = "gaspi._native")]
pub struct Group {
    #[pyo3(get)]
    id: u8,
    /// The members' ranks in the job, ascending.
    #[pyo3(get)]
    ranks: Vec<u16>,
    /// The GIL orders it.
    interrupted: AtomicBool,
}

/// Refuses sizes that do not describe `bytes` exactly, with one size for each of `members`.
fn check_sizes(sizes: &[u64], members: usize, bytes: Bytes) -> PyResult<()> {
    let total = sizes.iter().try_fold(0u64, |total, size| total.checked_add(*size));
    if sizes.len() == members && total == Some(bytes.size as u64) {
        return Ok(());
    }
    let text = format!("{sizes:?} do not divide {} bytes among {members} members", bytes.size);
    Err(PyValueError::new_err(text))
}

impl Group {
    /// Runs a collective. One that was interrupted cannot be resumed, since the library has written
    /// part of the result to that call's buffer.
    #[inline]
    fn run(&self, py: Python<'_>, call: impl FnOnce(u64) -> Code + Send) -> PyResult<()> {
        if self.interrupted.load(Relaxed) {
            return Err(Error::new_err("an earlier collective on this group was interrupted"));
        }
        let outcome = blocking(py, None, call);
        if outcome.as_ref().is_err_and(|error| !error.is_instance_of::<Error>(py)) {
            self.interrupted.store(true, Relaxed);
        }
        outcome
    }

    /// Runs a collective on two arrays, which are kept for as long as the library may use them.
    fn on_arrays(
        &self,
        (send, receive): (Array<'_>, Array<'_>),
        check: impl FnOnce(Bytes, Bytes) -> PyResult<()>,
        run: impl FnOnce(*const u8, *mut u8, u64) -> Code + Send,
    ) -> PyResult<()> {
        let (from, to) = (Bytes::of(&send)?, Bytes::of_writable(&receive)?);
        check(from, to)?;
        let outcome = self.run(send.py(), |timeout| run(from.start(), to.start(), timeout));
        keep_on_error(outcome, (send, receive)).map(drop)
    }

    fn with_id(id: u8) -> PyResult<Self> {
        let mut size = 0;
        check(ffi::pgaspi_group_size(id, &mut size))?;
        let mut ranks = vec![0; size as usize];
        // SAFETY: there is room for every member, and nothing adds members to a committed group.
        check(unsafe { ffi::pgaspi_group_ranks(id, ranks.as_mut_ptr()) })?;
        Ok(Self { id, ranks, interrupted: AtomicBool::new(false) })
    }

    #[inline]
    fn allreduce_word(&self, py: Python<'_>, word: u64, op: &str, datatype: u32) -> PyResult<u64> {
        let (operation, mut word) = (array::operation(op)?, Box::new(word));
        let outcome = self.run(py, |timeout| {
            let word = (&raw mut *word).cast::<u8>();
            // SAFETY: it points to one element, which is kept.
            unsafe {
                ffi::pgaspi_rs_allreduce(word, word, 1, operation, datatype, self.id, timeout)
            }
        });
        keep_on_error(outcome, word).map(|word| *word)
    }
}

#[pymethods]
impl Group {
    /// The group of all ranks.
    #[new]
    fn new() -> PyResult<Self> {
        Self::with_id(GROUP_ALL)
    }

    fn split(&self, py: Python<'_>, colour: i32) -> PyResult<Self> {
        let mut id = 0;
        self.run(py, |timeout| ffi::pgaspi_rs_group_split(self.id, colour, &mut id, timeout))?;
        Self::with_id(id)
    }

    fn barrier(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        blocking(py, timeout, |timeout| ffi::pgaspi_barrier(self.id, timeout))
    }

    fn allreduce_float(&self, py: Python<'_>, value: f64, op: &str) -> PyResult<f64> {
        self.allreduce_word(py, value.to_bits(), op, array::DOUBLE).map(f64::from_bits)
    }

    fn allreduce_int(&self, py: Python<'_>, value: i64, op: &str) -> PyResult<i64> {
        self.allreduce_word(py, value as u64, op, array::LONG).map(|word| word as i64)
    }

    /// A reduction whose result goes to `root`, or to all; with `scan`, an inclusive prefix.
    fn reduce(
        &self,
        send: Array<'_>,
        receive: Array<'_>,
        op: &str,
        root: Option<u16>,
        scan: bool,
    ) -> PyResult<()> {
        let (operation, datatype) = (array::operation(op)?, array::datatype(&send.dtype())?);
        let (count, group) = (send.len() as u64, self.id);
        let check = |from: Bytes, to| check_sizes(&[from.size as u64], 1, to);
        // SAFETY: both arrays have the bytes of `count` elements, and `on_arrays` keeps them.
        self.on_arrays((send, receive), check, |from, to, timeout| unsafe {
            match root {
                Some(root) => ffi::pgaspi_rs_reduce(
                    from, to, count, operation, datatype, root, group, timeout,
                ),
                None if scan => {
                    ffi::pgaspi_rs_scan(from, to, count, operation, datatype, group, timeout)
                }
                None => {
                    ffi::pgaspi_rs_allreduce(from, to, count, operation, datatype, group, timeout)
                }
            }
        })
    }

    fn broadcast(&self, buffer: Array<'_>, root: u16) -> PyResult<()> {
        let mut own = 0;
        check(ffi::pgaspi_proc_rank(&mut own))?;
        let bytes = if own == root { Bytes::of(&buffer) } else { Bytes::of_writable(&buffer) }?;
        // SAFETY: the array has that many bytes, is writable where it is written, and is kept.
        let outcome = self.run(buffer.py(), |timeout| unsafe {
            ffi::pgaspi_rs_broadcast(bytes.start(), bytes.size as u64, root, self.id, timeout)
        });
        keep_on_error(outcome, buffer).map(drop)
    }

    fn allgatherv(&self, send: Array<'_>, receive: Array<'_>, sizes: Vec<u64>) -> PyResult<()> {
        let mut own = 0;
        check(ffi::pgaspi_proc_rank(&mut own))?;
        let check = |from, to| {
            check_sizes(&sizes, self.ranks.len(), to)?;
            let index = self.ranks.partition_point(|rank| *rank < own);
            check_sizes(&sizes[index..=index], 1, from)
        };
        // SAFETY: the sizes were checked against both arrays, which `on_arrays` keeps.
        self.on_arrays((send, receive), check, |from, to, timeout| unsafe {
            ffi::pgaspi_rs_allgatherv(from, to, sizes.as_ptr(), self.id, timeout)
        })
    }

    fn alltoallv(
        &self,
        send: Array<'_>,
        send_sizes: Vec<u64>,
        receive: Array<'_>,
        receive_sizes: Vec<u64>,
    ) -> PyResult<()> {
        let check = |from, to| {
            check_sizes(&send_sizes, self.ranks.len(), from)?;
            check_sizes(&receive_sizes, self.ranks.len(), to)
        };
        // SAFETY: the sizes were checked against both arrays, which `on_arrays` keeps.
        self.on_arrays((send, receive), check, |from, to, timeout| unsafe {
            ffi::pgaspi_rs_alltoallv(
                from,
                send_sizes.as_ptr(),
                to,
                receive_sizes.as_ptr(),
                self.id,
                timeout,
            )
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.id != GROUP_ALL {
            // It fails only after the job has ended, which has deleted the group already.
            ffi::pgaspi_group_delete(self.id);
        }
    }
}
