//! Which host and which node each rank is on.

use crate::Rank;
use crate::bootstrap::Placement;
use crate::os::sealed::SharedSlice;

/// Which ranks share memory. The ranks of a node share one copy of the arrays.
pub struct RankMap {
    /// By rank, its host.
    pub host: SharedSlice<u16>,
    /// By rank, a number that it has in common with the ranks that it shares memory with.
    pub node: SharedSlice<u16>,
    /// The ranks of this node.
    pub local_ranks: Vec<Rank>,
    /// By rank, its number on this node, or `Rank::MAX`.
    local_rank_of: SharedSlice<Rank>,
}

impl RankMap {
    pub fn new(placement: &Placement) -> Self {
        let host = placement.node_of.clone();
        if !placement.wants_fabric {
            let local_rank_of = placement.local_rank_of.clone();
            return Self {
                node: host.clone(),
                host,
                local_ranks: placement.local_ranks().collect(),
                local_rank_of,
            };
        }
        // Each rank is a node of its own.
        let mut local_rank_of = vec![Rank::MAX; host.len()];
        local_rank_of[usize::from(placement.rank)] = 0;
        let node = Vec::from_iter(0..host.len() as Rank).into();
        Self { host, node, local_ranks: vec![placement.rank], local_rank_of: local_rank_of.into() }
    }

    /// A rank's number on this node, or `None` if it is on another.
    #[inline]
    pub fn local_rank(&self, rank: Rank) -> Option<usize> {
        let local = *self.local_rank_of.get(usize::from(rank))?;
        (local != Rank::MAX).then_some(local.into())
    }
}
