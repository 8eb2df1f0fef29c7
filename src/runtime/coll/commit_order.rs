//! The keys by which members recognise a group, since its id may differ between them.
//!
//! A key is a hash of the members and of how many commits of those members came before. So the
//! first commit of a set of ranks on one member meets the first on each of the others, and so on.

use std::collections::{HashMap, HashSet};

use crate::Rank;

#[derive(Default)]
pub struct CommitOrder {
    /// By the hash of the members, the number of commits begun. An entry cannot be dropped, since all
    /// members would have to drop it at the same point of their sequence.
    begun: HashMap<u64, u64>,
    /// The keys of commits that a member has given up, and that the others therefore skip.
    withdrawn: HashSet<u64>,
}

/// One step of the hash: the finaliser of SplitMix64.
pub fn mix(state: u64, value: u64) -> u64 {
    let x = (state ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

impl CommitOrder {
    pub fn next_key(&mut self, members: &[Rank]) -> u64 {
        let hash = members.iter().fold(0, |state, rank| mix(state, u64::from(*rank)));
        let begun = self.begun.entry(hash).or_default();
        loop {
            let key = mix(hash, *begun);
            *begun += 1;
            if !self.withdrawn.remove(&key) {
                return key;
            }
        }
    }

    pub fn withdraw(&mut self, key: u64) {
        self.withdrawn.insert(key);
    }

    pub fn is_withdrawn(&self, key: u64) -> bool {
        self.withdrawn.contains(&key)
    }

    pub fn forget(&mut self, key: u64) {
        self.withdrawn.remove(&key);
    }
}
