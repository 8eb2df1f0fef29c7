//! Which ranks to be connected to.

use std::collections::BTreeSet;

use crate::Rank;

/// How many more ranks to call at once for each that turned out quiet or gone.
const WIDENING: usize = 8;
/// The most connections that one search holds.
const WIDEST: usize = 256;
/// Each shortcut is this many times as long as the one before.
const STRIDE: usize = 4;

/// How a rank responds. `reached` says that its host accepted the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    Answers,
    Called { reached: bool },
    Quiet { reached: bool },
    Refused,
}

/// The search for the nearest rank that answers.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Search {
    /// The ranks to be connected to: the one that answers, and those on the way to it.
    pub ranks: Vec<Rank>,
    pub found: Option<Rank>,
    /// Whether each of `ranks` has had its time to answer.
    pub complete: bool,
}

/// Goes through `candidates`, which are ranks with their nodes, nearest first.
pub fn search(
    candidates: impl Iterator<Item = (Rank, u16)>,
    response: impl Fn(Rank) -> Response,
) -> Search {
    let mut search = Search::default();
    let (mut called, mut quiet, mut refused) = (0, 0, 0);
    // One call is enough to find out whether a host is there.
    let mut unreached = BTreeSet::new();
    for (rank, node) in candidates {
        if unreached.contains(&node) {
            continue;
        }
        search.ranks.push(rank);
        let response = response(rank);
        match response {
            Response::Answers => search.found = Some(rank),
            Response::Called { .. } => called += 1,
            Response::Quiet { .. } => quiet += 1,
            Response::Refused => refused += 1,
        }
        if let Response::Called { reached: false } | Response::Quiet { reached: false } = response {
            unreached.insert(node);
        }
        let enough = called > WIDENING * (quiet + refused) || called + quiet == WIDEST;
        if search.found.is_some() || enough {
            break;
        }
    }
    search.complete = called == 0;
    search
}

/// The ranks 4, 16, 64, ... places on among `present`, which starts with the next one.
pub fn shortcuts(present: impl Iterator<Item = Rank>) -> Vec<Rank> {
    let mut next = STRIDE;
    let is_shortcut = |(_, distance): &(Rank, usize)| {
        let hit = *distance == next;
        next *= if hit { STRIDE } else { 1 };
        hit
    };
    present.zip(1..).filter(is_shortcut).map(|(rank, _)| rank).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortcuts_grow_with_the_logarithm() {
        assert_eq!(shortcuts(1..4), []);
        assert_eq!(shortcuts(1..=Rank::MAX), [4, 16, 64, 256, 1024, 4096, 16384]);
    }

    #[test]
    fn a_rank_that_is_cut_off_calls_each_host_once_within_four_rounds() {
        let mut tried = Vec::new();
        for _ in 0..4 {
            let response = |rank| match tried.contains(&rank) {
                true => Response::Quiet { reached: false },
                false => Response::Called { reached: false },
            };
            tried = search((0..200 * 64).map(|rank| (rank, rank / 64)), response).ranks;
        }
        assert!(tried.into_iter().eq((0..200).map(|node| node * 64)));
    }

    #[test]
    fn the_search_is_bounded_and_ends_at_the_first_answer() {
        let candidates = || (0..5000).map(|rank| (rank, 0));
        let stopped = Response::Quiet { reached: true };
        assert_eq!(search(candidates(), |_| stopped).ranks.len(), WIDEST);
        let found = search(candidates(), |rank| if rank < 2 { stopped } else { Response::Answers });
        assert_eq!(found, Search { ranks: vec![0, 1, 2], found: Some(2), complete: true });
    }
}
