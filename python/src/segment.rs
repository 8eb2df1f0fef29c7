//! A segment of this rank: its memory and its notifications.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gaspi_rs::bindings::SegmentMemory;
use numpy::PyArrayDescr;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{self, Array};
use crate::call::{blocking, check};
use crate::ffi;

#[pyclass(frozen, weakref, module = "gaspi._native")]
pub struct Segment {
    id: u8,
    memory: SegmentMemory,
    /// Set once the id may name another segment. The GIL orders it.
    retired: AtomicBool,
}

impl Segment {
    #[inline]
    pub fn id(&self) -> PyResult<u8> {
        match self.retired.load(Relaxed) {
            true => Err(PyValueError::new_err("the segment is closed")),
            false => Ok(self.id),
        }
    }
}

#[pymethods]
impl Segment {
    /// Collective over `group`.
    #[new]
    fn new(py: Python<'_>, id: u8, size: u64, group: u8) -> PyResult<Self> {
        blocking(py, None, |timeout| ffi::pgaspi_segment_create(id, size, group, timeout, 1))?;
        Ok(Self { id, memory: array::memory_of(id)?, retired: AtomicBool::new(false) })
    }

    /// Frees an id. Arrays on its segment stay valid.
    #[staticmethod]
    fn delete(py: Python<'_>, id: u8) -> PyResult<()> {
        check(py.detach(|| ffi::pgaspi_segment_delete(id)))
    }

    fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    fn array<'py>(
        &self,
        shape: Vec<usize>,
        dtype: &Bound<'py, PyArrayDescr>,
    ) -> PyResult<Array<'py>> {
        array::on_segment(&self.memory, &shape, dtype)
    }

    /// Takes one of `count` notifications from `first`, and gives its id and value.
    fn take(
        &self,
        py: Python<'_>,
        first: u32,
        count: u32,
        timeout: Option<f64>,
    ) -> PyResult<(u32, u32)> {
        let (segment, mut id, mut value) = (self.id()?, first, 0);
        if count == 1 {
            check(ffi::pgaspi_notify_reset(segment, id, &mut value))?;
        }
        // Another thread may reset the notification first.
        while value == 0 {
            blocking(py, timeout, |timeout| {
                ffi::pgaspi_notify_waitsome(segment, first, count.max(1), &mut id, timeout)
            })?;
            check(ffi::pgaspi_notify_reset(segment, id, &mut value))?;
        }
        Ok((id, value))
    }
}
