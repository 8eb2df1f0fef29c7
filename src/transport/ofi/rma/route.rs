//! Pairing this rank's rails with a peer's.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::endpoint::SharedEndpoint;
use crate::Result;
use crate::error::ensure;
use crate::transport::ofi::directory::RankAddress;
use crate::transport::ofi::segments::{KeyFormat, RAILS_MAX};

/// A rail of this rank, and the peer's rail that it sends to.
#[derive(Clone, Copy)]
pub struct Route {
    pub rail: u8,
    pub peer_rail: u8,
    /// The provider's name for the peer's endpoint.
    pub address: u64,
}

/// All that is needed to reach a peer. Small transfers and notifications take the first route.
#[derive(Default)]
pub struct Routes {
    pub routes: ArrayVec<Route, RAILS_MAX>,
    pub keys: KeyFormat,
    pub token: u64,
}

impl Routes {
    /// `cards` has the index of each rail's card.
    pub fn new(
        cards: &[u8],
        endpoints: &[Arc<SharedEndpoint>],
        peer: &RankAddress,
    ) -> Result<Self> {
        let theirs: Vec<u8> = peer.rails.iter().map(|rail| rail.card).collect();
        ensure!((1..=RAILS_MAX).contains(&theirs.len()), Control, "its address is malformed");
        let route = |(rail, peer_rail): (usize, usize)| {
            let address = endpoints[rail].address_of(&peer.rails[peer_rail].name)?;
            Ok(Route { rail: rail as u8, peer_rail: peer_rail as u8, address })
        };
        let routes = pairs(cards, &theirs).into_iter().map(route).collect::<Result<_>>()?;
        Ok(Self { routes, keys: peer.keys, token: peer.token })
    }
}

/// Cards with the same index are paired, since each index may be a network of its own. Ranks with
/// no index in common can only rely on one network that joins all cards.
pub fn pairs(own: &[u8], theirs: &[u8]) -> Vec<(usize, usize)> {
    let same = |(rail, card)| Some((rail, theirs.iter().position(|other| other == card)?));
    let pairs: Vec<_> = own.iter().enumerate().filter_map(same).collect();
    match pairs.is_empty() {
        true => (0..own.len()).map(|rail| (rail, rail % theirs.len())).collect(),
        false => pairs,
    }
}

#[test]
fn rails_pair_by_card_where_they_can() {
    assert_eq!(pairs(&[1, 0], &[0, 1]), [(0, 1), (1, 0)]);
    assert_eq!(pairs(&[0, 1], &[1]), [(1, 0)]);
    assert_eq!(pairs(&[0, 1], &[2]), [(0, 0), (1, 0)]);
}
