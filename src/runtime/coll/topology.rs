//! How a group's members lie on the nodes, and the order in which their contributions combine.
//!
//! A member's *position* is its place when the members are sorted by node, then by rank. A node's
//! contributions combine from left to right, and the nodes by recursive halving, so every member
//! computes the same bits.

use std::ops::Range;
use std::sync::Arc;

use crate::runtime::am::message::Span;
use crate::runtime::context::Context;
use crate::transport::shm::coll_buffers::ShmGroup;
use crate::transport::shm::coll_slot::KINDS;
use crate::{Rank, Result};

/// One collective of each kind may be unfinished on a group at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollKind {
    Barrier,
    /// The reductions of the GASPI standard.
    Reduce,
    /// Commit and segment creation.
    Setup,
    /// The collectives of `GASPI_Rs.h`.
    Large,
}

impl CollKind {
    pub const ALL: [Self; KINDS] = [Self::Barrier, Self::Reduce, Self::Setup, Self::Large];
}

/// One exchange of a leader: it sends `own` to the receivers, and gets `other` from the sender.
pub struct Step {
    pub own: Span,
    pub other: Span,
    pub receivers: Vec<Rank>,
    pub sender: Rank,
}

pub struct GroupTopology {
    /// Names the group on every member.
    pub key: u64,
    /// Ascending.
    pub members: Arc<[Rank]>,
    /// The members by position.
    pub order: Arc<[Rank]>,
    /// The position of each node's leader, and then the number of members.
    starts: Vec<u32>,
    /// The members on this node.
    pub local: Span,
    pub position: u32,
    /// Those of this node's leader.
    pub steps: Vec<Step>,
    pub shm: Arc<ShmGroup>,
}

/// Splits two or more nodes. The left half is the larger.
pub fn halves(nodes: &Range<usize>) -> (Range<usize>, Range<usize>) {
    let middle = nodes.start + nodes.len().div_ceil(2);
    (nodes.start..middle, middle..nodes.end)
}

impl GroupTopology {
    /// `members` ascend, and this rank is among them.
    pub fn new(context: &Context, key: u64, members: &Arc<[Rank]>) -> Result<Arc<Self>> {
        let map = &context.transport.map;
        let node_of = |rank: &Rank| map.node[usize::from(*rank)];
        let mut order = Arc::clone(members);
        if !order.is_sorted_by_key(node_of) {
            Arc::make_mut(&mut order).sort_by_key(node_of);
        }
        let mut starts = vec![0];
        for node in order.chunk_by(|a, b| node_of(a) == node_of(b)) {
            starts.push(starts[starts.len() - 1] + node.len() as u32);
        }
        let own = order.iter().position(|rank| *rank == context.identity.rank);
        let position = own.expect("a member") as u32;
        let node = starts.partition_point(|start| *start <= position) - 1;
        let local = Span { start: starts[node], end: starts[node + 1] };
        let local_ranks: Vec<_> = members.iter().filter_map(|rank| map.local_rank(*rank)).collect();
        let shm = ShmGroup::new(&context.transport.node, key, &local_ranks)?;
        let (members, steps) = (Arc::clone(members), Vec::new());
        let mut topology = Self { key, members, order, starts, local, position, steps, shm };
        topology.steps = topology.steps_of(node);
        Ok(Arc::new(topology))
    }

    pub fn steps_of(&self, node: usize) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut nodes = self.nodes();
        while nodes.len() > 1 {
            let (left, right) = halves(&nodes);
            let (own, other) = if left.contains(&node) { (left, right) } else { (right, left) };
            // Nodes pair up by their place in the half. A spare one listens to the last pair.
            let partner = |node: usize, from: &Range<usize>, to: &Range<usize>| {
                to.start + (node - from.start).min(to.len() - 1)
            };
            let across = other.start + (node - own.start);
            let listeners = (across..other.end.min(across + 2))
                .filter(|listener| partner(*listener, &other, &own) == node);
            steps.push(Step {
                own: self.span(&own),
                other: self.span(&other),
                receivers: listeners.map(|node| self.leader_of(node)).collect(),
                sender: self.leader_of(partner(node, &own, &other)),
            });
            nodes = own;
        }
        steps.reverse();
        steps
    }

    /// The leaders that this node's leader sends to, from step `first` on.
    pub fn receivers(&self, first: usize) -> impl Iterator<Item = Rank> {
        self.steps.iter().skip(first).flat_map(|step| step.receivers.iter().copied())
    }

    pub fn nodes(&self) -> Range<usize> {
        0..self.starts.len() - 1
    }

    pub fn node_at(&self, position: u32) -> usize {
        self.starts.partition_point(|start| *start <= position) - 1
    }

    pub fn leader_of(&self, node: usize) -> Rank {
        self.order[self.starts[node] as usize]
    }

    pub fn span(&self, nodes: &Range<usize>) -> Span {
        Span { start: self.starts[nodes.start], end: self.starts[nodes.end] }
    }

    pub fn everyone(&self) -> Span {
        self.span(&self.nodes())
    }

    pub fn ranks_in(&self, span: Span) -> &[Rank] {
        &self.order[span.start as usize..span.end as usize]
    }

    /// The members on this node. Their indices here are those of [`ShmGroup`].
    pub fn local_members(&self) -> &[Rank] {
        self.ranks_in(self.local)
    }

    #[inline]
    pub fn spans_nodes(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn is_leader(&self) -> bool {
        self.position == self.local.start
    }

    /// A member's index by ascending rank, which is the order of blocks in the program's buffers.
    pub fn index_of(&self, rank: Rank) -> usize {
        self.members.partition_point(|member| *member < rank)
    }
}
