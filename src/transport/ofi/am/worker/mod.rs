//! The state of the active-message path, all under one lock.

mod poll;
mod post;
mod segments;
mod timers;
mod wait;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use super::endpoint::{Completion, PacketEndpoint};
use super::exports::Exports;
use super::issue::Resources;
use super::item::ALL_QUEUES;
use super::peers::{Peer, Peers};
use crate::Rank;
use crate::transport::ofi::alarm::Alarm;
use crate::transport::ofi::descriptors::Sockets;
use crate::transport::ofi::directory::Directory;
use crate::transport::ofi::libfabric::Endpoint;

/// A bit for each queue that may have requests outstanding or a failure, for reading without the
/// lock. It is cleared with release, which shows a waiter's acquire the data of completed reads.
#[derive(Default)]
pub struct BusyQueues(AtomicU32);

impl BusyQueues {
    #[inline(always)]
    pub fn any_of(&self, mask: u32) -> bool {
        self.0.load(Acquire) & mask != 0
    }
}

pub struct Worker {
    peers: Peers,
    resources: Resources,
    directory: Arc<Directory>,
    alarm: Arc<Alarm>,
    busy: Arc<BusyQueues>,
    /// For each queue, the peers that may have requests of it outstanding.
    active: [Vec<Rank>; ALL_QUEUES],
    /// The number of the latest post, over all queues.
    posts: u64,
    /// Changes whenever a caller waits or polls, which ends a burst of posts.
    waits: u32,
    /// The timer is set for the packing delay.
    has_short_timer: bool,
    /// The completions are lent out while a thread polls. It may let go of the lock meanwhile.
    completions: Option<Vec<Completion>>,
    acks_due: Option<Instant>,
    health_check_due: Instant,
    link_timeout: Duration,
}

// SAFETY: every `Rc` and pointer in the worker stays within it, and threads take turns with it.
unsafe impl Send for Worker {}

impl Worker {
    pub fn new(
        endpoint: PacketEndpoint,
        (directory, sockets): (Arc<Directory>, Arc<Sockets>),
        (alarm, busy): (Arc<Alarm>, Arc<BusyQueues>),
        link_timeout: Duration,
    ) -> Self {
        Self {
            peers: Peers::new(directory.clone(), sockets),
            resources: Resources {
                exports: Exports::default(),
                endpoint,
                status: Default::default(),
            },
            directory,
            alarm,
            busy,
            active: Default::default(),
            posts: 0,
            waits: 0,
            has_short_timer: false,
            completions: Some(Vec::new()),
            acks_due: None,
            health_check_due: Instant::now(),
            link_timeout,
        }
    }

    #[inline(always)]
    pub fn peer(&mut self, rank: Rank) -> &mut Peer {
        self.peers.get(&mut self.resources, rank)
    }

    pub fn contacted(&self) -> &[Rank] {
        self.peers.contacted()
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.resources.endpoint.raw()
    }
}
