//! Where each rank runs: what ranks say about that, and the table that a node's leader makes of it.

use std::collections::HashMap;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use rustix::thread::{CpuSet, sched_getaffinity};

use super::rank_table::RankTable;
use super::{address, hosts, tcp, token};
use crate::os::sealed::SharedSlice;
use crate::wire::{Wire, wire_struct};
use crate::{Rank, Result, settings};

wire_struct! {
    /// Equal for processes that reach each other's abstract sockets and may use each other's
    /// memory. Host names prove neither.
    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    pub struct NodeId {
        /// Equal even in different containers.
        pub kernel: u128,
        pub network_namespace: u64,
        pub user: u32,
    }
}

wire_struct! {
    /// A rank's record in the first allgather.
    #[derive(Clone)]
    pub struct Introduction {
        pub node: NodeId,
        pub host: String,
        pub addresses: Vec<IpAddr>,
        /// The cores that it may run on, as a bit mask.
        pub cores: Vec<u8>,
        pub wants_fabric: bool,
        /// Only rank 0 gives one.
        pub secret: Vec<u8>,
    }
}

impl Introduction {
    pub fn own(rank: Rank, preferred: Option<IpAddr>) -> Result<Self> {
        let host = hosts::own_name();
        let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or(host.clone().into());
        let node = NodeId {
            kernel: tcp::digest(&[], &boot),
            network_namespace: fs::metadata("/proc/thread-self/ns/net").map_or(0, |it| it.ino()),
            user: rustix::process::geteuid().as_raw(),
        };
        let mut cores = Vec::new();
        let allowed = sched_getaffinity(None).unwrap_or_default();
        for core in (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)) {
            cores.resize(core / 8 + 1, 0);
            cores[core / 8] |= 1 << (core % 8);
        }
        let secret = if rank == 0 { vec![token::random()?, token::random()?] } else { Vec::new() };
        Ok(Self {
            node,
            host,
            addresses: address::announced(preferred),
            cores,
            wants_fabric: settings::TRANSPORT.get()? == settings::Transport::Fabric,
            secret: secret.into_iter().flat_map(u128::to_le_bytes).collect(),
        })
    }
}

wire_struct! {
    /// What holds for all ranks of a node.
    struct Summary {
        address: IpAddr,
        wants_fabric: bool,
        ranks_on_kernel: u32,
        cores_on_kernel: u32,
    }
}

/// This rank's place in its job. Clones share the tables, as do all ranks of the node.
#[derive(Clone)]
pub struct Placement {
    pub rank: Rank,
    /// By rank. Nodes are numbered from 0 in the order of their lowest ranks.
    pub node_of: SharedSlice<u16>,
    /// By rank, its index among the ranks of this node, or `Rank::MAX` if it is on another.
    pub local_rank_of: SharedSlice<Rank>,
    host_names: RankTable,
    /// Random, and known only to the ranks of this job and this init.
    pub secret: [u8; 32],
    /// The address to listen on: loopback on one node, and otherwise one that another host reaches.
    pub address: IpAddr,
    /// Whether some rank asks for libfabric even within a node.
    pub wants_fabric: bool,
    /// The job's ranks on this kernel, in any container, and the cores that they have between them.
    pub ranks_on_kernel: usize,
    pub cores_on_kernel: usize,
}

impl Placement {
    /// The table for the node `own`, from every rank's introduction.
    pub(super) fn encode(all: &[Introduction], own: NodeId, address: IpAddr) -> Vec<u8> {
        let (mut numbers, mut names) = (HashMap::new(), Vec::new());
        let (mut node_of, mut local_rank_of, mut local_ranks) = (Vec::new(), Vec::new(), 0..);
        let (mut ranks_on_kernel, mut cores) = (0, Vec::<u8>::new());
        for rank in all {
            let node = *numbers.entry(rank.node).or_insert_with(|| {
                names.push(&rank.host);
                (names.len() - 1) as u16
            });
            node_of.extend(node.to_ne_bytes());
            let local = if rank.node == own { local_ranks.next() } else { None };
            local_rank_of.extend(local.unwrap_or(Rank::MAX).to_ne_bytes());
            if rank.node.kernel == own.kernel {
                ranks_on_kernel += 1;
                cores.resize(cores.len().max(rank.cores.len()), 0);
                cores.iter_mut().zip(&rank.cores).for_each(|(all, more)| *all |= more);
            }
        }
        let summary = Summary {
            address,
            wants_fabric: all.iter().any(|rank| rank.wants_fabric),
            ranks_on_kernel,
            cores_on_kernel: cores.iter().map(|byte| byte.count_ones()).sum(),
        };
        // The two arrays come first, where they are aligned.
        RankTable::encode(&[node_of, local_rank_of, RankTable::encode(&names), summary.to_bytes()])
    }

    /// `table` comes from [`Self::encode`].
    pub(super) fn new(rank: Rank, secret: [u8; 32], table: &RankTable) -> Self {
        let summary = Summary::from_bytes(table.get(3usize)).expect("written by this version");
        Self {
            rank,
            node_of: table.share(0).into_u16(),
            local_rank_of: table.share(1).into_u16(),
            host_names: RankTable::new(table.share(2)),
            secret,
            address: summary.address,
            wants_fabric: summary.wants_fabric,
            ranks_on_kernel: summary.ranks_on_kernel as usize,
            cores_on_kernel: summary.cores_on_kernel as usize,
        }
    }

    /// A job on loopback with `per_node` ranks on each node.
    #[cfg(test)]
    pub fn simulated(rank: Rank, size: usize, per_node: usize, secret: [u8; 32]) -> Self {
        let all = Vec::from_iter((0..size).map(|rank| Introduction {
            node: NodeId { kernel: (rank / per_node) as u128, network_namespace: 0, user: 0 },
            host: format!("node{}", rank / per_node),
            addresses: Vec::new(),
            cores: vec![1],
            wants_fabric: false,
            secret: Vec::new(),
        }));
        let table = Self::encode(&all, all[usize::from(rank)].node, hosts::HERE);
        Self::new(rank, secret, &RankTable::new(table))
    }

    pub fn size(&self) -> usize {
        self.node_of.len()
    }

    pub fn nodes(&self) -> usize {
        self.host_names.len()
    }

    pub fn node_of(&self, rank: impl Into<usize>) -> u16 {
        self.node_of[rank.into()]
    }

    /// For messages.
    pub fn host_name(&self, rank: impl Into<usize>) -> &str {
        str::from_utf8(self.host_names.get(self.node_of(rank))).unwrap_or_default()
    }

    /// The ranks of this node, in order.
    pub fn local_ranks(&self) -> impl Iterator<Item = Rank> {
        let ranks = self.local_rank_of.iter().enumerate();
        ranks.filter(|(_, local)| **local != Rank::MAX).map(|(rank, _)| rank as Rank)
    }
}
