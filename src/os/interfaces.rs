//! The addresses of this host's network interfaces.

use std::net::{IpAddr, Ipv4Addr};

/// The address of every interface that is up, loopback included. Empty if the system will not say.
pub fn addresses() -> Vec<IpAddr> {
    let mut list = std::ptr::null_mut();
    // SAFETY: `list` is a valid place for the result.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Vec::new();
    }
    // SAFETY: each link is null or an entry of the list, which is freed only below.
    let follow = |link: *mut libc::ifaddrs| unsafe { link.as_ref() };
    let addresses = std::iter::successors(follow(list), |entry| follow(entry.ifa_next))
        .filter(|entry| entry.ifa_flags & libc::IFF_UP as u32 != 0)
        // SAFETY: `getifaddrs` gives null or a socket address.
        .filter_map(|entry| unsafe { ip_address(entry.ifa_addr) })
        .collect();
    // SAFETY: the list came from `getifaddrs`, and nothing refers to it any more.
    unsafe { libc::freeifaddrs(list) };
    addresses
}

/// # Safety
/// `address` is null, or points to the whole structure that its family calls for.
unsafe fn ip_address(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which structure the caller vouches for.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                let bits = address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr;
                Some(Ipv4Addr::from(u32::from_be(bits)).into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
