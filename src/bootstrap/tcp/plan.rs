//! Where a rank listens and where it connects, in order to find the root.

use std::net::IpAddr;

use siphasher::sip128::SipHasher24;

use super::endpoint::Endpoint;
use super::target::Target;
use crate::wire::Wire;
use crate::{Rank, Result, settings};

/// Below the ports that Linux hands out by itself.
const PORTS: std::ops::Range<u16> = 20000..30000;
/// The root takes the first that is free, and the others try them all.
const PORT_CHOICES: u8 = 4;

/// Who this rank is, and how it finds the others.
pub struct Plan {
    pub rank: Rank,
    pub size: Rank,
    pub is_root: bool,
    /// What all ranks of the job can say about it, to tell it from other jobs.
    pub job: String,
    pub secret: String,
    /// A digest of the machine file, if this rank has one.
    pub layout: Option<u128>,
    /// For each listener, the places to try.
    pub listen: Vec<Vec<Endpoint>>,
    /// Whether the root may have no other way to this rank.
    pub must_listen: bool,
    pub targets: Vec<Target>,
    /// What to say when another job seems to be in the way.
    pub busy_hint: &'static str,
}

impl Plan {
    pub fn new(job: String, rank: Rank, size: Rank, is_root: bool) -> Result<Self> {
        Ok(Self {
            rank,
            size,
            is_root,
            job,
            secret: settings::SECRET.get()?.unwrap_or_default(),
            layout: None,
            listen: Vec::new(),
            must_listen: true,
            targets: Vec::new(),
            busy_hint: "another job may be starting there",
        })
    }

    /// Where the root listens for the ranks of its own host. `detail` tells jobs of one name apart.
    pub fn local_endpoint(&self, detail: &[u8]) -> Endpoint {
        let job = [self.job.to_bytes(), self.size.to_bytes(), detail.to_vec()].concat();
        let user = rustix::process::geteuid().as_raw();
        Endpoint::Local(format!("gaspi-rs-{user}-{:032x}", digest(self.secret.as_bytes(), &job)))
    }

    /// For the root and the other ranks of its `host`, who use a Unix socket. The root also listens
    /// for other hosts, on a TCP port that follows from the job's name.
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
        // A firewall may drop connection attempts, so no port waits for another.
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

/// A MAC under a key of any length.
pub fn digest(key: &[u8], bytes: &[u8]) -> u128 {
    SipHasher24::new_with_key(&SipHasher24::new().hash(key).as_bytes()).hash(bytes).as_u128()
}
