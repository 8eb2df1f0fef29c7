//! One rank of each node, its leader, reads the result of each allgather on behalf of all.
//!
//! The leader sends each other rank one message of descriptors: a file for the second allgather's
//! table, a pipe that closes once that is written or the leader has died, and then the placement
//! and the node's shared memory.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::JoinHandle;

use super::fd_server::{self, FdServer, Role};
use super::placement::NodeId;
use super::rank_table::RankTable;
use super::{slow_start, tcp};
use crate::error::error;
use crate::os::sealed;
use crate::os::unshared::Unshared;
use crate::wire::Wire;
use crate::{Error, ErrorKind, Result, os};

pub enum Election {
    /// The other ranks wait for [`Leader::start`].
    Won(FdServer),
    /// With the files that were given to [`Leader::start`].
    Lost(Follower, Vec<OwnedFd>),
}

/// The first rank of the node to call this wins. The others wait for its files.
pub fn elect(node: NodeId, secret: &[u8; 32]) -> Result<Election> {
    slow_start::waiting("for another rank of this node to share its memory");
    let name = format!("gaspi-rs/node/{:032x}", tcp::digest(secret, &node.to_bytes()));
    let mut files = match fd_server::serve_or_fetch(&name, secret).map_err(failed)? {
        Role::Server(server) => return Ok(Election::Won(server)),
        Role::Client(files) => files.into_iter(),
    };
    let (table, written) = (files.next().zip(files.next()))
        .ok_or_else(|| error!(Control, "no shared memory arrived"))?;
    Ok(Election::Lost(Follower { table, written: written.into() }, files.collect()))
}

fn failed(error: io::Error) -> Error {
    Error::os(ErrorKind::Control, "sharing descriptors", error)
}

pub struct Leader {
    table: OwnedFd,
    written: Unshared,
    server: JoinHandle<io::Result<()>>,
}

impl Leader {
    /// Hands out copies of `files` until [`Self::publish`].
    pub fn start(server: FdServer, files: &[OwnedFd]) -> Result<Self> {
        let table = sealed::create()?;
        let mut reader = None;
        let written = Unshared::new(|| {
            let (read_end, write_end) = io::pipe()?;
            reader = Some(OwnedFd::from(read_end));
            Ok(write_end.into())
        });
        let written = written.map_err(failed)?;
        let copies = [&table].into_iter().chain(&reader).chain(files).map(OwnedFd::try_clone);
        let copies: Vec<_> = copies.collect::<io::Result<_>>().map_err(failed)?;
        let server = os::thread::spawn("gaspi-share", move || {
            let files = Vec::from_iter(copies.iter().map(AsFd::as_fd));
            server.serve(&files, files[1])
        })?;
        Ok(Self { table, written, server })
    }

    /// Gives the other ranks the second allgather's table, and maps it for this one.
    pub fn publish(self, bytes: &[u8]) -> Result<RankTable> {
        let filled = sealed::fill(self.table.as_fd(), bytes);
        drop(self.written);
        self.server.join().expect("a panic aborts").map_err(failed)?;
        filled?;
        Ok(RankTable::new(sealed::map(self.table.as_fd())?.expect("filled above")))
    }
}

pub struct Follower {
    table: OwnedFd,
    written: io::PipeReader,
}

impl Follower {
    /// What the leader publishes, or `None` if it ends without doing so.
    pub fn wait_for_table(mut self) -> Result<Option<RankTable>> {
        slow_start::waiting("for another rank of this node to share the job's addresses");
        self.written.read_to_end(&mut Vec::new()).map_err(failed)?;
        Ok(sealed::map(self.table.as_fd())?.map(RankTable::new))
    }
}
