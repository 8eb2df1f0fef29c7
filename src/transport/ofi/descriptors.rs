//! The provider's descriptors. libfabric neither closes them on exec nor says when they run out.

use std::collections::HashSet;
use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Result;
use crate::error::ensure;

/// Scanning may take this much time at once, and a tenth of all time after that.
const SCAN_ALLOWANCE: Duration = Duration::from_millis(20);

/// Raises the soft limit, as far as allowed, if a connection to each peer could exhaust it.
pub fn make_room(peers: usize) {
    /// For the program, and for the provider's and the mesh's own needs.
    const OTHERS: u64 = 512;
    let (limit, wanted) = (getrlimit(Resource::Nofile), peers as u64 + OTHERS);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(limit.maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        // If this fails, the call that runs out of descriptors says so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

/// Fails unless the process could open `count` more descriptors.
pub fn require_spare(count: usize) -> Result<()> {
    let spare: Result<Vec<_>, _> = (0..count).map(|_| eventfd(0, EventfdFlags::CLOEXEC)).collect();
    ensure!(
        !matches!(spare, Err(Errno::MFILE | Errno::NFILE)),
        TooManyFiles,
        "too many open files: libfabric needs a dozen descriptors, and on TCP one for each rank \
         that this one talks to; raise ulimit -n"
    );
    Ok(())
}

/// The descriptors that a program started by `exec` would get.
pub fn inheritable() -> HashSet<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        // SAFETY: reading the flags of any number is harmless.
        .filter(|&descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == 0)
        .collect()
}

/// Marks what has been opened since `before`, except for files, which are the program's.
pub fn seal_new(before: &HashSet<RawFd>) {
    for descriptor in inheritable().difference(before) {
        let target = std::fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default();
        if target.is_relative() || target.starts_with("/dev/infiniband") {
            close_on_exec(*descriptor);
        }
    }
}

fn close_on_exec(descriptor: RawFd) {
    // SAFETY: it changes nothing but this flag.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// The port and the IP address in a `sockaddr`.
type Place = Vec<u8>;

fn place(name: &[u8]) -> Option<Place> {
    let address = match c_int::from(u16::from_ne_bytes(*name.first_chunk()?)) {
        libc::AF_INET => name.get(4..8)?,
        libc::AF_INET6 => name.get(8..24)?,
        _ => return None,
    };
    Some([&name[2..4], address].concat())
}

/// Finds the connections that a provider on IP opens later: one end of each is an endpoint's name.
pub struct Sockets {
    endpoints: HashSet<Place>,
    /// The time spent scanning has been paid off by then.
    paid_until: Instant,
    warned: bool,
}

impl Sockets {
    pub fn new(own_name: &[u8]) -> Self {
        let endpoints = place(own_name).into_iter().collect();
        Self { endpoints, paid_until: Instant::now(), warned: false }
    }

    /// Fails, once, if the provider could not accept a connection.
    pub fn check_spare(&mut self) -> Result<()> {
        if self.warned { Ok(()) } else { require_spare(1).inspect_err(|_| self.warned = true) }
    }

    pub fn add_peer(&mut self, name: &[u8]) {
        self.endpoints.extend(place(name));
    }

    /// False if it must be called again: with thousands of peers, one scan serves many.
    #[cold]
    pub fn seal(&mut self) -> bool {
        let start = Instant::now();
        if self.paid_until > start + 10 * SCAN_ALLOWANCE {
            return false;
        }
        for descriptor in inheritable() {
            let is_ours = [libc::getsockname, libc::getpeername].iter().any(|ask| {
                let mut name = [0_u8; size_of::<libc::sockaddr_storage>()];
                let mut length = name.len() as libc::socklen_t;
                // SAFETY: `name` has `length` bytes, and the kernel needs no alignment.
                let status = unsafe { ask(descriptor, name.as_mut_ptr().cast(), &mut length) };
                status == 0 && place(&name).is_some_and(|end| self.endpoints.contains(&end))
            });
            if is_ours {
                close_on_exec(descriptor);
            }
        }
        self.paid_until = self.paid_until.max(start) + 10 * start.elapsed();
        true
    }
}
