//! Choosing the network cards that a rank uses.

use std::net::IpAddr;
use std::sync::Arc;

use super::domain::Domain;
use super::info::Info;
use super::provider::{Provider, ProviderCaps};
use crate::error::ensure;
use crate::{Result, os, settings};

/// A card of an RDMA provider, or the interface of one that runs on sockets.
pub struct Card {
    /// Its place among the provider's cards of this host, by name.
    pub index: u8,
    pub name: String,
    pub caps: ProviderCaps,
    info: Info,
}

impl Card {
    /// `first_key` is a random number.
    pub fn open_domain(&self, first_key: u64) -> Result<Arc<Domain>> {
        Domain::open(self.info.duplicate()?, self.caps, first_key)
    }
}

/// The cards for one rank to try.
pub struct CardChoice {
    /// Those to use together, starting with the one for small transfers.
    pub preferred: Vec<Card>,
    /// Slower or more distant ones, in case none of those opens.
    pub others: Vec<Card>,
    /// One line for each card that cannot be used.
    pub skipped: Vec<String>,
}

impl CardChoice {
    /// `device` is the program's choice of card, which gives way to `GASPI_RS_FABRIC_DEVICES`.
    pub fn new(
        provider: &Provider,
        address: Option<IpAddr>,
        local_rank: usize,
        device: Option<u32>,
    ) -> Result<Self> {
        let mut cards = list(provider, address)?;
        let mut skipped = Vec::new();
        if provider.is_ip() {
            cards.truncate(1);
            return Ok(Self { preferred: cards, others: Vec::new(), skipped });
        }
        cards.sort_by_key(|card| (card.name.len(), card.name.clone()));
        cards.iter_mut().zip(0..).for_each(|(card, index)| card.index = index);

        let named: Vec<String> = settings::FABRIC_DEVICES.get()?.into_iter().flatten().collect();
        let (setting, wanted) = match device {
            Some(device) if named.is_empty() => ("ib.netdev_id", vec![device.to_string()]),
            _ => ("GASPI_RS_FABRIC_DEVICES", named),
        };
        let is_called = |card: &Card, word: &String| {
            [card.name.as_str(), card.name.trim_end_matches("-rdm"), &card.index.to_string()]
                .contains(&word.trim())
        };
        for word in &wanted {
            let names: Vec<_> = cards.iter().map(|card| card.name.as_str()).collect();
            ensure!(
                cards.iter().any(|card| is_called(card, word)),
                Config,
                "{setting} asks for card {word}, but {} has only {}",
                provider.name,
                names.join(", ")
            );
        }
        let (down, mut up): (Vec<_>, Vec<_>) =
            cards.into_iter().partition(|card| card.info.link().is_down);
        let is_wanted = |card: &Card| wanted.iter().any(|word| is_called(card, word));
        for card in down.iter().filter(|card| wanted.is_empty() || is_wanted(card)) {
            skipped.push(format!("skipping {}: its link is down", card.name));
        }

        // A slower card is usually the management network.
        let fastest = up.iter().map(|card| card.info.link().speed).max().unwrap_or(0);
        let is_fast = |card: &Card| card.info.link().speed == fastest;
        let cpus = os::numa::allowed_cpus();
        let is_near = |card: &Card| {
            let address = card.info.link().pci_address;
            is_fast(card) && address.is_some_and(|at| os::numa::device_is_near(&at, &cpus))
        };
        let criteria: [&dyn Fn(&Card) -> bool; 3] = [&is_wanted, &is_near, &is_fast];
        let best = criteria.into_iter().find(|holds| up.iter().any(holds));
        let mut preferred: Vec<_> =
            up.extract_if(.., |card| best.is_some_and(|holds| holds(card))).collect();
        let first = local_rank % preferred.len().max(1);
        preferred.rotate_left(first);
        Ok(Self { preferred, others: up, skipped })
    }
}

/// One offer for each card. Providers list a card once for each address and connection type.
fn list(provider: &Provider, address: Option<IpAddr>) -> Result<Vec<Card>> {
    let offers = provider.offers(address)?;
    let format = offers[0].address_format();
    let mut cards = Vec::<Card>::new();
    for mut info in offers {
        let name = info.device().trim_end_matches("-xrc").to_owned();
        if info.address_format() == format && cards.iter().all(|card| card.name != name) {
            cards.push(Card { index: 0, name, caps: provider.configure(&mut info)?, info });
        }
    }
    Ok(cards)
}
