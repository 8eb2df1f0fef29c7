//! The other ranks: how to reach them, and whether they are still there.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::segments::KeyFormat;
use crate::bootstrap::{Placement, RankTable};
use crate::error::error;
use crate::peer_state::PeerState;
use crate::wire::{Wire, wire_struct};
use crate::{Rank, Result};

wire_struct! {
    /// What both ends of a connection must agree on.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Protocol {
        pub provider: String,
        pub is_rdma: bool,
        pub packet_size: u16,
    }
}

wire_struct! {
    /// The endpoint that takes RMA and notifications on one card.
    pub struct RailAddress {
        /// The card's index on its host.
        pub card: u8,
        pub name: Vec<u8>,
    }
}

wire_struct! {
    /// How to reach a rank. It is all that the rank tells the others during init.
    pub struct RankAddress {
        pub protocol: Protocol,
        /// Messages to the rank must carry this random number.
        pub token: u64,
        pub keys: KeyFormat,
        /// The name of the endpoint that takes packets.
        pub packets: Vec<u8>,
        pub rails: Vec<RailAddress>,
    }
}

/// It costs each rank one byte per peer. The addresses are kept once per node.
pub struct Directory {
    placement: Placement,
    addresses: RankTable,
    /// Each rank's [`PeerState`]. Release stores pair with acquire loads, so that whoever sees a
    /// rank gone also sees all that it sent.
    states: Box<[AtomicU8]>,
    /// This rank's [`RankAddress::token`].
    pub token: u64,
    /// The provider and the cards, for messages.
    pub description: String,
}

impl Directory {
    pub fn new(
        placement: Placement,
        addresses: RankTable,
        token: u64,
        description: String,
    ) -> Self {
        let states =
            (0..addresses.len()).map(|_| AtomicU8::new(PeerState::Present as u8)).collect();
        Self { placement, addresses, states, token, description }
    }

    #[inline(always)]
    pub fn own_rank(&self) -> Rank {
        self.placement.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.states.len()
    }

    /// As in "rank 3 on node7".
    pub fn describe(&self, rank: Rank) -> String {
        format!("rank {rank} on {}", self.placement.host_name(rank))
    }

    pub fn address(&self, rank: Rank) -> Result<RankAddress> {
        let address = RankAddress::from_bytes(self.addresses.get(rank));
        address.ok_or_else(|| error!(Control, "rank {rank} sent a malformed address"))
    }

    #[inline(always)]
    pub fn state(&self, rank: Rank) -> PeerState {
        match self.states[usize::from(rank)].load(Acquire) {
            code if code == PeerState::Present as u8 => PeerState::Present,
            code if code == PeerState::Left as u8 => PeerState::Left,
            _ => PeerState::Dead,
        }
    }

    pub fn set_state(&self, rank: Rank, state: PeerState) {
        self.states[usize::from(rank)].store(state as u8, Release);
    }
}
