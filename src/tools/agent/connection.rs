//! One connection to the agent's socket.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::outbox::Outbox;
use crate::bootstrap::frame::{self, Decoder};
use crate::bootstrap::protocol::{FromRank, ToRank};
use crate::os::unix_socket::{self, Peer};

pub struct Connection {
    pub stream: UnixStream,
    pub pid: i32,
    decoder: Decoder,
    pub outbox: Outbox,
    /// The last descriptor that came.
    pub board: Option<OwnedFd>,
}

impl Connection {
    /// `None` for another user, unless root runs the job: its ranks may drop their rights.
    pub fn admit(stream: UnixStream) -> Option<Self> {
        let peer = Peer::of(&stream).ok()?;
        let welcome = peer.is_this_user() || rustix::process::geteuid().is_root();
        (welcome && stream.set_nonblocking(true).is_ok()).then(|| Self {
            stream,
            pid: peer.pid,
            decoder: Decoder::default(),
            outbox: Outbox::default(),
            board: None,
        })
    }

    /// The next message if it has arrived, or an error once the connection is of no more use.
    pub fn receive(&mut self, limit: usize) -> io::Result<Option<FromRank>> {
        let mut buffer = [0; 4096];
        loop {
            if let Some(message) = self.decoder.next(limit)? {
                return Ok(Some(message));
            }
            let mut received = match unix_socket::receive(&self.stream, &mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                received => received?,
            };
            if received.length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.decoder.push(&buffer[..received.length]);
            self.board = received.files.pop().or(self.board.take());
        }
    }

    /// A broken connection shows when it is next read.
    pub fn flush(&mut self) {
        let _ = self.outbox.flush(&self.stream);
    }

    pub fn refuse(mut self, reason: String) {
        self.outbox.push(frame::encode(&ToRank::Failed { reason }));
        self.flush();
    }
}
