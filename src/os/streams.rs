//! The numbers of the standard streams.

use std::os::fd::{AsRawFd, IntoRawFd};

use rustix::fs::{Mode, OFlags, open};

/// Fills those that the program has closed, for good. Otherwise a socket or a memory file would get
/// the number, and with it whatever is printed. Reading and writing there fail as before.
pub fn reserve_closed() {
    let placeholder = || open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    while let Some(file) = placeholder().filter(|file| file.as_raw_fd() <= libc::STDERR_FILENO) {
        let _ = file.into_raw_fd();
    }
}
