//! The standard streams.

use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::Once;

use rustix::fs::{Mode, OFlags, open};

/// Fills those that the program has closed, for good. Otherwise a socket or a memory file would get
/// the number, and with it whatever is printed. Reading and writing there fail as before.
pub fn reserve_closed() {
    let placeholder = || open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    while let Some(file) = placeholder().filter(|file| file.as_raw_fd() <= libc::STDERR_FILENO) {
        let _ = file.into_raw_fd();
    }
}

/// Makes C's `stdout` write each line at once, as it does on a terminal, so that a signal loses
/// none. A stream that has no buffer stays so. Only the first call acts.
pub fn flush_stdout_by_line() {
    const SIZE: usize = libc::BUFSIZ as usize;
    static mut BUFFER: [libc::c_char; SIZE] = [0; SIZE];
    static ONCE: Once = Once::new();
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: only the C library uses the buffer, and this library is never unloaded. glibc lets a
    // stream that is in use change its buffer, and first writes out what it holds.
    ONCE.call_once(|| unsafe {
        // Without a new buffer, `puts` would not notice the change on a stream that has been used.
        if __fbufsize(stdout) != 1 {
            libc::setvbuf(stdout, (&raw mut BUFFER).cast(), libc::_IOLBF, SIZE);
        }
    });
}
