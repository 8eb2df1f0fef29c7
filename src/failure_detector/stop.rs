//! Telling the detector's thread to end.

use std::os::fd::OwnedFd;

use rustix::io;

/// How the thread is to end. It travels as the count of an eventfd.
#[derive(Clone, Copy)]
pub enum Stop {
    Leave,
    /// It closes its sockets, which looks like a death.
    Abandon,
    Abort {
        status: u8,
    },
}

impl Stop {
    /// To be called once for an eventfd, since counts add up.
    pub fn signal(self, event: &OwnedFd) {
        let count = match self {
            Self::Leave => 1,
            Self::Abandon => 2,
            Self::Abort { status } => 256 + u64::from(status),
        };
        io::write(event, &count.to_ne_bytes()).expect("one count fits into an eventfd");
    }

    pub fn take(event: &OwnedFd) -> Option<Self> {
        let mut count = [0; 8];
        io::read(event, &mut count).ok()?;
        Some(match u64::from_ne_bytes(count) {
            1 => Self::Leave,
            2 => Self::Abandon,
            count => Self::Abort { status: count as u8 },
        })
    }
}
