//! The two allgathers of an init, whatever launched the ranks.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use super::allgather::{self, Allgather, Gathered};
use super::frame::Blob;
use super::leader::{self, Election, Follower, Leader};
use super::placement::{Introduction, NodeId, Placement};
use super::rank_table::RankTable;
use super::{address, hosts, slow_start};
use crate::error::{ensure, error};
use crate::os::sealed;
use crate::wire::{Wire, wire_enum, wire_struct};
use crate::{Error, ErrorKind, Rank, Result};

/// Makes the files that the ranks of a node share, at most 13. It runs on one of those ranks.
pub type CreateFiles = fn(&Placement) -> Result<Vec<OwnedFd>>;

wire_struct! {
    /// A rank's record in the second allgather.
    pub(super) struct Addresses {
        /// The inode of its placement's file, which is the same for ranks with the same leader.
        placement: u64,
        own: IpAddr,
        parts: Vec<Blob>,
    }
}

wire_enum! {
    /// The first entry of the second allgather's table. After `Started`, a table for each part follows.
    enum Outcome {
        0 => Started { root: IpAddr },
        1 => Failed { reason: String, is_environment: bool },
    }
}

/// How this rank comes by the second allgather's table.
enum Role {
    /// It has the node to itself, or failed before it met the others.
    Single,
    Leader(Leader),
    Follower(Follower),
}

/// This rank's part in the allgathers.
pub struct Exchange {
    allgather: Allgather,
    placement_inode: u64,
    role: Role,
    /// The other ranks expect no further allgather.
    is_over: bool,
}

impl Exchange {
    pub fn new(allgather: Allgather) -> Self {
        Self { allgather, placement_inode: 0, role: Role::Single, is_over: false }
    }

    /// The first allgather. Gives the placement, and what `create_files` made for this node.
    pub fn introduce(&mut self, create_files: CreateFiles) -> Result<(Placement, Vec<OwnedFd>)> {
        let rank = self.allgather.rank();
        let own = Introduction::own(rank, self.allgather.address())?;
        let gathered = self.allgather.run(Ok(own.to_bytes()))?;
        let shared = self.share_node(&gathered, own.node, create_files);
        let (secret, mut files) = shared.map_err(|error| self.fail(error))?;
        if files.is_empty() {
            // The leader has failed, and gives its reason in the second allgather.
            let lost = error!(General, "a rank of this node failed before it shared memory");
            let outcome = self.finish(Vec::new(), |all| all.all().and(Err(lost.clone())));
            return Err(outcome.err().unwrap_or(lost));
        }
        let file = std::fs::File::from(files.remove(0));
        let placement = read_placement(rank, secret, &file).map_err(|error| self.fail(error))?;
        self.placement_inode = file.metadata().map_or(0, |it| it.ino());
        Ok((placement, files))
    }

    /// Gives the job's secret and the node's files, of which the first holds the placement.
    fn share_node(
        &mut self,
        gathered: &Gathered,
        node: NodeId,
        create_files: CreateFiles,
    ) -> Result<([u8; 32], Vec<OwnedFd>)> {
        let secret =
            Introduction::from_bytes(&gathered.get(0)?).and_then(|it| it.secret.try_into().ok());
        let secret = secret.ok_or_else(|| allgather::malformed(0))?;
        let server = match (self.allgather.size() > 1).then(|| leader::elect(node, &secret)) {
            None => None,
            Some(election) => match election? {
                Election::Won(server) => Some(server),
                Election::Lost(follower, files) => {
                    self.role = Role::Follower(follower);
                    return Ok((secret, files));
                }
            },
        };
        let (rank, preferred) = (self.allgather.rank(), self.allgather.address());
        let files = gathered.decode_all().and_then(|all| {
            let file = sealed::create()?;
            let address = node_address(&all, node, preferred)?;
            sealed::fill(file.as_fd(), &Placement::encode(&all, node, address))?;
            let more = create_files(&read_placement(rank, secret, &file)?)?;
            Ok([file].into_iter().chain(more).collect::<Vec<_>>())
        });
        if let Some(server) = server {
            self.role = Role::Leader(Leader::start(server, files.as_deref().unwrap_or(&[]))?);
        }
        Ok((secret, files?))
    }

    /// The second allgather. Gives rank 0's address, and a table whose entry `1 + n` is the table of
    /// all ranks' part `n`.
    pub fn share_addresses(
        &mut self,
        placement: &Placement,
        parts: &[&[u8]],
    ) -> Result<(IpAddr, RankTable)> {
        let blobs = parts.iter().map(|part| Blob(part.to_vec())).collect();
        let own =
            Addresses { placement: self.placement_inode, own: placement.address, parts: blobs };
        self.finish(own.to_bytes(), |all| {
            encode_addresses(&all.decode_all()?, placement, parts.len())
        })
    }

    pub fn expect_another(&mut self) {
        self.is_over = false;
    }

    /// Runs `encode` on the leader, and on another rank only if its leader has gone.
    fn finish(
        &mut self,
        own: Vec<u8>,
        encode: impl Fn(&Gathered) -> Result<Vec<u8>>,
    ) -> Result<(IpAddr, RankTable)> {
        self.is_over = true;
        let gathered = self.allgather.run(Ok(own))?;
        let build = || {
            encode(&gathered).unwrap_or_else(|it| encode_failure(allgather::reason(&it), it.kind()))
        };
        let table = match std::mem::replace(&mut self.role, Role::Single) {
            Role::Single => RankTable::new(build()),
            Role::Leader(leader) => leader.publish(&build())?,
            Role::Follower(it) => it.wait_for_table()?.unwrap_or_else(|| RankTable::new(build())),
        };
        slow_start::waiting("while it connects to the other nodes");
        match Outcome::from_bytes(table.get(0usize)).expect("written by this version") {
            Outcome::Started { root } => Ok((root, table)),
            Outcome::Failed { reason, is_environment: true } => {
                Err(error!(Environment, "{reason}"))
            }
            Outcome::Failed { reason, .. } => Err(error!(General, "{reason}")),
        }
    }

    /// Tells the other ranks of this rank's error, in place of its record in the next allgather.
    pub fn fail(&mut self, error: Error) -> Error {
        if !std::mem::replace(&mut self.is_over, true) {
            let _ = self.allgather.run(Err(&error));
        }
        if let Role::Leader(leader) = std::mem::replace(&mut self.role, Role::Single) {
            let reason = allgather::failed(self.allgather.rank(), &allgather::reason(&error));
            let _ = leader.publish(&encode_failure(reason, error.kind()));
        }
        error
    }
}

fn read_placement(rank: Rank, secret: [u8; 32], file: impl AsFd) -> Result<Placement> {
    let bytes = sealed::map(file.as_fd())?.ok_or_else(|| error!(Control, "no rank map arrived"))?;
    Ok(Placement::new(rank, secret, &RankTable::new(bytes)))
}

/// Tries this node's addresses against the next host of the job, so that each host is tried once.
fn node_address(all: &[Introduction], own: NodeId, preferred: Option<IpAddr>) -> Result<IpAddr> {
    let is_elsewhere = |rank: &&Introduction| NodeId { user: own.user, ..rank.node } != own;
    let first = all.iter().position(|rank| rank.node == own).unwrap_or(0);
    match all[first..].iter().chain(&all[..first]).find(is_elsewhere) {
        Some(next) => address::choose(preferred, &next.host, &next.addresses),
        None => Ok(hosts::HERE),
    }
}

fn encode_addresses(all: &[Addresses], placement: &Placement, parts: usize) -> Result<Vec<u8>> {
    // If a leader ends before it has served everyone, the rest elect another, with other memory.
    let mut inodes = HashMap::new();
    for (rank, record) in all.iter().enumerate() {
        let inode = *inodes.entry(placement.node_of(rank)).or_insert(record.placement);
        let host = placement.host_name(rank);
        ensure!(
            inode == record.placement,
            General,
            "a rank on {host} died or failed while it shared memory"
        );
        if record.parts.len() != parts {
            return Err(allgather::malformed(rank));
        }
    }
    let table =
        |part: usize| RankTable::encode(&Vec::from_iter(all.iter().map(|it| &it.parts[part].0)));
    let outcome = Outcome::Started { root: all[0].own }.to_bytes();
    Ok(RankTable::encode(&Vec::from_iter([outcome].into_iter().chain((0..parts).map(table)))))
}

fn encode_failure(reason: String, kind: ErrorKind) -> Vec<u8> {
    let outcome = Outcome::Failed { reason, is_environment: kind == ErrorKind::Environment };
    RankTable::encode(&[outcome.to_bytes()])
}
