//! A committed group's layout over the nodes, and the tree in which its contributions combine.
//!
//! Members are put in order by node, then rank. A node's contributions combine from left to right,
//! and the nodes by halving, so every member computes the same bits.

use std::ops::Range;
use std::sync::Arc;

use super::Collectives;
use crate::runtime::am::message::{ActiveMessage, Span};
use crate::runtime::am::send::am_send_or_log;
use crate::transport::shm::coll_buffers::Table;
use crate::{Rank, Result};

/// One exchange of a node's first member: it sends `own`, and combines it with `other`.
pub(super) struct Step {
    pub own: Span,
    pub other: Span,
    pub receivers: Vec<Rank>,
    pub sender: Rank,
}

pub struct Team {
    pub key: u64,
    /// Which commit of these members it is.
    pub attempt: u64,
    /// Ascending.
    pub members: Vec<Rank>,
    pub(super) order: Vec<Rank>,
    /// The position of each node's first member, and the number of members.
    starts: Vec<u32>,
    /// The members on this node, and this rank's position.
    pub(super) local: Span,
    pub(super) position: u32,
    pub(super) steps: Vec<Step>,
    pub(super) table: Arc<Table>,
}

/// Splits two or more nodes. The left half is the larger.
pub(super) fn halves(nodes: &Range<usize>) -> (Range<usize>, Range<usize>) {
    let middle = nodes.start + nodes.len().div_ceil(2);
    (nodes.start..middle, middle..nodes.end)
}

impl Team {
    pub fn new(coll: &Collectives, key: u64, attempt: u64, members: &[Rank]) -> Result<Arc<Self>> {
        let node_of = |rank: &Rank| coll.context.transport.map.node[usize::from(*rank)];
        let mut order = members.to_vec();
        order.sort_by_key(node_of);
        let mut starts = vec![0];
        for node in order.chunk_by(|a, b| node_of(a) == node_of(b)) {
            starts.push(starts[starts.len() - 1] + node.len() as u32);
        }
        let position =
            order.iter().position(|rank| *rank == coll.context.identity.rank).expect("a member")
                as u32;
        let node = starts.partition_point(|start| *start <= position) - 1;
        let local = Span { start: starts[node], end: starts[node + 1] };
        let neighbours: Vec<_> = members
            .iter()
            .filter_map(|rank| coll.context.transport.map.local_rank(*rank))
            .collect();
        let table = Table::new(&coll.context.transport.node, key, &neighbours)?;
        let members = members.to_vec();
        let mut team = Self {
            key,
            attempt,
            members,
            order,
            starts,
            local,
            position,
            steps: Vec::new(),
            table,
        };
        team.steps = team.plan(node);
        Ok(Arc::new(team))
    }

    fn plan(&self, node: usize) -> Vec<Step> {
        let first = |node: usize| self.order[self.starts[node] as usize];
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
                .filter(|far| partner(*far, &other, &own) == node);
            steps.push(Step {
                own: self.span(&own),
                other: self.span(&other),
                receivers: listeners.map(first).collect(),
                sender: first(partner(node, &own, &other)),
            });
            nodes = own;
        }
        steps.reverse();
        steps
    }

    pub(super) fn nodes(&self) -> Range<usize> {
        0..self.starts.len() - 1
    }

    pub(super) fn span(&self, nodes: &Range<usize>) -> Span {
        Span { start: self.starts[nodes.start], end: self.starts[nodes.end] }
    }

    pub(super) fn everyone(&self) -> Span {
        self.span(&self.nodes())
    }

    #[inline]
    pub(super) fn spans_nodes(&self) -> bool {
        !self.steps.is_empty()
    }

    /// A member's place by ascending rank.
    pub(super) fn block_of(&self, rank: Rank) -> usize {
        self.members.partition_point(|member| *member < rank)
    }

    /// Whether this rank speaks for its node.
    pub(super) fn is_leader(&self) -> bool {
        self.position == self.local.start
    }

    /// Whether any member has gone, or one on this node has deleted the group.
    pub fn has_lost_a_member(&self, coll: &Collectives) -> bool {
        self.members.iter().any(|rank| !coll.context.transport.is_present(*rank))
            || (0..self.neighbours().len()).any(|member| self.table.has_closed(member))
    }

    /// The members on this node, as the table numbers them.
    pub(super) fn neighbours(&self) -> &[Rank] {
        &self.order[self.local.start as usize..self.local.end as usize]
    }
}

impl Collectives {
    /// Sends to every other member that is still there.
    pub(in crate::runtime) fn tell_team(&self, team: &Team, message: &ActiveMessage, bytes: &[u8]) {
        for rank in team.members.iter().filter(|rank| **rank != self.context.identity.rank) {
            if self.context.transport.is_present(*rank) {
                am_send_or_log(&self.context, *rank, message, bytes);
            }
        }
    }
}
