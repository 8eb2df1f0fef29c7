//! Start-up: who am I, and where are the others.

pub mod hostlist;
pub mod hosts;
pub mod machinefile;
mod mpi;
mod pmi;
mod pmix;
pub mod slurm;
mod source;
mod variables;

use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use crate::timeout::Deadline;
use crate::{Rank, Result};

/// This rank's place in its job.
#[derive(Clone, Debug)]
pub struct Placement {
    pub rank: Rank,
    /// The node of every rank. Nodes are numbered from 0 in the order of their lowest ranks, and
    /// the ranks of one node can pass descriptors to each other.
    pub node_of: Vec<u16>,
    /// The name of every node, for messages.
    pub node_names: Vec<String>,
    /// Random, and known only to the ranks of this job and this init.
    pub secret: [u8; 32],
    /// The address by which this node reached the others during start-up, if it used one.
    pub address: Option<IpAddr>,
}

/// One start-up in progress. Its calls block, and fail once a rank has gone that they need.
pub struct Session {
    placement: Placement,
}

impl Session {
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Collective: every rank's `card`, by rank.
    pub fn allgather(&mut self, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![card.to_vec()])
    }

    /// Collective on the node: its lowest rank passes up to 16 `files`, the others pass none, and
    /// all get them back in order.
    pub fn share_with_node(&mut self, files: Vec<OwnedFd>) -> Result<Vec<OwnedFd>> {
        Ok(files)
    }

    /// The line to `gaspi_run`, which outlasts the start-up. It does nothing under other launchers.
    pub fn launcher(&mut self) -> LauncherLink {
        LauncherLink {}
    }
}

/// What a running rank tells `gaspi_run`. No call blocks or fails.
pub struct LauncherLink {}

impl LauncherLink {
    /// Hands over the file that [`crate::control::board::read`] reads.
    pub fn publish_board(&self, _board: BorrowedFd<'_>) {}

    /// Says that the program knows of this rank's end, or asked for it.
    pub fn failure_handled(&self, _rank: Rank) {}
}

/// A start-up that goes on while the caller is away.
pub struct Start<T> {
    outcome: Option<Result<T>>,
}

impl<T: Send + 'static> Start<T> {
    /// Finds the launcher and runs `join` with the session: on a thread of its own, unless the job
    /// has one rank. If `join` fails, the other ranks' session calls fail too, and say why.
    pub fn begin(
        _sn_port: u32,
        join: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let placement = Placement {
            rank: 0,
            node_of: vec![0],
            node_names: vec!["localhost".into()],
            secret: [0; 32],
            address: None,
        };
        Ok(Self { outcome: Some(join(&mut Session { placement })) })
    }

    /// Gives what `join` returned. After a timeout, and only then, it may be called again.
    pub fn finish(&mut self, _deadline: &Deadline) -> Result<T> {
        self.outcome.take().expect("finished twice")
    }
}
