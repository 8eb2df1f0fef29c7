//! Messages on a socket that does not block.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, getsockname, recv, send};

use crate::bootstrap::frame::{self, Decoder};
use crate::os::unshared::Unshared;
use crate::wire::Wire;

/// Sends everything, waiting for room if it must, and raises no SIGPIPE.
pub fn send_all(socket: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match send(&socket, bytes, SendFlags::NOSIGNAL) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(Errno::AGAIN | Errno::INTR) => wait_for(&socket, PollFlags::OUT)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn wait_for(socket: impl AsFd, event: PollFlags) -> io::Result<()> {
    match poll(&mut [PollFd::new(&socket, event)], None) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub struct Connection {
    socket: Unshared,
    decoder: Decoder,
}

impl Connection {
    pub fn new(socket: Unshared) -> Self {
        Self { socket, decoder: Decoder::default() }
    }

    pub fn send(&self, message: &impl Wire) -> io::Result<()> {
        send_all(self, &frame::encode(message))
    }

    pub fn receive<T: Wire>(&mut self) -> io::Result<T> {
        loop {
            match self.try_receive(frame::LENGTH_MAX)? {
                Some(message) => return Ok(message),
                None => wait_for(&self, PollFlags::IN)?,
            }
        }
    }

    /// The next message if all of it is here. Another may wait behind it, unseen by `poll`.
    pub fn try_receive<T: Wire>(&mut self, length_max: usize) -> io::Result<Option<T>> {
        let mut chunk = [0; 16 << 10];
        loop {
            if let Some(message) = self.decoder.next(length_max)? {
                return Ok(Some(message));
            }
            match recv(&self.socket, &mut chunk, RecvFlags::empty()) {
                Ok((0, _)) => return Err(io::Error::other("the connection was closed")),
                Ok((count, _)) => self.decoder.push(&chunk[..count]),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// This end's address, if the other end may be on another host.
    pub fn outward_address(&self) -> Option<IpAddr> {
        let address = SocketAddr::try_from(getsockname(self).ok()?).ok()?.ip().to_canonical();
        (!address.is_loopback()).then_some(address)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
