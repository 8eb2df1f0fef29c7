//! Which host and which node each rank is on.

use crate::Rank;

/// Which ranks share memory.
pub struct RankMap {
    /// By rank, its host.
    pub host: Vec<u16>,
    /// By rank, a number that it has in common with the ranks that it shares memory with.
    pub node: Vec<u16>,
    /// The ranks of this node.
    pub local_ranks: Vec<Rank>,
    /// By rank, its number on this node, or `Rank::MAX`.
    member: Vec<Rank>,
}

impl RankMap {
    pub fn new(rank: Rank, host: Vec<u16>, alone: bool) -> Self {
        let ranks = 0..host.len() as Rank;
        let node = if alone { ranks.clone().collect() } else { host.clone() };
        let own = node[usize::from(rank)];
        let local_ranks: Vec<_> = ranks.filter(|other| node[usize::from(*other)] == own).collect();
        let mut member = vec![Rank::MAX; host.len()];
        for (number, rank) in local_ranks.iter().enumerate() {
            member[usize::from(*rank)] = number as Rank;
        }
        Self { host, node, local_ranks, member }
    }

    /// A rank's number on this node, or `None` if it is on another.
    #[inline]
    pub fn local_rank(&self, rank: Rank) -> Option<usize> {
        self.member
            .get(usize::from(rank))
            .filter(|member| **member != Rank::MAX)
            .map(|m| *m as usize)
    }
}
