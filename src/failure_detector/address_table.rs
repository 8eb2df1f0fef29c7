//! Where every rank listens, and how ranks recognise each other.

use std::hash::Hasher;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use siphasher::sip128::{Hasher128, SipHasher24};

use super::kill::KillToken;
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

/// The job, as one rank knows it.
pub struct AddressTable {
    placement: Placement,
    records: Vec<Ports>,
}

impl AddressTable {
    /// `records` holds each rank's encoded [`Ports`].
    pub fn new(placement: Placement, records: &[Vec<u8>]) -> Result<Self> {
        let record = |rank| {
            let record = records.get(rank).and_then(|record: &Vec<u8>| Ports::from_bytes(record));
            record.ok_or_else(|| error!(Control, "rank {rank} did not say where it listens"))
        };
        let records = (0..placement.node_of.len()).map(record).collect::<Result<_>>()?;
        Ok(Self { placement, records })
    }

    pub fn me(&self) -> Rank {
        self.placement.rank
    }

    pub fn size(&self) -> usize {
        self.records.len()
    }

    pub fn address(&self, rank: Rank) -> SocketAddr {
        self.records[usize::from(rank)].address
    }

    /// What to send, and where to, if the rank has a port for that.
    pub fn kill_order(&self, rank: Rank) -> Option<(KillToken, SocketAddr)> {
        let Ports { address, kill_port } = self.records[usize::from(rank)];
        Some((kill_token(&self.placement, rank), SocketAddr::new(address.ip(), kill_port?)))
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
        sign(&self.placement, b"ring", &[&[role as u8], &from.to_le_bytes(), &to.to_le_bytes()])
    }

    /// Whether `proof` shows that the other end is `rank`.
    pub fn recognises(&self, role: Role, rank: Rank, proof: u128) -> bool {
        usize::from(rank) < self.size() && proof == self.proof(role, rank, self.me())
    }
}
