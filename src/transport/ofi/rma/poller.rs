//! Reading one endpoint's completions, and setting the notifications that arrive on it.

use std::sync::Arc;

use super::context::Context;
use super::endpoint::SharedEndpoint;
use super::notification::{MESSAGE_SIZE, Message, Request};
use super::slots::{Slot, SlotArena, SlotMemory};
use crate::Result;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::am::Activity;
use crate::transport::ofi::am::packet::Record;
use crate::transport::ofi::libfabric::{Endpoint, Event};
use crate::transport::ofi::segments::ByGeneration;

/// One thread at a time polls, so that notifications are set in the order of their arrival.
pub struct Poller {
    endpoint: Arc<SharedEndpoint>,
    receives: Vec<Slot>,
    /// The receives that the provider has yet to take.
    unposted: Vec<usize>,
    segments: ByGeneration<Arc<LocalSegment>>,
}

impl Poller {
    /// For an endpoint that only starts operations.
    pub fn sending(endpoint: Endpoint, arena: &Arc<SlotArena>) -> Self {
        let (receives, unposted, segments) = Default::default();
        Self {
            endpoint: SharedEndpoint::new(endpoint, arena.clone()),
            receives,
            unposted,
            segments,
        }
    }

    /// For a rail's endpoint, which peers send notifications to.
    pub fn receiving(endpoint: Endpoint, arena: &Arc<SlotArena>) -> Result<Self> {
        let mut receives = arena.allocate(std::iter::once(&endpoint))?;
        receives.truncate(endpoint.domain.caps.receive_queue_size);
        receives.iter().enumerate().for_each(|(index, slot)| slot.make_receive(index));
        let unposted = (0..receives.len()).collect();
        let mut poller = Self { receives, unposted, ..Self::sending(endpoint, arena) };
        poller.post_receives();
        Ok(poller)
    }

    pub(super) fn shared_endpoint(&self) -> &Arc<SharedEndpoint> {
        &self.endpoint
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint.raw
    }

    pub fn add_segment(&mut self, segment: &Arc<LocalSegment>) {
        self.segments.insert(segment.generation(), segment.clone());
    }

    pub fn remove_segment(&mut self, generation: u64) {
        self.segments.remove(generation);
    }

    pub fn has_unposted(&self) -> bool {
        !self.unposted.is_empty()
    }

    #[inline]
    fn post_receives(&mut self) {
        while let Some(&index) = self.unposted.last() {
            let slot = &self.receives[index];
            // SAFETY: the slot is not pending, and the endpoint keeps the arena.
            if unsafe { self.endpoint.raw.receive(slot.buffer(0), slot.begin()) }.is_err() {
                return;
            }
            self.unposted.pop();
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, context: &Context) -> Activity {
        // Receives are posted here and not after their completion, so that a reply can leave first.
        self.post_receives();
        let Self { endpoint, receives, unposted, segments } = self;
        let mut received = false;
        let happened = endpoint.raw.queue.poll(|event| {
            let (slot, length, code) = match event {
                Event::Done { context, length } if !context.is_null() => (context, length, 0),
                Event::Failed { context, code } if endpoint.arena.contains(context) => {
                    (context, 0, code)
                }
                _ => return,
            };
            // SAFETY: every operation on this endpoint has a slot as its context.
            let slot = unsafe { SlotMemory::from_context(slot) };
            let Some(index) = slot.receive_index() else {
                slot.complete(code);
                if code != 0 {
                    endpoint.note_failure();
                }
                return;
            };
            if length == MESSAGE_SIZE {
                // SAFETY: the receive has just completed.
                let message = Message::parse(unsafe { receives[index].message() });
                message.inspect(|message| handle(context, segments, message));
                received = true;
            }
            unposted.push(index);
        });
        Activity { happened, received }
    }
}

/// A notification for a deleted segment is dropped.
#[inline(always)]
fn handle(context: &Context, segments: &ByGeneration<Arc<LocalSegment>>, message: &Message) {
    let directory = &context.directory;
    if message.token != directory.token || usize::from(message.from) >= directory.size() {
        return;
    }
    context.note_list_version(message.from, message.list_version);
    match message.request {
        Request::Notify { generation, id, value } => {
            segments.get(generation).map(|segment| segment.notify(id, value));
        }
        Request::Flush { queue, number } => {
            if let Some(mut worker) = context.messenger.lock() {
                worker.send_control(message.from, Record::Flushed { queue, number });
            }
        }
    }
}
