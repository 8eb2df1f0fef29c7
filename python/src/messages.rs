//! Tagged messages of bytes.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::call::{blocking, check};
use crate::ffi::{self, Message};
use crate::staging::with_staging;

#[pyfunction]
pub fn send(py: Python<'_>, bytes: &[u8], rank: u16, tag: u64) -> PyResult<()> {
    with_staging(bytes.len(), |staging| {
        // SAFETY: the staging segment has at least that many bytes, and only this call uses it.
        unsafe { staging.memory.address().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        let (segment, size) = (staging.id, bytes.len() as u64);
        blocking(py, None, |timeout| ffi::pgaspi_rs_send(segment, 0, size, rank, tag, timeout))
    })
}

/// The sender, tag and size of the message that `receive` would take.
#[pyfunction]
pub fn probe(
    py: Python<'_>,
    source: u16,
    tag: u64,
    ignore: u64,
    timeout: Option<f64>,
) -> PyResult<(u16, u64, u64)> {
    let mut found = Message::default();
    blocking(py, timeout, |timeout| {
        ffi::pgaspi_rs_probe(source, tag, ignore, &mut found, timeout)
    })?;
    Ok((found.source, found.tag, found.size))
}

#[pyfunction]
pub fn receive<'py>(
    py: Python<'py>,
    source: u16,
    tag: u64,
    ignore: u64,
    timeout: Option<f64>,
) -> PyResult<Bound<'py, PyBytes>> {
    loop {
        let (sender, tag, size) = probe(py, source, tag, ignore, timeout)?;
        let bytes = with_staging(size as usize, |staging| {
            let (segment, mut found) = (staging.id, Message::default());
            // Ctrl-C must not end this call, which would lose a message that is half copied.
            let code = py
                .detach(|| ffi::pgaspi_rs_receive(segment, 0, size, sender, tag, 0, &mut found, 0));
            if matches!(code, ffi::TIMEOUT | ffi::INV_COMMSIZE) {
                // Another thread has taken the message since the probe.
                return Ok(None);
            }
            check(code)?;
            // SAFETY: the message lies in the staging segment, which only this call uses.
            let bytes = unsafe {
                std::slice::from_raw_parts(staging.memory.address(), found.size as usize)
            };
            Ok(Some(PyBytes::new(py, bytes)))
        })?;
        if let Some(bytes) = bytes {
            return Ok(bytes);
        }
    }
}
