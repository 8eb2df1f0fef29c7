//! The choice of transport for each peer.

use std::sync::{Arc, OnceLock, Weak};

use super::ofi::Fabric;
use super::rank_map::RankMap;
use super::request::AmHandler;
use super::shm::message_queue::MessageQueue;
use super::shm::node::{Node, WaitChannel};
use crate::bootstrap::Session;
use crate::peer_state::PeerState;
use crate::sync::event_count::EventCount;
use crate::{Rank, Result};

/// The way to every rank of the job.
pub struct Transport {
    pub map: RankMap,
    pub node: Arc<Node>,
    messages: MessageQueue,
    fabric: OnceLock<Fabric>,
    /// Weak, since the handler owns the transport.
    handler: Weak<dyn AmHandler>,
}

impl Transport {
    /// `salt` is a random number that all ranks of the node share.
    pub fn new(map: RankMap, node: Arc<Node>, salt: u64, handler: Weak<dyn AmHandler>) -> Self {
        let messages = MessageQueue::new(Arc::clone(&node), salt);
        Self { map, node, messages, fabric: OnceLock::new(), handler }
    }

    /// Opens the network, if some rank shares no memory with this one. All ranks call it together.
    pub fn open_network(&self, session: &mut Session) -> Result<()> {
        if self.node.size < self.map.host.len() {
            let handler = self.handler.upgrade().expect("the caller holds the runtime");
            let fabric = Fabric::open(session, handler)?;
            self.fabric.get_or_init(|| fabric);
            self.event(WaitChannel::Service).wake();
        }
        Ok(())
    }

    /// False while init has yet to open the network. Other ranks may be sending already.
    pub fn is_open(&self) -> bool {
        self.node.size == self.map.host.len() || self.network().is_some()
    }

    /// The network, unless the job runs on one node.
    #[inline]
    pub fn network(&self) -> Option<&Fabric> {
        self.fabric.get()
    }

    /// The network, for a caller that has a rank on another node.
    #[inline]
    pub fn fabric(&self) -> &Fabric {
        // Only the fabric's own thread can get here before `open_network` has stored it.
        self.fabric.wait()
    }

    /// The transports in use, as one line.
    pub fn describe(&self) -> String {
        let (local, all) = (self.node.size, self.map.host.len());
        let shared = format!("shared memory among {local} of {all} ranks");
        match self.network() {
            Some(fabric) => format!("{shared}; {}", fabric.describe()),
            None => shared,
        }
    }

    /// What this rank's threads sleep on while they wait on `channel`.
    #[inline]
    pub fn event(&self, channel: WaitChannel) -> &EventCount {
        self.node.own().event(channel)
    }

    #[inline]
    pub fn peer_state(&self, rank: Rank) -> PeerState {
        match self.map.local_rank(rank) {
            Some(local) => self.node.ranks()[local].liveness.peer_state(),
            None => self.fabric().peer_state(rank),
        }
    }

    /// Whether a rank has neither died nor left.
    #[inline]
    pub fn is_present(&self, rank: Rank) -> bool {
        self.peer_state(rank) == PeerState::Present
    }

    /// Sends the concatenation of `parts` as one active message, and never waits. On this node it
    /// wakes the receiver's threads that sleep on `channel`.
    #[inline]
    pub fn send(&self, to: Rank, parts: &[&[u8]], channel: WaitChannel) -> Result<()> {
        match self.map.local_rank(to) {
            Some(local) => self.messages.send(local, parts, channel),
            None => {
                self.fabric().send(to, parts);
                Ok(())
            }
        }
    }

    /// Handles every active message that the ranks of this node have sent so far.
    pub fn poll_node(&self) -> Result<()> {
        self.poll_node_with(|_, _| false)
    }

    /// As `poll_node`, but `intercept` sees each message first, and keeps it by giving true.
    #[inline]
    pub fn poll_node_with(&self, mut intercept: impl FnMut(Rank, &[u8]) -> bool) -> Result<()> {
        self.messages.drain(|local, message| {
            let sender = self.map.local_ranks[local];
            if !intercept(sender, message)
                && let Some(handler) = self.handler.upgrade()
            {
                handler.handle(sender, message);
            }
        })
    }
}
