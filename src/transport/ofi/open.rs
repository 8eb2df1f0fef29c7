//! Opening this rank's endpoints, and learning the other ranks' addresses.
//!
//! Each rank opens its best provider by itself, so one exchange is enough unless they differ.

use std::net::IpAddr;
use std::sync::Arc;

use rustix::rand::{GetRandomFlags, getrandom};

use super::am::PacketEndpoint;
use super::descriptors;
use super::directory::{Directory, Protocol, RailAddress, RankAddress};
use super::libfabric::{Card, CardChoice, Endpoint, Libfabric, Provider};
use super::rma::{Poller, SlotArena};
use super::segments::{KeyFormat, rails_max};
use crate::bootstrap::{Placement, RankTable, Session};
use crate::error::{ensure, error};
use crate::wire::Wire;
use crate::{Error, ErrorKind, Result, log};

/// More than loading libfabric and opening an endpoint take.
const DESCRIPTORS_TO_OPEN: usize = 16;

/// This rank's endpoints, with receives posted.
pub struct Endpoints {
    pub packets: PacketEndpoint,
    /// Each card's index and RMA endpoint, starting with the one for small transfers. None on
    /// sockets.
    pub rails: Vec<(u8, Poller)>,
    address: RankAddress,
    description: String,
}

/// What the choice of cards depends on.
struct Site {
    library: &'static Libfabric,
    job_size: usize,
    local_rank: usize,
    address: IpAddr,
    device: Option<u32>,
}

/// Collective. `extra` is exchanged along with the addresses, and its table is given back.
pub fn join(
    session: &mut Session,
    device: Option<u32>,
    extra: &[u8],
) -> Result<(Endpoints, Directory, RankTable)> {
    let placement = session.placement().clone();
    let here = |error: Error| {
        // The loader and the providers report a lack of descriptors as something else.
        let error = descriptors::require_spare(DESCRIPTORS_TO_OPEN).err().unwrap_or(error);
        let host = placement.host_name(placement.rank);
        Error::new(error.kind(), format_args!("on {host}: {}", error.cause().unwrap_or_default()))
    };
    let site = Site::new(&placement, device).map_err(here)?;
    let (mut endpoints, providers) = site.open_best().map_err(here)?;
    let [mut addresses, extra] = session.exchange([&endpoints.address.to_bytes(), extra])?;

    if first_mismatch(&addresses, &endpoints).is_some() {
        let names: Vec<_> = providers.iter().map(|provider| provider.name.clone()).collect();
        session.expect_another_exchange();
        let [offers] = session.exchange([&names.to_bytes()])?;
        let name = agree(&placement, &offers)?;
        session.expect_another_exchange();
        if name != names[0] {
            drop(endpoints);
            let provider = providers.iter().find(|provider| provider.name == name);
            endpoints = site.open(provider.expect("every rank has it")).map_err(here)?;
        }
        [addresses] = session.exchange([&endpoints.address.to_bytes()])?;
    }
    if let Some(rank) = first_mismatch(&addresses, &endpoints) {
        let (description, host) = (&endpoints.description, placement.host_name(rank));
        return Err(here(error!(
            Device,
            "{description} does not match rank {rank} on {host}; give every rank the same \
             GASPI_RS_FABRIC_ORDERING"
        )));
    }
    if site.local_rank == 0 && endpoints.packets.caps.is_ip {
        mention_unused_rdma(&endpoints.address.protocol.provider);
    }
    let (token, description) = (endpoints.address.token, endpoints.description.clone());
    Ok((endpoints, Directory::new(placement, addresses, token, description), extra))
}

/// A rank that this one could not talk to. An address begins with its protocol.
fn first_mismatch(addresses: &RankTable, own: &Endpoints) -> Option<usize> {
    let protocol = own.address.protocol.to_bytes();
    (0..addresses.len()).find(|&rank| !addresses.get(rank).starts_with(&protocol))
}

/// Rank 0's best provider among those that every rank has.
fn agree(placement: &Placement, offers: &RankTable) -> Result<String> {
    let names_of = |rank: usize| {
        let names = Vec::<String>::from_bytes(offers.get(rank));
        names.ok_or_else(|| error!(Control, "rank {rank} sent a malformed list of providers"))
    };
    let mut common = names_of(0)?;
    for rank in 0..offers.len() {
        let names = names_of(rank)?;
        ensure!(
            common.iter().any(|name| names.contains(name)),
            Device,
            "the ranks have no libfabric provider in common: rank {rank} on {} has {}, and the \
             ranks before it, starting on {}, have {}",
            placement.host_name(rank),
            names.join(", "),
            placement.host_name(0_usize),
            common.join(", ")
        );
        common.retain(|name| names.contains(name));
    }
    Ok(common.swap_remove(0))
}

/// Running on sockets beside an RDMA card is rarely meant, unless `FI_PROVIDER` asks for it.
fn mention_unused_rdma(provider: &str) {
    let mut devices = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    if let Some(device) = devices.next().filter(|_| std::env::var_os("FI_PROVIDER").is_none()) {
        log::line(format_args!(
            "using {provider} although this host has the RDMA card {}; verbs needs an IP address \
             on the card of every host (FI_PROVIDER={provider} silences this)",
            device.file_name().display()
        ));
    }
}

impl Site {
    fn new(placement: &Placement, device: Option<u32>) -> Result<Self> {
        descriptors::make_room(placement.size());
        let library = Libfabric::get(placement.size())?;
        // A provider that cannot open a socket is left out of the list without a word.
        descriptors::require_spare(DESCRIPTORS_TO_OPEN / 2)?;
        let local_rank = placement.local_ranks().take_while(|&rank| rank < placement.rank).count();
        Ok(Self {
            library,
            job_size: placement.size(),
            local_rank,
            address: placement.address,
            device,
        })
    }

    /// Opens the best provider that has a working card. Also gives that and the worse ones.
    fn open_best(&self) -> Result<(Endpoints, Vec<Provider>)> {
        let mut providers = Provider::all(self.library)?;
        loop {
            match self.open(&providers[0]) {
                Ok(endpoints) => return Ok((endpoints, providers)),
                Err(error)
                    if error.kind() == ErrorKind::Device
                        && !providers[0].is_ip()
                        && providers.len() > 1 =>
                {
                    let (name, cause) =
                        (providers.remove(0).name, error.cause().unwrap_or_default());
                    log::line(format_args!("skipping provider {name}: {cause}"));
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn open(&self, provider: &Provider) -> Result<Endpoints> {
        let choice = CardChoice::new(provider, Some(self.address), self.local_rank, self.device)?;
        if self.local_rank == 0 {
            choice.skipped.iter().for_each(log::line);
        }
        descriptors::opening(|| match choice.preferred.first() {
            Some(card) if !card.caps.is_rdma => {
                let endpoint = Endpoint::open(&card.open_domain(random()?)?, self.job_size)?;
                self.finish(provider, PacketEndpoint::new(endpoint)?, &[card], Vec::new())
            }
            _ => self.open_rails(provider, &choice),
        })
    }

    fn open_rails(&self, provider: &Provider, choice: &CardChoice) -> Result<Endpoints> {
        let arena = Arc::<SlotArena>::default();
        let (mut cards, mut rails) = (Vec::new(), Vec::new());
        for (position, card) in choice.preferred.iter().chain(&choice.others).enumerate() {
            let is_spare = position >= choice.preferred.len();
            if rails.len() >= if is_spare { 1 } else { rails_max(&card.caps) } {
                break;
            }
            let endpoint =
                card.open_domain(random()?).and_then(|it| Endpoint::open(&it, self.job_size));
            match endpoint.and_then(|endpoint| Poller::receiving(endpoint, &arena)) {
                Ok(rail) => {
                    cards.push(card);
                    rails.push((card.index, rail));
                }
                Err(error) => {
                    let cause = error.cause().unwrap_or_default();
                    log::line(format_args!("skipping {}: it will not open: {cause}", card.name));
                }
            }
        }
        // All ranks take the lowest card for packets, since two cards may be on separate networks.
        let lowest = rails.iter().min_by_key(|(index, _)| index);
        let (_, rail) =
            lowest.ok_or_else(|| error!(Device, "no card of {} works", provider.name))?;
        let packets = PacketEndpoint::new(Endpoint::open(&rail.endpoint().domain, self.job_size)?)?;
        self.finish(provider, packets, &cards, rails)
    }

    fn finish(
        &self,
        provider: &Provider,
        packets: PacketEndpoint,
        cards: &[&Card],
        rails: Vec<(u8, Poller)>,
    ) -> Result<Endpoints> {
        let caps = packets.caps;
        let name_of = |(card, rail): &(u8, Poller)| {
            Ok(RailAddress { card: *card, name: rail.endpoint().name()? })
        };
        let (is_rdma, packet_size) = (caps.is_rdma, caps.packet_size as u16);
        let address = RankAddress {
            protocol: Protocol { provider: provider.name.clone(), is_rdma, packet_size },
            token: random()?,
            keys: KeyFormat::new(&caps, rails.len()),
            packets: packets.raw().name()?,
            rails: rails.iter().map(name_of).collect::<Result<_>>()?,
        };
        let (version, cards) = (self.library.version(), names(cards.iter().copied()));
        let description = format!("libfabric {version}, provider {} on {cards}", provider.name);
        Ok(Endpoints { packets, rails, address, description })
    }
}

fn names<'a>(cards: impl Iterator<Item = &'a Card>) -> String {
    cards.map(|card| card.name.as_str()).collect::<Vec<_>>().join(" and ")
}

fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty())
        .map_err(|error| Error::os(ErrorKind::Device, "getrandom", error))?;
    Ok(u64::from_ne_bytes(bytes))
}

/// The libfabric version, the usable providers, and the cards that ranks started like this process
/// would use; or why there are none.
pub fn survey() -> Result<Vec<String>> {
    let library = Libfabric::get(1)?;
    let providers = Provider::all(library)?;
    let all: Vec<_> = providers.iter().map(|provider| provider.name.as_str()).collect();
    let mut lines = vec![
        format!("libfabric {}", library.version()),
        format!("providers, best first: {}", all.join(", ")),
    ];
    if !providers[0].is_ip() {
        let choice = |local_rank| CardChoice::new(&providers[0], None, local_rank, None);
        let first = choice(0)?;
        for local_rank in 0..first.preferred.len() {
            let cards = choice(local_rank)?.preferred;
            let used = names(cards.iter().take(rails_max(&cards[0].caps)));
            lines.push(format!("local rank {local_rank} uses {used}"));
        }
        lines.extend(first.others.iter().map(|card| format!("spare: {}", card.name)));
        lines.extend(first.skipped);
    }
    Ok(lines)
}
