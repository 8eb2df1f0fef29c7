//! The socket at which ranks find their agent, and the connections that have not shown a ticket.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixListener;

use rustix::event::{PollFd, PollFlags};

use super::connection::Connection;
use crate::bootstrap::protocol::{FromRank, HELLO_BYTES_MAX, REVISION, VERSION};
use crate::bootstrap::token;
use crate::os::unix_socket;
use crate::tools::{failed, orphans};
use crate::{Rank, Result};

/// How many unidentified connections are kept beyond one for each rank. The oldest is dropped.
const SPARE_CONNECTIONS: usize = 64;

pub struct Listener {
    pub name: String,
    pub token: u128,
    listener: UnixListener,
    unknown: VecDeque<Connection>,
    room: usize,
}

impl Listener {
    pub fn open(ranks: usize) -> Result<Self> {
        let name = orphans::new_socket_name()?;
        let listener = unix_socket::listen(&name)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(failed("opening a local socket"))?;
        let (unknown, room) = (VecDeque::new(), ranks + SPARE_CONNECTIONS);
        Ok(Self { name, token: token::random()?, listener, unknown, room })
    }

    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let unknown = self.unknown.iter().map(|caller| PollFd::new(&caller.stream, PollFlags::IN));
        unknown.chain([PollFd::new(&self.listener, PollFlags::IN)])
    }

    /// Takes new connections, a bounded number at a time. Fails if there is no descriptor for one.
    pub fn accept(&mut self) -> io::Result<()> {
        for _ in 0..SPARE_CONNECTIONS {
            match self.listener.accept() {
                Ok((stream, _)) => self.unknown.extend(Connection::admit(stream)),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    // `accept` gives this error even when no connection is pending.
                    let mut listener = [PollFd::new(&self.listener, PollFlags::IN)];
                    let callers = rustix::event::poll(&mut listener, Some(&Default::default()))?;
                    return if callers == 0 { Ok(()) } else { Err(error) };
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Closes the oldest unidentified connection, if there are enough for the `absent` ranks.
    pub fn drop_one_unknown(&mut self, absent: usize) -> bool {
        self.unknown.len() >= absent && self.unknown.pop_front().is_some()
    }

    /// The connections that have now shown a valid ticket.
    pub fn authenticated(&mut self) -> Vec<(Rank, Connection)> {
        let mut authenticated = Vec::new();
        for mut caller in std::mem::take(&mut self.unknown) {
            match caller.receive(HELLO_BYTES_MAX) {
                Ok(None) => self.unknown.push_back(caller),
                Ok(Some(FromRank::Hello { revision, version, token, rank }))
                    if token == self.token =>
                {
                    if revision == REVISION {
                        authenticated.push((rank, caller));
                    } else {
                        caller.refuse(format!(
                            "gaspi_run {VERSION} cannot start a program that runs gaspi-rs \
                             {version}; use the gaspi_run that came with that library"
                        ));
                    }
                }
                _ => {}
            }
        }
        self.unknown.drain(..self.unknown.len().saturating_sub(self.room));
        authenticated
    }
}
