//! The places where ranks listen for each other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::connection::Connection;
use crate::os::unix_socket::Peer;
use crate::os::unshared::Unshared;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The kernel cuts this down to its own limit.
const BACKLOG: i32 = 65535;
/// After this much silence, and as much again in probes, a host counts as gone.
const KEEPALIVE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// A name in this host's abstract namespace. Only the same user's connections count.
    Local(String),
    Tcp(SocketAddr),
}

impl Endpoint {
    /// A port on all of this host's addresses.
    pub fn any_address(port: u16) -> Self {
        let has_ipv6 = stream_socket(AddressFamily::INET6).is_ok();
        let any: IpAddr =
            if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        Self::Tcp((any, port).into())
    }

    pub fn listen(&self) -> io::Result<Unshared> {
        let socket = self.socket()?;
        match self {
            Self::Local(name) => net::bind(&socket, &abstract_address(name)?)?,
            Self::Tcp(address) => {
                if address.is_ipv6() {
                    sockopt::set_ipv6_v6only(&socket, false)?;
                }
                net::bind(&socket, address)?;
            }
        }
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }

    /// Starts to connect. A later failure shows when the connection is read.
    pub fn dial(&self) -> io::Result<Connection> {
        let socket = self.socket()?;
        let connecting = match self {
            Self::Local(name) => net::connect(&socket, &abstract_address(name)?),
            Self::Tcp(address) => net::connect(&socket, address),
        };
        match connecting {
            Ok(()) | Err(Errno::INPROGRESS) => connection(socket),
            Err(error) => Err(error.into()),
        }
    }

    fn socket(&self) -> io::Result<Unshared> {
        let Self::Tcp(address) = self else { return stream_socket(AddressFamily::UNIX) };
        let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
        let socket = stream_socket(family)?;
        // Neither an earlier init's connections nor a dialling socket may keep a port from us.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        Ok(socket)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(name) => write!(f, "the local socket @{name}"),
            Self::Tcp(any) if any.ip().is_unspecified() => write!(f, "TCP port {}", any.port()),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

/// The next connection that waits, if any. Only a lack of resources is an error.
pub fn accept(listener: &Unshared) -> io::Result<Option<Connection>> {
    match Unshared::new(|| net::accept_with(listener, FLAGS)) {
        Ok(socket) => Ok(connection(socket).ok()),
        Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(error.into()),
        Err(_) => Ok(None),
    }
}

fn connection(socket: Unshared) -> io::Result<Connection> {
    if net::getsockname(&socket)?.address_family() != AddressFamily::UNIX {
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
        sockopt::set_tcp_keepintvl(&socket, KEEPALIVE / 5)?;
        sockopt::set_tcp_keepcnt(&socket, 5)?;
    } else if !Peer::of(&socket)?.is_this_user() {
        return Err(io::Error::other("it belongs to another user"));
    }
    Ok(Connection::new(socket))
}

fn stream_socket(family: AddressFamily) -> io::Result<Unshared> {
    Ok(Unshared::new(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?)
}

fn abstract_address(name: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}
