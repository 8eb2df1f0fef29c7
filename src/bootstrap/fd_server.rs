//! Which ranks share a node, and how they pass descriptors.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{hosts, token};
use crate::error::ensure;
use crate::os::unix_socket::{self, FILES_MAX, Peer};
use crate::{Error, ErrorKind, Result, os};

/// Connections that a counter holds open. One that is turned away comes again.
const WAITING_MAX: usize = 8;
/// How long a connection may keep its place while others queue, without showing the secret.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const PAUSE: Duration = Duration::from_millis(1);
/// Bounds the wait for room among the user's descriptors in flight.
const ATTEMPTS_MAX: u32 = 10_000;

/// Equal for processes that reach each other's abstract sockets and may use each other's memory:
/// the same running kernel, network namespace and user. Host names prove neither way.
pub fn identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let kernel = boot.unwrap_or_else(|_| hosts::own_name());
    let network = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
    format!("{} {network} {}", kernel.trim(), rustix::process::geteuid().as_raw())
}

pub(super) fn socket_name(counter: u128, offer: u32) -> String {
    format!("gaspi-rs/node/{counter:032x}/{offer}")
}

/// Where a node's lowest rank hands out descriptors. Each offer has a socket, which listens before
/// any rank can ask for it, so a refused connection always means that this rank has gone or failed.
pub struct FdServer {
    id: u128,
    next: Listener,
    offers: Vec<Offer>,
}

/// Refuses connections once dropped, even if a forked child has a copy.
struct Listener(UnixListener);

struct Offer {
    listener: Option<Listener>,
    server: Option<JoinHandle<io::Result<()>>>,
}

impl FdServer {
    pub fn open() -> Result<Self> {
        let id = token::random()?;
        Ok(Self { id, next: Listener::open(id, 0)?, offers: Vec::new() })
    }

    pub fn id(&self) -> u128 {
        self.id
    }

    /// Gives `files` to every process of this user that shows `secret`, until the counter is dropped.
    pub fn offer(&mut self, files: &[OwnedFd], secret: &[u8; 32]) -> Result<()> {
        ensure!(files.len() <= FILES_MAX, General, "cannot share {} descriptors", files.len());
        let failed = |error| Error::os(ErrorKind::Control, "sharing descriptors", error);
        let following = Listener::open(self.id, self.offers.len() as u32 + 1)?;
        let listener = std::mem::replace(&mut self.next, following);
        let files: io::Result<Vec<_>> = files.iter().map(OwnedFd::try_clone).collect();
        let (files, secret) = (files.map_err(failed)?, *secret);
        let socket = Listener(listener.0.try_clone().map_err(failed)?);
        let server = os::thread::spawn("gaspi-share", move || {
            let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
            serve(&socket.0, &files, &secret)
        })?;
        self.offers.push(Offer { listener: Some(listener), server: Some(server) });
        Ok(())
    }

    /// Fails if an offer has had to end early.
    pub fn close(mut self) -> Result<()> {
        let outcome = self.offers.iter_mut().try_for_each(Offer::end);
        outcome.map_err(|error| Error::os(ErrorKind::Control, "sharing descriptors", error))
    }
}

impl Listener {
    fn open(counter: u128, offer: u32) -> Result<Self> {
        unix_socket::listen(&socket_name(counter, offer))
            .and_then(|socket| socket.set_nonblocking(true).map(|()| Self(socket)))
            .map_err(|error| Error::os(ErrorKind::Control, "opening a local socket", error))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
        while self.0.accept().is_ok() {}
    }
}

impl Offer {
    fn end(&mut self) -> io::Result<()> {
        drop(self.listener.take());
        self.server.take().map_or(Ok(()), |server| server.join().expect("a panic aborts"))
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// Returns when the listener is shut down.
fn serve(listener: &UnixListener, files: &[BorrowedFd<'_>], secret: &[u8; 32]) -> io::Result<()> {
    let mut waiting = VecDeque::<UnixStream>::new();
    loop {
        let full = waiting.len() >= WAITING_MAX;
        let door = if full { PollFlags::empty() } else { PollFlags::IN };
        let mut watched = vec![PollFd::new(listener, door)];
        watched.extend(waiting.iter().map(|stream| PollFd::new(stream, PollFlags::IN)));
        let ready = rustix::io::retry_on_intr(|| poll(&mut watched, full.then_some(&PATIENCE)))?;
        if watched[0].revents().contains(PollFlags::HUP) {
            return Ok(());
        }
        let has_caller = watched[0].revents().contains(PollFlags::IN);
        if ready == 0 {
            waiting.pop_front();
        }
        waiting.retain(|stream| !answer(stream, files, secret));
        if has_caller {
            match listener.accept() {
                Ok((stream, _)) if Peer::of(&stream)?.is_this_user() => {
                    stream.set_nonblocking(true)?;
                    waiting.push_back(stream);
                }
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    waiting.pop_front().ok_or(error)?;
                }
                _ => {}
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

/// Gets the descriptors of a counter's offer, waiting until it is made. `None` if it has closed.
pub fn collect(counter: u128, offer: u32, secret: &[u8; 32]) -> io::Result<Option<Vec<OwnedFd>>> {
    for _ in 0..ATTEMPTS_MAX {
        let stream = match unix_socket::connect(&socket_name(counter, offer)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            stream => stream?,
        };
        if !Peer::of(&stream)?.is_this_user() {
            return Ok(None);
        }
        let asked = unix_socket::send(&stream, secret, &[]);
        match asked.and_then(|()| unix_socket::receive(&stream, &mut [0])) {
            Ok(reply) if reply.files_lost => {
                return Err(io::Error::from_raw_os_error(libc::EMFILE));
            }
            Ok(reply) if reply.length == 1 => return Ok(Some(reply.files)),
            _ => thread::sleep(PAUSE),
        }
    }
    Err(io::Error::other("it keeps refusing; the limit on open files may be too low"))
}
