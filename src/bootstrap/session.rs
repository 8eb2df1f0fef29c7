//! What the ranks do together while they start, whatever launched them.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;

use super::allgather::{self, Allgather};
use super::fd_server::{self, FdServer};
use super::launcher::LauncherLink;
use super::reinit::Reinit;
use super::{hosts, token};
use crate::error::error;
use crate::wire::{Wire, wire_struct};
use crate::{Error, ErrorKind, Rank, Result, os};

/// This rank's place in its job.
#[derive(Clone, Debug)]
pub struct Placement {
    pub rank: Rank,
    /// The node of every rank. Nodes are numbered from 0 in the order of their lowest ranks, and
    /// the ranks of one node can pass descriptors to each other.
    pub node_of: Vec<u16>,
    /// The name of every node, for messages.
    pub node_names: Vec<String>,
    /// Random, and known only to the ranks of this job and this init.
    pub secret: [u8; 32],
    /// The address by which this node reached the others during start-up, if it used one.
    pub address: Option<IpAddr>,
}

impl Placement {
    /// The address to listen on: loopback, unless the job has other nodes.
    pub fn own_address(&self) -> Result<IpAddr> {
        if self.node_names.len() == 1 {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        let routable = |address: &IpAddr| match address {
            IpAddr::V4(address) => !address.is_loopback(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        };
        let any =
            || os::interfaces::addresses().into_iter().filter(routable).min_by_key(IpAddr::is_ipv6);
        self.address.or_else(any).ok_or_else(|| {
            error!(Control, "the job has several nodes, but this host has only loopback addresses")
        })
    }
}

wire_struct! {
    /// A rank's first record.
    pub(super) struct Introduction {
        node: String,
        host: String,
        /// Names the socket on which the rank hands out descriptors if it is its node's lowest.
        counter: u128,
        /// Only rank 0 gives one.
        secret: Vec<u128>,
    }
}

/// One start-up in progress. Its calls block, and fail once a rank has gone that they need.
pub struct Session {
    allgather: Allgather,
    placement: Placement,
    sharing: Sharing,
    barrier: Option<Box<dyn FnOnce() -> Result<()>>>,
}

enum Sharing {
    Alone,
    Server(FdServer),
    Client { giver: usize, counter: u128, taken: u32 },
}

/// Runs `join` on every rank, and succeeds only if it did on all of them.
pub(super) fn run<T>(
    mut allgather: Allgather,
    join: impl FnOnce(&mut Session) -> Result<T>,
) -> Result<T> {
    let mut session = match Session::meet(&mut allgather) {
        Ok((placement, sharing)) => Session { allgather, placement, sharing, barrier: None },
        Err(error) => return allgather.close(Err(error)),
    };
    let reinit = session.allgather.backend.serves_once().then(|| Reinit::agree(&mut session));
    let outcome = reinit.transpose().and_then(|reinit| Ok((join(&mut session)?, reinit)));
    // The counter serves until the last round has shown that all have been there, but after a
    // failure it closes first, since ranks that wait at it would never reach that round.
    let outcome = outcome.map_err(|error| session.stop_sharing().err().unwrap_or(error));
    // If the counter has failed, that is the cause of what the other ranks report.
    let outcome = session.allgather.close(outcome);
    let (joined, reinit) =
        outcome.map_err(|error| session.stop_sharing().err().unwrap_or(error))?;
    if let Some(reinit) = reinit {
        reinit.remember();
        // The program may go on to `MPI_Init`, which talks to the same launcher.
        let barrier = session.barrier.take();
        drop(session);
        barrier.map_or(Ok(()), |barrier| barrier())?;
    }
    Ok(joined)
}

impl Session {
    fn stop_sharing(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.sharing, Sharing::Alone) {
            Sharing::Server(counter) => counter.close(),
            _ => Ok(()),
        }
    }

    fn meet(allgather: &mut Allgather) -> Result<(Placement, Sharing)> {
        let rank = allgather.backend.rank();
        // It must listen before the others learn of it, so before it knows whether they need it.
        let counter = (allgather.backend.size() > 1).then(FdServer::open).transpose()?;
        let own = Introduction {
            node: fd_server::identity(),
            host: hosts::own_name(),
            counter: counter.as_ref().map_or(0, FdServer::id),
            secret: if rank == 0 { vec![token::random()?, token::random()?] } else { Vec::new() },
        };
        let records = allgather.allgather(&own.to_bytes())?;
        let decode = |(rank, record): (usize, &Vec<u8>)| {
            Introduction::from_bytes(record).ok_or_else(|| allgather::malformed(rank))
        };
        let all: Vec<_> = records.iter().enumerate().map(decode).collect::<Result<_>>()?;

        let secret: Vec<u8> = all[0].secret.iter().flat_map(|half| half.to_le_bytes()).collect();
        let secret = secret.try_into().map_err(|_| allgather::malformed(0))?;
        let (node_of, node_names) = number_nodes(&all);
        let mut neighbours = (0..all.len()).filter(|other| all[*other].node == own.node);
        let sharing = match (neighbours.next(), neighbours.next(), counter) {
            (Some(giver), Some(_), Some(counter)) if giver == rank.into() => {
                Sharing::Server(counter)
            }
            (Some(giver), Some(_), _) => {
                Sharing::Client { giver, counter: all[giver].counter, taken: 0 }
            }
            _ => Sharing::Alone,
        };
        // A host may have many networks, and other launchers do not say which one leads on.
        let other_host = all.iter().find(|other| other.node != own.node).map(|other| &other.host);
        let address = allgather.backend.address().or_else(|| hosts::address_towards(other_host?));
        Ok((Placement { rank, node_of, node_names, secret, address }, sharing))
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Collective: every rank's `record`, by rank.
    pub fn allgather(&mut self, record: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.allgather.allgather(record)
    }

    /// Collective on the node: its lowest rank passes up to 16 `files`, the others pass none, and
    /// all get them back in order. The lowest rank does not wait for the others.
    pub fn share_with_node(&mut self, files: Vec<OwnedFd>) -> Result<Vec<OwnedFd>> {
        let secret = &self.placement.secret;
        match &mut self.sharing {
            Sharing::Alone => Ok(files),
            Sharing::Server(counter) => counter.offer(&files, secret).map(|()| files),
            Sharing::Client { giver, counter, taken } => {
                *taken += 1;
                let doing = format_args!("getting descriptors from rank {giver}");
                let files = fd_server::collect(*counter, *taken - 1, secret)
                    .map_err(|error| Error::os(ErrorKind::Control, doing, error))?;
                self.allgather.peer_failed = files.is_none();
                files.ok_or_else(|| {
                    error!(General, "rank {giver} died or failed before it shared memory")
                })
            }
        }
    }

    /// Gives a way to wait for all ranks without the launcher, for use after the last round.
    pub fn offer_barrier(&mut self, barrier: impl FnOnce() -> Result<()> + 'static) {
        self.barrier = Some(Box::new(barrier));
    }

    /// The line to `gaspi_run`, which outlasts the start-up. It does nothing under other launchers.
    pub fn launcher(&mut self) -> LauncherLink {
        self.allgather.backend.link()
    }
}

fn number_nodes(all: &[Introduction]) -> (Vec<u16>, Vec<String>) {
    let (mut numbers, mut names) = (HashMap::new(), Vec::new());
    let node_of = all.iter().map(|rank| {
        *numbers.entry(&rank.node).or_insert_with(|| {
            names.push(rank.host.clone());
            (names.len() - 1) as u16
        })
    });
    (node_of.collect(), names)
}
