//! A page of shared memory on which a rank's sleeping threads say what they wait for.

use std::os::fd::BorrowedFd;
use std::time::Duration;

/// One waiting thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub thread: u32,
    pub waited: Duration,
    /// The call and what it lacks: "barrier on group 1: ranks 2, 5 have not arrived".
    pub text: String,
}

/// Reads the board of a rank on this host, which may be stopped or dead.
pub fn read(_board: BorrowedFd<'_>) -> Vec<Notice> {
    Vec::new()
}
