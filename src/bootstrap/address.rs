//! Choosing the address on which this node's ranks listen.
//!
//! A host may have interfaces that lead nowhere, such as `docker0`, and its name may resolve to any
//! of them. So a candidate counts only once another host has answered a packet sent from it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{hosts, slow_start};
use crate::error::{ensure, error};
use crate::wire::Wire;
use crate::{Result, os, settings};

/// How many of its addresses a host tells the others.
const ANNOUNCED_MAX: usize = 16;
/// How long a candidate waits for an answer in the first pass. It doubles with each pass.
const FIRST_WAIT: Duration = Duration::from_millis(250);

impl Wire for IpAddr {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_ipv6().put(out);
        match self {
            Self::V4(address) => address.to_bits().put(out),
            Self::V6(address) => address.to_bits().put(out),
        }
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(match bool::take(input)? {
            false => Ipv4Addr::from_bits(u32::take(input)?).into(),
            true => Ipv6Addr::from_bits(u128::take(input)?).into(),
        })
    }
}

/// This host's addresses that another host might reach: `preferred`, then IPv4, then IPv6.
pub fn announced(preferred: Option<IpAddr>) -> Vec<IpAddr> {
    let mut addresses = os::interfaces::addresses();
    addresses.retain(|address| match address {
        IpAddr::V4(address) => !address.is_loopback(),
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    });
    addresses.sort_by_key(|address| (Some(*address) != preferred, address.is_ipv6()));
    addresses.truncate(ANNOUNCED_MAX);
    addresses
}

/// An address of this host that `host`, which announced `theirs`, can answer. The launcher's choice
/// comes first, then the network of the other host's name, then any other route to it.
pub fn choose(preferred: Option<IpAddr>, host: &str, theirs: &[IpAddr]) -> Result<IpAddr> {
    let lonely = "the job has several nodes, but";
    ensure!(!announced(None).is_empty(), Control, "{lonely} this host has only loopback addresses");
    ensure!(!theirs.is_empty(), Control, "{lonely} host {host} has only loopback addresses");
    let list = Vec::from_iter(theirs.iter().map(IpAddr::to_string)).join(" or ");
    slow_start::waiting(format!("for host {host} to answer at {list}"));

    // An address that both hosts have would only reach this one.
    let own = os::interfaces::addresses();
    let targets = Vec::from_iter(theirs.iter().copied().filter(|address| !own.contains(address)));
    let route = |target: &IpAddr| Some((hosts::source_for(*target)?, vec![*target]));
    let mut candidates = Vec::from_iter(targets.iter().filter_map(route));
    let by_name = || (candidates.len() > 1).then(|| hosts::address_towards(host))?;
    if let Some(first) = preferred.or_else(by_name) {
        candidates.insert(0, (first, targets));
    }

    let end = Instant::now() + settings::LINK_TIMEOUT.get()?;
    let mut wait = FIRST_WAIT;
    loop {
        let next_pass = Instant::now() + wait;
        let until = || end.min(Instant::now() + wait).max(Instant::now() + FIRST_WAIT);
        if let Some((source, _)) = candidates.iter().find(|(from, to)| answers(*from, to, until()))
        {
            return Ok(*source);
        }
        if Instant::now() >= end || candidates.is_empty() {
            return Err(error!(
                Control,
                "host {} cannot reach host {host} at {list}; check the routes, and that firewalls \
                 admit ephemeral TCP ports",
                hosts::own_name()
            ));
        }
        std::thread::sleep(next_pass.min(end).saturating_duration_since(Instant::now()));
        wait *= 2;
    }
}

/// Whether one of `targets` answers a TCP connection from `source`. No rank listens yet, but a
/// refusal shows as well as an acceptance that packets travel both ways.
fn answers(source: IpAddr, targets: &[IpAddr], until: Instant) -> bool {
    let mut sockets = Vec::new();
    for target in targets {
        match connect(source, *target) {
            Ok(socket) => sockets.push(socket),
            Err(Errno::CONNREFUSED) => return true,
            Err(_) => {}
        }
    }
    while !sockets.is_empty() {
        let mut events = Vec::from_iter(sockets.iter().map(|it| PollFd::new(it, PollFlags::OUT)));
        let left = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        let _ = poll(&mut events, left.as_ref());
        let Some(ready) = events.iter().position(|it| !it.revents().is_empty()) else { break };
        if let Ok(Ok(()) | Err(Errno::CONNREFUSED)) = sockopt::socket_error(sockets.remove(ready)) {
            return true;
        }
    }
    false
}

fn connect(source: IpAddr, target: IpAddr) -> rustix::io::Result<OwnedFd> {
    let family = if source.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    net::bind(&socket, &SocketAddr::new(source, 0))?;
    // Ranks listen on ephemeral ports, so one of those meets the same firewall rules.
    let port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
    match net::connect(&socket, &SocketAddr::new(target, port)) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}
