//! Passing descriptors from one rank of a node to the others, over an abstract Unix socket.
//!
//! Whichever rank binds the socket's name first is the server.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use crate::os::unix_socket::{self, Peer};
use crate::os::unshared::Unshared;

/// Connections that the server holds open. A client that is turned away connects again.
const WAITING_MAX: usize = 8;
/// How long a connection may keep its place while others queue, without showing the secret.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const PAUSE: Duration = Duration::from_millis(1);
/// Bounds the wait for room among the user's descriptors in flight.
const ATTEMPTS_MAX: u32 = 10_000;

pub enum Role {
    Server(FdServer),
    /// With the descriptors that the server gave.
    Client(Vec<OwnedFd>),
}

/// Becomes the server if there is none, and otherwise waits for its descriptors.
pub fn serve_or_fetch(name: &str, secret: &[u8; 32]) -> io::Result<Role> {
    for _ in 0..ATTEMPTS_MAX {
        match Unshared::new(|| unix_socket::listen(name).map(OwnedFd::from)) {
            Ok(listener) => return Ok(Role::Server(FdServer { listener, secret: *secret })),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
        match fetch(name, secret)? {
            Some(files) => return Ok(Role::Client(files)),
            None => std::thread::sleep(PAUSE),
        }
    }
    Err(io::Error::other("another rank keeps refusing; the limit on open files may be too low"))
}

/// `None` if the server has gone, does not listen yet, or cannot send at the moment.
fn fetch(name: &str, secret: &[u8; 32]) -> io::Result<Option<Vec<OwnedFd>>> {
    let stream = match unix_socket::connect(name) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
        stream => stream?,
    };
    if !Peer::of(&stream)?.is_this_user() {
        return Err(io::Error::other("another user holds the socket"));
    }
    let asked = unix_socket::send(&stream, secret, &[]);
    match asked.and_then(|()| unix_socket::receive(&stream, &mut [0])) {
        Ok(reply) if reply.files_lost => Err(Errno::MFILE.into()),
        Ok(reply) if reply.length == 1 => Ok(Some(reply.files)),
        _ => Ok(None),
    }
}

/// Clients queue from the moment that it exists.
pub struct FdServer {
    listener: Unshared,
    secret: [u8; 32],
}

impl FdServer {
    /// Gives `files` to every process of this user that shows the secret, until `stop` is readable.
    pub fn serve(self, files: &[BorrowedFd<'_>], stop: BorrowedFd<'_>) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&self.listener, true)?;
        let mut waiting = VecDeque::<UnixStream>::new();
        loop {
            let full = waiting.len() >= WAITING_MAX;
            let accepting = if full { PollFlags::empty() } else { PollFlags::IN };
            let mut watched =
                vec![PollFd::new(&stop, PollFlags::IN), PollFd::new(&self.listener, accepting)];
            watched.extend(waiting.iter().map(|stream| PollFd::new(stream, PollFlags::IN)));
            let ready =
                rustix::io::retry_on_intr(|| poll(&mut watched, full.then_some(&PATIENCE)))?;
            if !watched[0].revents().is_empty() {
                return Ok(());
            }
            let has_client = watched[1].revents().contains(PollFlags::IN);
            if ready == 0 {
                waiting.pop_front();
            }
            waiting.retain(|stream| !answer(stream, files, &self.secret));
            if has_client {
                match accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                    Ok(stream) if Peer::of(&stream)?.is_this_user() => {
                        waiting.push_back(stream.into())
                    }
                    Err(Errno::MFILE) => drop(waiting.pop_front().ok_or(Errno::MFILE)?),
                    _ => {}
                }
            }
        }
    }
}

/// Returns false if the request has not come yet.
fn answer(stream: &UnixStream, files: &[BorrowedFd<'_>], secret: &[u8; 32]) -> bool {
    let mut shown = [0; 32];
    match unix_socket::receive(stream, &mut shown) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
        // This fails while too many of the user's descriptors are in flight. The rank asks again.
        Ok(request) if request.length == shown.len() && shown == *secret => {
            let _ = unix_socket::send(stream, &[files.len() as u8], files);
        }
        _ => {}
    }
    let _ = stream.shutdown(Shutdown::Both);
    true
}
