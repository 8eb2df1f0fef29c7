//! One connection to the agent's socket.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::write_buffer::WriteBuffer;
use crate::bootstrap::frame::{self, Decoder};
use crate::bootstrap::protocol::{FromRank, ToRank};
use crate::os::unix_socket::{self, Peer};

pub struct Connection {
    pub stream: UnixStream,
    pub pid: i32,
    decoder: Decoder,
    pub unsent: WriteBuffer,
    /// The shared memory in which the rank publishes what its threads wait for.
    pub wait_table: Option<OwnedFd>,
    /// The rank has a trace or statistics that a signal would lose.
    pub has_data_to_save: bool,
}

impl Connection {
    /// `None` for another user, unless root runs the job: its ranks may drop their rights.
    pub fn admit(stream: UnixStream) -> Option<Self> {
        let peer = Peer::of(&stream).ok()?;
        let allowed = peer.is_this_user() || rustix::process::geteuid().is_root();
        (allowed && stream.set_nonblocking(true).is_ok()).then(|| Self {
            stream,
            pid: peer.pid,
            decoder: Decoder::default(),
            unsent: WriteBuffer::default(),
            wait_table: None,
            has_data_to_save: false,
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
            self.wait_table = received.files.pop().or(self.wait_table.take());
        }
    }

    /// A broken connection shows when it is next read.
    pub fn flush(&mut self) {
        let _ = self.unsent.flush(&self.stream);
    }

    pub fn refuse(mut self, reason: String) {
        self.unsent.push(frame::encode(&ToRank::Failed { reason }));
        self.flush();
    }
}
