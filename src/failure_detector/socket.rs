//! Non-blocking TCP sockets that fail once the other host has been silent for too long.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::{self, Errno};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::os::unshared::Unshared;
use crate::{Error, ErrorKind, Result};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct ListenSocket {
    socket: Unshared,
    address: SocketAddr,
    patience: Duration,
}

impl ListenSocket {
    /// Listens on a port that the kernel picks.
    pub fn open(host: IpAddr, patience: Duration) -> Result<Self> {
        let host = host.to_canonical();
        let open = || {
            let socket = stream(host, patience)?;
            net::bind(&socket, &SocketAddr::new(host, 0))?;
            // Callers of a stopped rank wait in the backlog. A full one looks like a silent host.
            net::listen(&socket, i32::MAX)?;
            let address = net::getsockname(&socket)?.try_into()?;
            io::Result::Ok(Self { socket, address, patience })
        };
        open().map_err(|error| {
            Error::os(ErrorKind::Control, format_args!("listening on {host}"), error)
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How long another host may be silent.
    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// The connection inherits the listener's options.
    pub fn accept(&self) -> io::Result<Unshared> {
        Unshared::new(|| net::accept_with(&self.socket, FLAGS))
    }
}

impl AsFd for ListenSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Begins to connect. The first send or receive after that gives the outcome.
pub fn dial(address: SocketAddr, patience: Duration) -> io::Result<Unshared> {
    let socket = stream(address.ip(), patience)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

/// Whether an error means that packets do not get through. The kernel reports the last complaint
/// from the network in place of a timeout.
pub fn is_silence(error: Errno) -> bool {
    use Errno as E;
    [E::TIMEDOUT, E::HOSTUNREACH, E::NETUNREACH, E::HOSTDOWN, E::NETDOWN, E::NONET].contains(&error)
}

fn stream(host: IpAddr, patience: Duration) -> io::Result<Unshared> {
    const SECOND: Duration = Duration::from_secs(1);
    let family = if host.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = Unshared::new(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    // The peer's kernel answers keep-alives, even while the peer is stopped.
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, (patience / 4).clamp(SECOND, 60 * SECOND))?;
    sockopt::set_tcp_keepintvl(&socket, SECOND)?;
    sockopt::set_tcp_user_timeout(&socket, patience.as_millis() as u32)?;
    Ok(socket)
}
