//! Where every rank listens, and how ranks recognise each other.

use std::hash::Hasher;
use std::net::{IpAddr, SocketAddr};

use siphasher::sip128::{Hasher128, SipHasher24};

use super::kill::KillToken;
use crate::Rank;
use crate::bootstrap::{Placement, RankTable};
use crate::wire::{Wire, wire_struct};

impl Wire for SocketAddr {
    fn put(&self, out: &mut Vec<u8>) {
        self.ip().put(out);
        self.port().put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(Self::new(IpAddr::take(input)?, u16::take(input)?))
    }
}

wire_struct! {
    /// Where a rank listens.
    pub struct Ports {
        pub address: SocketAddr,
        /// On the same host.
        pub kill_port: Option<u16>,
    }
}

/// What the order to kill `victim` must say.
pub fn kill_token(placement: &Placement, victim: Rank) -> KillToken {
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

/// The ranks of a node share the memory of its tables.
pub struct AddressTable {
    placement: Placement,
    /// Each rank's encoded [`Ports`].
    ports: RankTable,
}

impl AddressTable {
    pub fn new(placement: Placement, ports: RankTable) -> Self {
        Self { placement, ports }
    }

    fn ports(&self, rank: Rank) -> Ports {
        Ports::from_bytes(self.ports.get(rank)).expect("written by a rank of the same version")
    }

    pub fn me(&self) -> Rank {
        self.placement.rank
    }

    pub fn size(&self) -> usize {
        self.ports.len()
    }

    pub fn address(&self, rank: Rank) -> SocketAddr {
        self.ports(rank).address
    }

    /// What to send, and where to, if the rank has a port for that.
    pub fn kill_order(&self, rank: Rank) -> Option<(KillToken, SocketAddr)> {
        let Ports { address, kill_port } = self.ports(rank);
        Some((kill_token(&self.placement, rank), SocketAddr::new(address.ip(), kill_port?)))
    }

    pub fn node(&self, rank: Rank) -> u16 {
        self.placement.node_of(rank)
    }

    pub fn node_name(&self, rank: Rank) -> &str {
        self.placement.host_name(rank)
    }

    /// The other ranks, round the ring from the next one to the previous one.
    pub fn others(&self) -> impl DoubleEndedIterator<Item = Rank> + Clone + use<> {
        let (me, size) = (usize::from(self.me()), self.size());
        (me + 1..size).chain(0..me).map(|rank| rank as Rank)
    }

    /// The keyed hash by which `from` proves to `to` that it is a rank of this job.
    /// It needs no challenge, so that a stopped rank finds whole
    /// messages when it continues. A stranger who takes over a closed port can only collect proofs
    /// for the rank that has gone.
    pub fn proof(&self, role: Role, from: Rank, to: Rank) -> u128 {
        sign(&self.placement, b"ring", &[&[role as u8], &from.to_le_bytes(), &to.to_le_bytes()])
    }

    /// Whether `proof` shows that the other end is `rank`.
    pub fn recognises(&self, role: Role, rank: Rank, proof: u128) -> bool {
        usize::from(rank) < self.size() && proof == self.proof(role, rank, self.me())
    }
}
