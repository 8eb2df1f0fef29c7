//! Calling the library from Python: exceptions, the GIL and Ctrl-C.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use pyo3::exceptions::{PyRuntimeError, PyTimeoutError, PyValueError};
use pyo3::prelude::*;

use crate::ffi::{self, Code};

pyo3::create_exception!(
    gaspi,
    Error,
    PyRuntimeError,
    "A failure of the library, with its message."
);

thread_local! {
    /// Whether this thread is in a wait that a signal may end.
    static INTERRUPTIBLE: Cell<bool> = const { Cell::new(false) };
    /// What a signal handler has raised during that wait.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs Python's signal handlers. The library calls it whenever a waiting thread wakes from sleep.
pub fn is_interrupted() -> bool {
    if !INTERRUPTIBLE.get() {
        return false;
    }
    let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) else { return false };
    INTERRUPTION.set(Some(error));
    true
}

#[inline]
pub fn check(code: Code) -> PyResult<()> {
    if code == ffi::SUCCESS { Ok(()) } else { Err(exception(code)) }
}

#[cold]
fn exception(code: Code) -> PyErr {
    if code == ffi::TIMEOUT {
        return INTERRUPTION.take().unwrap_or_else(|| PyTimeoutError::new_err("the time is up"));
    }
    let mut text = c"".as_ptr();
    ffi::pgaspi_rs_last_error(&mut text);
    // SAFETY: the library gives a C string that lasts until this thread's next failed call.
    Error::new_err(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Runs `call` without the GIL, and gives `None` if it times out.
pub fn poll(py: Python<'_>, call: impl FnOnce() -> Code + Send) -> PyResult<Option<()>> {
    match py.detach(call) {
        ffi::TIMEOUT => Ok(None),
        code => check(code).map(Some),
    }
}

/// Runs a call that may wait, without the GIL. `call` gets the timeout in milliseconds.
#[inline]
pub fn blocking(
    py: Python<'_>,
    seconds: Option<f64>,
    call: impl FnOnce(u64) -> Code + Send,
) -> PyResult<()> {
    let timeout = match seconds {
        None => ffi::BLOCK,
        Some(seconds) if seconds >= 0.0 => (seconds * 1e3).ceil() as u64,
        Some(seconds) => return Err(PyValueError::new_err(format!("a timeout of {seconds} s"))),
    };
    check(py.detach(|| {
        let outer = INTERRUPTIBLE.replace(true);
        let code = call(timeout);
        INTERRUPTIBLE.set(outer);
        code
    }))
}

/// This thread's queue. Threads take the queues in turn, so that few of them share one.
#[inline]
pub fn queue() -> u8 {
    // Only counts, so it orders nothing.
    static NEXT: AtomicU8 = AtomicU8::new(0);
    thread_local!(static QUEUE: u8 = NEXT.fetch_add(1, Relaxed) % ffi::QUEUES);
    QUEUE.with(|queue| *queue)
}

/// Posts to `queue`, waiting for room if it is full.
#[inline]
pub fn post(queue: u8, mut post: impl FnMut() -> Code) -> Code {
    loop {
        match post() {
            ffi::QUEUE_FULL => match ffi::pgaspi_wait(queue, ffi::BLOCK) {
                ffi::SUCCESS => {}
                code => return code,
            },
            code => return code,
        }
    }
}

/// Runs `posts` on this thread's queue, and completes them.
#[inline]
pub fn transfer(py: Python<'_>, posts: impl FnOnce(u8) -> Code + Send) -> PyResult<()> {
    let queue = queue();
    blocking(py, None, |timeout| match posts(queue) {
        ffi::SUCCESS => ffi::pgaspi_wait(queue, timeout),
        code => code,
    })
}

/// After a failure or Ctrl-C the library may still use a call's buffer, so it is never freed.
pub fn keep_on_error<T>(outcome: PyResult<()>, buffer: T) -> PyResult<T> {
    match outcome {
        Ok(()) => Ok(buffer),
        Err(error) => {
            std::mem::forget(buffer);
            Err(error)
        }
    }
}
