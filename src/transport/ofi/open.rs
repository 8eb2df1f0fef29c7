//! Opening an endpoint on every rank: agreeing on a provider, and exchanging names.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, mpsc};

use rustix::rand::{GetRandomFlags, getrandom};

use super::descriptors::{self, Sockets};
use super::engine::{Engine, Published};
use super::libfabric::{Domain, Endpoint, Libfabric, Pool, Provider};
use super::port::Port;
use super::schedule::Schedule;
use crate::bootstrap::{Placement, RankTable, Session};
use crate::error::error;
use crate::peer_state::PeerState;
use crate::transport::request::AmHandler;
use crate::wire::{Wire, wire_struct};
use crate::{Error, ErrorKind, Rank, Result, settings};

/// More than loading libfabric and opening an endpoint take.
const DESCRIPTORS_TO_OPEN: usize = 16;

wire_struct! {
    /// How to reach a rank.
    pub struct Card {
        /// Packets to the rank must carry it.
        pub token: u64,
        pub name: Vec<u8>,
        /// Both ends of a link must have the same.
        ordering: u8,
        packet_size: u32,
    }
}

/// Who the other ranks are.
pub struct Directory {
    pub token: u64,
    pub cards: Vec<Card>,
    pub description: String,
    placement: Placement,
}

impl Directory {
    pub fn host(&self, rank: Rank) -> &str {
        host_of(&self.placement, rank.into())
    }
}

fn host_of(placement: &Placement, rank: usize) -> &str {
    placement.host_name(rank)
}

/// Collective. Receives are posted before any peer learns this rank's name.
pub fn open(
    session: &mut Session,
    inbox: Arc<dyn AmHandler>,
    notices: mpsc::Receiver<(Rank, PeerState)>,
    detector: &[u8],
) -> Result<(Engine, RankTable)> {
    let placement = session.placement().clone();
    let size = placement.node_of.len();
    let here = |error: Error| {
        // The loader and the providers report a lack of descriptors as something else.
        let error = descriptors::require_spare(DESCRIPTORS_TO_OPEN).err().unwrap_or(error);
        let host = host_of(&placement, placement.rank.into());
        Error::new(error.kind(), format_args!("on {host}: {}", error.cause().unwrap_or_default()))
    };

    descriptors::make_room(size);
    let library = Libfabric::get().map_err(here)?;
    // A provider that cannot open a socket is left out of the list without a word.
    descriptors::require_spare(DESCRIPTORS_TO_OPEN / 2).map_err(here)?;
    let names = Provider::names(library).map_err(here)?;
    let open = |name: &str| {
        open_port(library, name, Some(placement.address), placement.rank, size).map_err(here)
    };
    let (mut port, mut card, mut provider) = open(&names[0])?;
    let [offers, mut cards, ports] =
        session.exchange([&names.to_bytes(), &card.to_bytes(), detector])?;
    let offers: Vec<Vec<String>> = decode(&offers)?;
    if offers.iter().any(|other| other[0] != names[0]) {
        let name = agree(&placement, &offers)?;
        session.expect_another_exchange();
        drop(port);
        (port, card, provider) = open(&name)?;
        [cards] = session.exchange([&card.to_bytes()])?;
    }
    let cards: Vec<Card> = decode(&cards)?;
    let differs =
        |other: &Card| (other.ordering, other.packet_size) != (card.ordering, card.packet_size);
    let description = provider.describe();
    if let Some(rank) = cards.iter().position(differs) {
        let host = host_of(&placement, rank);
        return Err(here(error!(
            Device,
            "{description} does not match rank {rank} on {host}; give every rank the same \
             GASPI_RS_FABRIC_ORDERING"
        )));
    }
    let peer_state = (0..size).map(|_| AtomicU8::new(PeerState::Present as u8)).collect();
    let engine = Engine {
        port,
        peers: (0..size).map(|_| None).collect(),
        contacted: Vec::new(),
        directory: Directory { token: card.token, cards, description, placement },
        published: Arc::new(Published { peer_state, busy_queues: AtomicU32::new(0) }),
        inbox,
        posts: 0,
        pending: Vec::new(),
        owing: Vec::new(),
        schedule: Schedule::new()?,
        in_pass: false,
        completions: Vec::new(),
        unposted: Vec::new(),
        notices,
        departures: Vec::new(),
        sockets: provider.runs_on_ip().then(|| Sockets::new(&card.name)),
        link_timeout: settings::LINK_TIMEOUT.get()?,
    };
    Ok((engine, ports))
}

fn decode<T: Wire>(table: &RankTable) -> Result<Vec<T>> {
    let decode = |rank: usize| {
        T::from_bytes(table.get(rank))
            .ok_or_else(|| error!(Control, "rank {rank} sent a malformed address"))
    };
    (0..table.len()).map(decode).collect()
}

/// Rank 0's best provider among those that every rank has.
fn agree(placement: &Placement, offers: &[Vec<String>]) -> Result<String> {
    let mut common = offers[0].clone();
    for (rank, names) in offers.iter().enumerate() {
        if !common.iter().any(|name| names.contains(name)) {
            return Err(error!(
                Device,
                "the ranks have no libfabric provider in common: rank {rank} on {} has {}, and \
                 the ranks before it, starting on {}, have {}",
                host_of(placement, rank),
                names.join(", "),
                host_of(placement, 0),
                common.join(", ")
            ));
        }
        common.retain(|name| names.contains(name));
    }
    Ok(common.swap_remove(0))
}

pub fn open_port(
    library: &'static Libfabric,
    name: &str,
    address: Option<IpAddr>,
    rank: Rank,
    size: usize,
) -> Result<(Port, Card, Provider)> {
    let mut provider = Provider::choose(library, name, address)?;
    let inherited = descriptors::inheritable();
    let domain = Domain::open(&mut provider, random()?)?;
    let mut endpoint = Endpoint::open(domain, &mut provider, size)?;
    descriptors::seal_new(&inherited);

    let (mut pool, traits) = (Pool::default(), provider.traits());
    for _ in 0..traits.receive_depth {
        let buffer = pool.take(&endpoint)?;
        endpoint.receive(buffer).map_err(|(refusal, _)| error!(Device, "fi_recv: {refusal:?}"))?;
    }
    let card = Card {
        token: random()?,
        name: endpoint.name()?,
        ordering: traits.ordering as u8,
        packet_size: traits.packet_size as u32,
    };
    let port = Port {
        endpoint,
        pool,
        regions: Default::default(),
        queues: Default::default(),
        holding: Vec::new(),
        rank,
        epoch: 0,
        sends_in_flight: 0,
        ending: false,
        new_connection: false,
    };
    Ok((port, card, provider))
}

fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty())
        .map_err(|error| Error::os(ErrorKind::Device, "getrandom", error))?;
    Ok(u64::from_ne_bytes(bytes))
}
