//! Finding a root whose host all ranks know.
//!
//! The ranks of that host come to a local socket, and the others to a TCP port that all can work out.

use std::net::IpAddr;

use super::{Endpoint, Plan, Target, digest};

/// Below the ports that Linux hands out by itself.
const PORTS: std::ops::Range<u16> = 20000..30000;
/// The root takes the first that is free, and the others try them all.
const PORT_CHOICES: u8 = 4;

impl Plan {
    /// For the root and the other ranks of its `host`.
    pub fn find_root_here(&mut self, host: &str, spans_hosts: bool) {
        let local = self.local_endpoint(host.as_bytes());
        if !self.is_root {
            return self.targets.push(Target::new("this host", vec![local], None));
        }
        self.listen.push(vec![local]);
        if spans_hosts {
            self.listen.push(self.ports().into_iter().map(Endpoint::any_address).collect());
        }
    }

    /// For the ranks of other hosts.
    pub fn find_root_at(&mut self, host: &str, addresses: &[IpAddr]) {
        // A firewall may swallow calls, so no port waits for another.
        for port in self.ports() {
            let endpoints = addresses.iter().map(|ip| Endpoint::Tcp((*ip, port).into()));
            self.targets.push(Target::new(host, endpoints.collect(), None));
        }
    }

    fn ports(&self) -> Vec<u16> {
        let offset = |choice| digest(&[choice], self.job.as_bytes()) % PORTS.len() as u128;
        (0..PORT_CHOICES).map(|choice| PORTS.start + offset(choice) as u16).collect()
    }
}
