//! Where the text of `gaspi_printf` ends up.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};

use crate::{log, settings};

/// Hands `text` to a `gaspi_logger` on this host, or writes it to stderr if none listens.
pub fn deliver(text: &[u8]) {
    if send(text).is_err() {
        log::raw(text);
    }
}

/// A socket for each message: a refusal then belongs to this message, whatever other threads send,
/// and a logger may come and go while the job runs.
fn send(text: &[u8]) -> io::Result<()> {
    let port = settings::LOGGER_PORT.get().map_err(io::Error::other)?;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.set_nonblocking(true)?;
    socket.connect((Ipv4Addr::LOCALHOST, port.get()))?;
    // With no listener, the kernel may have given this very port to the socket.
    if socket.local_addr()?.port() == port.get() {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    socket.send(text)?;
    // On loopback, the kernel's "port unreachable" has arrived by the time `send` returns.
    socket.take_error()?.map_or(Ok(()), Err)
}
