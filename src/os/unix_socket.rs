//! Unix stream sockets with abstract names, which leave nothing in the file system.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The most descriptors that travel together.
pub const FILES_MAX: usize = 16;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(FILES_MAX));

pub fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub fn connect(name: &str) -> io::Result<UnixStream> {
    let address = SocketAddr::from_abstract_name(name)?;
    loop {
        match UnixStream::connect_addr(&address) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// The process at the other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// 0 if this process cannot see it.
    pub pid: i32,
    pub user: u32,
}

impl Peer {
    pub fn of(stream: impl AsFd) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of_val(&peer) as libc::socklen_t;
        let (socket, place) = (stream.as_fd().as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `place` points to `size` writable bytes.
        match unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size)
        } {
            0 => Ok(Self { pid: peer.pid, user: peer.uid }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn is_this_user(self) -> bool {
        self.user == rustix::process::geteuid().as_raw()
    }

    pub fn is_this_user_or_root(self) -> bool {
        self.user == 0 || self.is_this_user()
    }
}

/// Sends all of `bytes`, with `files` attached to the first. It never raises SIGPIPE.
pub fn send(stream: &UnixStream, mut bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    while !bytes.is_empty() {
        let data = [IoSlice::new(bytes)];
        let sent = retry_on_intr(|| sendmsg(stream, &data, &mut control, SendFlags::NOSIGNAL))?;
        bytes = &bytes[sent..];
        control.clear();
    }
    Ok(())
}

pub struct Received {
    /// 0 at the end of the stream.
    pub length: usize,
    pub files: Vec<OwnedFd>,
    /// Some descriptors found no room in this process.
    pub files_lost: bool,
}

pub fn receive(stream: &UnixStream, buffer: &mut [u8]) -> io::Result<Received> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut data = [IoSliceMut::new(buffer)];
    let message =
        retry_on_intr(|| recvmsg(stream, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let mut files = Vec::new();
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(part) = part {
            files.extend(part);
        }
    }
    let files_lost = message.flags.contains(ReturnFlags::CTRUNC);
    Ok(Received { length: message.bytes, files, files_lost })
}
