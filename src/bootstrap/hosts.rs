//! Host names: their addresses, and whether they mean this host.

use std::cell::LazyCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs, UdpSocket};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::error::error;
use crate::{Result, os};

/// The address that [`locate`] gives this host.
pub const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// How long a silent name server may hold up the question "is this host me?".
const LOCAL_PATIENCE: Duration = Duration::from_secs(2);
/// How long it may hold up a name that is needed. The resolver tries its second server after 5 s.
const NEEDED_PATIENCE: Duration = Duration::from_secs(8);
const RESOLVERS_MAX: usize = 32;

/// This host's name, in lower case.
pub fn own_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase()
}

/// For each name or address, whether it means this host. A name that does not resolve in time does
/// only if it is the host's own.
pub fn which_are_local(names: &[String]) -> Vec<bool> {
    let is_here = |addresses: Result<Vec<IpAddr>>| addresses.is_ok_and(|all| all == [HERE]);
    locate_within(names, LOCAL_PATIENCE).into_iter().map(is_here).collect()
}

/// For each name or address, within a few seconds, one or more addresses to reach it by. This host
/// has [`HERE`] alone, even if its name does not resolve.
pub fn locate(names: &[String]) -> Vec<Result<Vec<IpAddr>>> {
    locate_within(names, NEEDED_PATIENCE)
}

/// The address from which this host's routes send packets to `target`. Nothing is sent.
pub fn source_for(target: IpAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((target, 1)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

/// The same for another host's name, if that resolves.
pub fn address_towards(name: &str) -> Option<IpAddr> {
    let addresses = locate_within(&[name.to_owned()], LOCAL_PATIENCE).remove(0).ok()?;
    addresses.into_iter().filter_map(source_for).find(|own| !own.is_loopback())
}

fn locate_within(names: &[String], patience: Duration) -> Vec<Result<Vec<IpAddr>>> {
    let (own, interfaces) = (own_name(), LazyCell::new(os::interfaces::addresses));
    let is_here = |address: &IpAddr| {
        let address = address.to_canonical();
        address.is_loopback() || address.is_unspecified() || interfaces.contains(&address)
    };
    let ask = |name: &String| if is_own_name(name, &own) { HERE.to_string() } else { name.clone() };
    let answers = resolve_all(&names.iter().map(ask).collect::<Vec<_>>(), patience);
    let judge = |(name, answer): (_, io::Result<Vec<IpAddr>>)| match answer {
        Ok(addresses) if addresses.iter().any(is_here) => Ok(vec![HERE]),
        Ok(addresses) if addresses.is_empty() => Err(error!(Environment, "{name} has no address")),
        Ok(addresses) => Ok(addresses),
        Err(cause) => Err(error!(Environment, "the host name {name} does not resolve: {cause}")),
    };
    names.iter().zip(answers).map(judge).collect()
}

fn is_own_name(name: &str, own: &str) -> bool {
    let short = own.split_once('.').map_or(own, |(short, _domain)| short);
    [own, short, "localhost"].iter().any(|own| name.eq_ignore_ascii_case(own))
}

/// The addresses of a host, within a few seconds.
pub fn resolve(name: &str) -> io::Result<Vec<IpAddr>> {
    resolve_all(&[name.to_owned()], NEEDED_PATIENCE).remove(0)
}

/// The system's resolver has no timeout, so it runs on threads that nobody waits for.
fn resolve_all(names: &[String], patience: Duration) -> Vec<io::Result<Vec<IpAddr>>> {
    let end = Instant::now() + patience;
    let late = || io::Error::new(io::ErrorKind::TimedOut, "the name server does not answer");
    let mut answers: Vec<_> =
        names.iter().map(|name| name.parse().map(|ip| vec![ip]).map_err(|_| late())).collect();
    let open: Vec<_> =
        names.iter().cloned().enumerate().filter(|(index, _)| answers[*index].is_err()).collect();
    let (sender, receiver) = mpsc::channel();
    let resolvers = open.len().min(RESOLVERS_MAX);
    let open = Arc::new(Mutex::new(open.into_iter()));
    for _ in 0..resolvers {
        let (open, sender) = (Arc::clone(&open), sender.clone());
        let next = move || open.lock().ok()?.next();
        let resolver = move || {
            std::iter::from_fn(next)
                .try_for_each(|(index, name)| sender.send((index, look_up(&name))))
        };
        if os::thread::spawn("gaspi-resolve", resolver).is_err() {
            break;
        }
    }
    drop(sender);
    while let Ok((index, answer)) =
        receiver.recv_timeout(end.saturating_duration_since(Instant::now()))
    {
        answers[index] = answer;
    }
    answers
}

fn look_up(name: &str) -> io::Result<Vec<IpAddr>> {
    Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_answers_to_its_full_and_short_names_only() {
        let answers = |name| is_own_name(name, "n1.site.example");
        assert!(["n1.site.example", "N1", "localhost"].into_iter().all(answers));
        assert!(!["n10", "n", "n1.other.example"].into_iter().any(answers));
    }

    #[test]
    fn own_names_and_addresses_are_local() {
        let mut names = vec!["100::1".to_owned(), own_name(), "127.0.0.2".into(), "::1".into()];
        names.extend(os::interfaces::addresses().iter().map(IpAddr::to_string));
        let local = which_are_local(&names);
        assert!(!local[0] && local[1..].iter().all(|local| *local), "{names:?}: {local:?}");
    }
}
