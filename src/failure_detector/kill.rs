//! Ending a rank on another node, whatever state either rank is in.
//!
//! The order is one datagram. A stopped rank reads nothing, so its kernel is told to continue it
//! when a datagram arrives, and to drop every datagram but the right one.

use std::ffi::c_int;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::os::unshared::Unshared;

/// What only the ranks of the job know, and differs for each victim.
pub type KillToken = [u8; 16];

/// Ends the process as `proc_kill` promises: at once, and with no handler or exit hook.
pub fn die() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(255) }
}

/// It orders nothing.
static IS_ABORTING: AtomicBool = AtomicBool::new(false);

/// Never returns once the job is being aborted. A call that fails then, because another rank has
/// ended first, must not send the program into its error handling.
pub fn stay_if_aborting() {
    while IS_ABORTING.load(Relaxed) {
        std::thread::sleep(std::time::Duration::MAX);
    }
}

/// Ends the process as a part of an aborted job. It first gives the other ranks time to hear of the
/// abort, or their programs would take its end for a failure and exit with another status.
pub fn exit_aborted(status: u8) -> ! {
    IS_ABORTING.store(true, Relaxed);
    std::thread::sleep(Duration::from_millis(250));
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

/// How a rank is to end. In a datagram it is the token, followed by the status if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Die,
    Abort { status: u8 },
}

/// The datagram may get lost.
pub fn send(token: &KillToken, order: Order, to: SocketAddr) {
    let mut datagram = [0; 17];
    datagram[..16].copy_from_slice(token);
    let length = match order {
        Order::Die => 16,
        Order::Abort { status } => {
            datagram[16] = status;
            17
        }
    };
    if let Ok(socket) = datagram_socket(to.ip()) {
        let _ = net::sendto(&socket, &datagram[..length], SendFlags::empty(), &to);
    }
}

/// Where this rank takes the order.
pub struct KillPort {
    socket: Unshared,
    number: u16,
    token: KillToken,
}

impl KillPort {
    /// Binds a port that the kernel picks.
    pub fn open(host: IpAddr, token: KillToken) -> io::Result<Self> {
        let socket = Unshared::new(|| datagram_socket(host))?;
        // Before the bind, so that nothing else is ever queued.
        admit_only(socket.as_fd(), &token)?;
        net::bind(&socket, &SocketAddr::new(host, 0))?;
        let number = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
        Ok(Self { socket, number, token })
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    /// Makes a datagram raise SIGCONT for the calling thread. That continues the whole process
    /// even though the thread blocks the signal, and so runs no handler of the program.
    pub fn continue_on_arrival(&self) -> io::Result<()> {
        // The libc crate lacks these three.
        const F_SETSIG: c_int = 10;
        const F_SETOWN_EX: c_int = 15;
        const F_OWNER_TID: c_int = 0;
        let file = self.as_fd().as_raw_fd();
        let owner = [F_OWNER_TID, rustix::thread::gettid().as_raw_nonzero().get()];
        // SAFETY: the socket is open, and `owner` has the layout of `f_owner_ex`.
        unsafe {
            check(libc::fcntl(file, F_SETOWN_EX, owner.as_ptr()))?;
            check(libc::fcntl(file, F_SETSIG, libc::SIGCONT))?;
            check(libc::fcntl(file, libc::F_SETFL, libc::O_NONBLOCK | libc::O_ASYNC))
        }
    }

    /// Takes one datagram, if there is one.
    pub fn take_order(&self) -> Option<Order> {
        let mut datagram = [0; 17];
        let (length, _) = net::recv(&self.socket, &mut datagram, RecvFlags::empty()).ok()?;
        let status = datagram[..length].strip_prefix(&self.token)?.first();
        Some(status.map_or(Order::Die, |&status| Order::Abort { status }))
    }
}

impl AsFd for KillPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn datagram_socket(host: IpAddr) -> rustix::io::Result<OwnedFd> {
    let family = if host.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// Keeps a stranger from continuing a rank that was stopped on purpose.
fn admit_only(socket: BorrowedFd<'_>, token: &KillToken) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    const UDP_HEADER: u32 = 8;
    let step = |code: u32, skip_if_true, k| libc::sock_filter {
        code: code as u16,
        jt: skip_if_true,
        jf: 0,
        k,
    };
    let compare = |(word, offset): (&[u8; 4], u32)| {
        [
            step(BPF_LD | BPF_W | BPF_ABS, 0, offset),
            step(BPF_JMP | BPF_JEQ, 1, u32::from_be_bytes(*word)),
            step(BPF_RET, 0, 0),
        ]
    };
    let words = token.as_chunks().0.iter().zip((UDP_HEADER..).step_by(4));
    let mut steps: Vec<_> = words.flat_map(compare).chain([step(BPF_RET, 0, u32::MAX)]).collect();
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the pointer and the size are those of `program`, whose steps the kernel copies.
    check(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_FILTER,
            (&raw const program).cast(),
            size_of_val(&program) as libc::socklen_t,
        )
    })
}

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, UdpSocket};

    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    #[test]
    fn the_kernel_drops_all_but_the_token() {
        let (host, token) = (Ipv4Addr::LOCALHOST.into(), *b"0123456789abcdef");
        let port = KillPort::open(host, token).unwrap();
        let address = SocketAddr::new(host, port.number());
        for index in 0..token.len() {
            let mut forged = token;
            forged[index] ^= 1;
            send(&forged, Order::Die, address);
            UdpSocket::bind((host, 0)).unwrap().send_to(&token[..index], address).unwrap();
        }
        send(&token, Order::Abort { status: 3 }, address);
        let patience = Duration::from_secs(30).try_into().unwrap();
        poll(&mut [PollFd::new(&port, PollFlags::IN)], Some(&patience)).unwrap();
        assert_eq!(
            port.take_order(),
            Some(Order::Abort { status: 3 }),
            "something else came first"
        );
    }
}
