//! The provider's descriptors. libfabric does not close them on exec, keep its TCP connections
//! alive, or say when descriptors run out.

use std::collections::HashSet;
use std::ffi::c_int;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Result;
use crate::error::ensure;
use crate::sync::lock;

/// Scanning may take this much time at once, and a tenth of all time after that.
const SCAN_ALLOWANCE: Duration = Duration::from_millis(20);

/// Raises the soft limit, as far as allowed, if a connection to each peer could exhaust it.
pub fn make_room(peers: usize) {
    /// For the program, and for the provider's and the failure detector's own needs.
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
fn inheritable() -> HashSet<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        // SAFETY: reading the flags of any number is harmless.
        .filter(|&descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == 0)
        .collect()
}

/// Runs `open`, and marks what it has opened. Files and pipes are another thread's.
pub fn opening<T>(open: impl FnOnce() -> T) -> T {
    let before = inheritable();
    let opened = open();
    for descriptor in inheritable().difference(&before) {
        let target = std::fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default();
        let kinds = ["socket:", "anon_inode:", "/dev/infiniband", "/dev/cxi", "/dev/hfi"];
        if kinds.iter().any(|kind| target.to_string_lossy().starts_with(kind)) {
            set_cloexec(*descriptor);
        }
    }
    opened
}

fn set_cloexec(descriptor: RawFd) {
    // SAFETY: it changes nothing but this flag.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Lets an idle end find out that the other has been reset. Until then its provider may refuse the
/// other's new connection. An outage is left to the failure detector, which gives up much sooner.
fn keep_alive(socket: BorrowedFd<'_>, link_timeout: Duration) -> Result<(), Errno> {
    /// The most that Linux allows.
    const UNANSWERED_MAX: u32 = 127;
    let period = link_timeout.clamp(Duration::from_secs(1), Duration::from_secs(3600));
    sockopt::set_tcp_keepidle(socket, period)?;
    sockopt::set_tcp_keepintvl(socket, period)?;
    sockopt::set_tcp_keepcnt(socket, UNANSWERED_MAX)?;
    sockopt::set_socket_keepalive(socket, true)
}

/// The port and the IP address in a `sockaddr`.
type SocketName = Vec<u8>;

fn socket_name(name: &[u8]) -> Option<SocketName> {
    let address = match c_int::from(u16::from_ne_bytes(*name.first_chunk()?)) {
        libc::AF_INET => name.get(4..8)?,
        libc::AF_INET6 => name.get(8..24)?,
        _ => return None,
    };
    Some([&name[2..4], address].concat())
}

/// Finds the sockets that a provider opens later. One end of each is an endpoint's name.
pub struct Sockets {
    /// It orders nothing: a scan that begins later sees the socket.
    scan_due: AtomicBool,
    endpoints: Mutex<HashSet<SocketName>>,
    /// Held during a scan. The time spent scanning has been paid off by then.
    paid_until: Mutex<Instant>,
    link_timeout: Duration,
}

impl Sockets {
    pub fn new(link_timeout: Duration) -> Self {
        let (endpoints, paid_until) = (Mutex::default(), Mutex::new(Instant::now()));
        Self { scan_due: AtomicBool::new(false), endpoints, paid_until, link_timeout }
    }

    pub fn add_endpoint(&self, name: &[u8]) {
        lock(&self.endpoints).extend(socket_name(name));
    }

    pub fn note_connection(&self) {
        self.scan_due.store(true, Relaxed);
    }

    #[inline]
    pub fn is_scan_due(&self) -> bool {
        self.scan_due.load(Relaxed)
    }

    /// Sets up the new sockets, or leaves that for later: with thousands of peers, one scan serves
    /// many. The caller holds no lock of the transport.
    #[cold]
    pub fn scan(&self) {
        let Ok(mut paid_until) = self.paid_until.try_lock() else { return };
        let start = Instant::now();
        if *paid_until > start + 10 * SCAN_ALLOWANCE {
            return;
        }
        self.scan_due.store(false, Relaxed);
        for descriptor in inheritable() {
            let is_ours = [libc::getsockname, libc::getpeername].iter().any(|ask| {
                let mut name = [0_u8; size_of::<libc::sockaddr_storage>()];
                let mut length = name.len() as libc::socklen_t;
                // SAFETY: `name` has `length` bytes, and the kernel needs no alignment.
                let status = unsafe { ask(descriptor, name.as_mut_ptr().cast(), &mut length) };
                let name = socket_name(&name).filter(|_| status == 0);
                name.is_some_and(|name| lock(&self.endpoints).contains(&name))
            });
            if is_ours {
                set_cloexec(descriptor);
                // SAFETY: it was open a moment ago. If the provider has closed it since, the calls
                // fail, or at worst turn keep-alives on for another socket.
                let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
                let _ = keep_alive(socket, self.link_timeout);
            }
        }
        *paid_until = start.max(*paid_until) + 10 * start.elapsed();
    }
}
