//! The message of each thread's last failed call.
//!
//! Nothing here has a Rust destructor, since those run before the program's exit handlers.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use once_cell::sync::Lazy;

use super::enums::gaspi_return_t;
use crate::{Error, ErrorKind};

thread_local! {
    /// The last failure, if it had no cause. Programs poll for such results, also in signal
    /// handlers, so their text is made only on request.
    static UNFORMATTED: Cell<Option<(&'static str, ErrorKind)>> = const { Cell::new(None) };
}

/// Holds each thread's message, from `malloc`. The C library frees it when the thread ends.
static KEY: Lazy<Option<libc::pthread_key_t>> = Lazy::new(|| {
    let mut key = 0;
    // SAFETY: `key` is writable, and only `store` sets values, which come from `strndup`.
    (unsafe { libc::pthread_key_create(&mut key, Some(libc::free)) } == 0).then_some(key)
});

/// The text for a failure of `function`.
pub fn message(function: &str, error: &Error) -> String {
    let code = gaspi_return_t::from(error.kind());
    match error.cause() {
        Some(cause) => format!("{function}: {cause} ({code:?})"),
        None => format!("{function}: {error} ({code:?})"),
    }
}

/// Makes `error` this thread's last failure.
pub fn record(function: &'static str, error: &Error) {
    UNFORMATTED.set(error.cause().is_none().then_some((function, error.kind())));
    if error.cause().is_some() {
        store(&message(function, error));
    }
}

/// A C string that is valid until this thread fails again or ends. It is empty if no call has failed.
pub fn text() -> *const c_char {
    const NONE: &CStr = c"";
    if let Some((function, kind)) = UNFORMATTED.take() {
        store(&message(function, &kind.into()));
    }
    // SAFETY: the key exists.
    let stored = KEY.map(|key| unsafe { libc::pthread_getspecific(key) });
    stored.filter(|text| !text.is_null()).map_or(NONE.as_ptr(), |text| text.cast_const().cast())
}

fn store(message: &str) {
    let Some(key) = *KEY else { return };
    // SAFETY: the key exists, its old value is null or from `strndup`, and `strndup` reads no more
    // than the string's bytes.
    unsafe {
        let old = libc::pthread_getspecific(key);
        let new = libc::strndup(message.as_ptr().cast(), message.len()).cast();
        libc::free(if libc::pthread_setspecific(key, new) == 0 { old } else { new });
    }
}
