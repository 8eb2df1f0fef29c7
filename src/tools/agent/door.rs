//! The socket at which ranks find their agent, and the connections that have not shown a ticket.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixListener;

use rustix::event::{PollFd, PollFlags};

use super::connection::Connection;
use crate::bootstrap::protocol::{FromRank, HELLO_BYTES_MAX, REVISION, VERSION};
use crate::bootstrap::token;
use crate::os::unix_socket;
use crate::tools::{failed, leftovers};
use crate::{Rank, Result};

/// Room for silent connections, beyond one for each rank. The oldest goes when it is full.
const STRANGERS_MAX: usize = 64;

pub struct Door {
    pub name: String,
    pub token: u128,
    listener: UnixListener,
    unknown: VecDeque<Connection>,
    room: usize,
}

impl Door {
    pub fn open(ranks: usize) -> Result<Self> {
        let name = leftovers::new_socket_name()?;
        let listener = unix_socket::listen(&name)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(failed("opening a local socket"))?;
        let (unknown, room) = (VecDeque::new(), ranks + STRANGERS_MAX);
        Ok(Self { name, token: token::random()?, listener, unknown, room })
    }

    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let unknown = self.unknown.iter().map(|caller| PollFd::new(&caller.stream, PollFlags::IN));
        unknown.chain([PollFd::new(&self.listener, PollFlags::IN)])
    }

    /// Takes new connections, a bounded number at a time. Fails if there is no descriptor for one.
    pub fn accept(&mut self) -> io::Result<()> {
        for _ in 0..STRANGERS_MAX {
            match self.listener.accept() {
                Ok((stream, _)) => self.unknown.extend(Connection::admit(stream)),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    // The kernel looks for a descriptor before it looks for a caller.
                    let mut listener = [PollFd::new(&self.listener, PollFlags::IN)];
                    let callers = rustix::event::poll(&mut listener, Some(&Default::default()))?;
                    return if callers == 0 { Ok(()) } else { Err(error) };
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Frees a descriptor if some connection cannot be that of one of the `absent` ranks.
    pub fn turn_away_one(&mut self, absent: usize) -> bool {
        self.unknown.len() >= absent && self.unknown.pop_front().is_some()
    }

    /// The connections that have now shown a valid ticket.
    pub fn arrivals(&mut self) -> Vec<(Rank, Connection)> {
        let mut arrivals = Vec::new();
        for mut caller in std::mem::take(&mut self.unknown) {
            match caller.receive(HELLO_BYTES_MAX) {
                Ok(None) => self.unknown.push_back(caller),
                Ok(Some(FromRank::Hello { revision, version, token, rank }))
                    if token == self.token =>
                {
                    if revision == REVISION {
                        arrivals.push((rank, caller));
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
        arrivals
    }
}
