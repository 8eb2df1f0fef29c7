//! Where every rank listens, and how ranks recognise each other.

use std::hash::Hasher;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use siphasher::sip128::{Hasher128, SipHasher24};

use super::kill::Warrant;
use crate::bootstrap::Placement;
use crate::error::error;
use crate::wire::{Wire, wire_struct};
use crate::{Rank, Result};

impl Wire for SocketAddr {
    fn put(&self, out: &mut Vec<u8>) {
        let address = match self.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        address.to_bits().put(out);
        self.port().put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(Self::new(Ipv6Addr::from_bits(u128::take(input)?).to_canonical(), u16::take(input)?))
    }
}

wire_struct! {
    /// Where a rank listens.
    pub struct Card {
        pub address: SocketAddr,
        /// On the same host.
        pub kill_port: Option<u16>,
    }
}

/// What the order to kill `victim` must say.
pub fn warrant(placement: &Placement, victim: Rank) -> Warrant {
    sign(placement, b"kill", &[&victim.to_le_bytes()]).to_le_bytes()
}

/// It allocates nothing, since a signal handler may call it.
fn sign(placement: &Placement, purpose: &[u8; 4], text: &[&[u8]]) -> u128 {
    let (key, rest) = placement.secret.split_first_chunk().expect("32 bytes");
    let mut hasher = SipHasher24::new_with_key(key);
    [purpose, rest].iter().chain(text).for_each(|part| hasher.write(part));
    hasher.finish128().as_u128()
}

/// Which end of a connection speaks.
#[derive(Clone, Copy)]
pub enum Role {
    Caller,
    Answerer,
}

/// The job, as one rank knows it.
pub struct Roster {
    placement: Placement,
    cards: Vec<Card>,
}

impl Roster {
    /// `cards` holds each rank's encoded [`Card`].
    pub fn new(placement: Placement, cards: &[Vec<u8>]) -> Result<Self> {
        let card = |rank| {
            let card = cards.get(rank).and_then(|card: &Vec<u8>| Card::from_bytes(card));
            card.ok_or_else(|| error!(Control, "rank {rank} did not say where it listens"))
        };
        let cards = (0..placement.node_of.len()).map(card).collect::<Result<_>>()?;
        Ok(Self { placement, cards })
    }

    pub fn me(&self) -> Rank {
        self.placement.rank
    }

    pub fn size(&self) -> usize {
        self.cards.len()
    }

    pub fn address(&self, rank: Rank) -> SocketAddr {
        self.cards[usize::from(rank)].address
    }

    /// What to send, and where to, if the rank has a port for that.
    pub fn kill_order(&self, rank: Rank) -> Option<(Warrant, SocketAddr)> {
        let Card { address, kill_port } = self.cards[usize::from(rank)];
        Some((warrant(&self.placement, rank), SocketAddr::new(address.ip(), kill_port?)))
    }

    pub fn node(&self, rank: Rank) -> u16 {
        self.placement.node_of[usize::from(rank)]
    }

    pub fn node_name(&self, rank: Rank) -> &str {
        &self.placement.node_names[usize::from(self.node(rank))]
    }

    /// The other ranks, round the ring from the next one to the previous one.
    pub fn others(&self) -> impl DoubleEndedIterator<Item = Rank> + Clone + use<> {
        let (me, size) = (usize::from(self.me()), self.size());
        (me + 1..size).chain(0..me).map(|rank| rank as Rank)
    }

    /// What `from` shows to `to`. It needs no challenge, so that a stopped rank finds whole
    /// messages when it continues. A stranger who takes over a closed port can only collect proofs
    /// for the rank that has gone.
    pub fn proof(&self, role: Role, from: Rank, to: Rank) -> u128 {
        sign(&self.placement, b"mesh", &[&[role as u8], &from.to_le_bytes(), &to.to_le_bytes()])
    }

    /// Whether `proof` shows that the other end is `rank`.
    pub fn recognises(&self, role: Role, rank: Rank, proof: u128) -> bool {
        usize::from(rank) < self.size() && proof == self.proof(role, rank, self.me())
    }
}
