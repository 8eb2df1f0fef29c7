//! What one queue's requests to all peers share.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::endpoint::SharedEndpoint;
use super::slots::Slot;
use crate::transport::ofi::completion::QueueStatus;
use crate::transport::ofi::libfabric::Endpoint;
use crate::transport::ofi::segments::{ByGeneration, RAILS_MAX, RegisteredSegment};

/// Why an operation has not started.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocked {
    /// A completion or a packet will unblock it.
    Waiting,
    /// The provider is busy or connecting, and only another try shows when that is over.
    Refused,
}

/// One queue's hold on a segment. Requests count references to this, so that threads on different
/// queues do not contend for one counter.
pub struct QueueSegment(pub Arc<RegisteredSegment>);

pub type Endpoints = ArrayVec<Arc<SharedEndpoint>, RAILS_MAX>;

#[derive(Default)]
pub struct Resources {
    pub queue: usize,
    pub status: QueueStatus,
    segments: ByGeneration<Arc<QueueSegment>>,
    free_slots: Vec<Slot>,
    /// Operations to peers that have gone, which the provider has yet to give back, each with
    /// whether it is a read.
    abandoned: Vec<(Slot, Option<Arc<QueueSegment>>, bool)>,
    /// One for each rail. Empty until the first post.
    endpoints: Endpoints,
}

impl Resources {
    pub fn new(queue: usize) -> Self {
        Self { queue, ..Self::default() }
    }

    pub fn set_endpoints(&mut self, endpoints: Endpoints) {
        self.endpoints = endpoints;
    }

    #[inline(always)]
    pub fn endpoints(&self) -> &[Arc<SharedEndpoint>] {
        &self.endpoints
    }

    #[inline(always)]
    pub fn endpoint(&self, rail: u8) -> &Endpoint {
        &self.endpoints[usize::from(rail)].raw
    }

    /// Whether any operation on the queue's endpoints has ever failed.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.has_failed())
    }

    pub fn add_segment(&mut self, registered: &Arc<RegisteredSegment>) {
        let held = Arc::new(QueueSegment(registered.clone()));
        self.segments.insert(registered.segment.generation(), held);
    }

    /// False, and it is kept, if it is bound memory that an abandoned read may still change.
    pub fn release_segment(&mut self, generation: u64) -> bool {
        self.reclaim_abandoned();
        let mut targets = self.abandoned.iter().filter(|it| it.2).flat_map(|it| &it.1);
        let is_free = !targets.any(|target| target.0.is_bound_as(generation));
        if is_free {
            self.segments.remove(generation);
        }
        is_free
    }

    #[inline(always)]
    pub fn segment(&self, generation: u64) -> Option<Arc<QueueSegment>> {
        self.segments.get(generation).cloned()
    }

    #[inline(always)]
    pub fn take_slot(&mut self) -> Result<Slot, Blocked> {
        if self.free_slots.is_empty() {
            self.add_slots();
        }
        // Without memory for more slots, completions will free some.
        self.free_slots.pop().ok_or(Blocked::Refused)
    }

    #[cold]
    fn add_slots(&mut self) {
        self.reclaim_abandoned();
        if self.free_slots.is_empty() {
            let rails = self.endpoints.iter().map(|endpoint| &endpoint.raw);
            self.free_slots.extend(self.endpoints[0].arena.allocate(rails).unwrap_or_default());
        }
    }

    #[inline(always)]
    pub fn free_slot(&mut self, slot: Slot) {
        self.free_slots.push(slot);
    }

    pub fn free_when_complete(
        &mut self,
        slot: Slot,
        segment: Option<Arc<QueueSegment>>,
        is_read: bool,
    ) {
        self.abandoned.push((slot, segment, is_read));
    }

    fn reclaim_abandoned(&mut self) {
        let complete = self.abandoned.extract_if(.., |(slot, ..)| slot.outcome().is_some());
        self.free_slots.extend(complete.map(|(slot, ..)| slot));
    }
}
