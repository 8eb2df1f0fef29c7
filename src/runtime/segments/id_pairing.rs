//! Pairing segment creations by id, when several threads create segments on one group at once.
//!
//! The rounds of a creation meet whichever creation comes first on each other member. With threads,
//! that may be one for another id, and a call would return before its own id exists everywhere. So
//! if the ids of a round differ and a thread other than the main one took part, each call also waits
//! for the others to announce its id. Ids may differ on purpose, which is why that wait is bounded.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::descriptor::Descriptor;
use crate::transport::shm::node::WaitChannel;
use crate::wire::wire_struct;
use crate::{Rank, Result};

const PATIENCE: Duration = Duration::from_secs(2);

wire_struct! {
    pub struct Announcement {
        pub rank: Rank,
        pub descriptor: Descriptor,
        pub from_main_thread: bool,
    }
}

impl Announcement {
    pub fn new(rank: Rank, descriptor: Descriptor) -> Self {
        let from_main_thread = rustix::thread::gettid() == rustix::process::getpid();
        Self { rank, descriptor, from_main_thread }
    }
}

/// A segment id on one group, whose announcements have come in different rounds.
struct Pairing {
    group_key: u64,
    id: u8,
    announced: usize,
    members: usize,
    /// This rank's segment, once it has announced it.
    generation: Option<u64>,
    since: Instant,
}

pub struct IdPairing {
    context: Arc<Context>,
    incomplete: Mutex<Vec<Pairing>>,
}

impl IdPairing {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: Arc::clone(context), incomplete: Mutex::default() }
    }

    pub fn note_round<I: Iterator<Item = Announcement>>(
        &self,
        group_key: u64,
        round: impl Fn() -> I,
    ) {
        let first_id = round().next().map(|it| it.descriptor.id);
        if round().all(|it| Some(it.descriptor.id) == first_id)
            || round().all(|it| it.from_main_thread)
        {
            return;
        }
        let (mut incomplete, members) = (lock(&self.incomplete), round().count());
        incomplete.retain(|pairing| pairing.since.elapsed() < PATIENCE);
        for Announcement { rank, descriptor: Descriptor { id, key, .. }, .. } in round() {
            let index = incomplete.iter().position(|it| (it.group_key, it.id) == (group_key, id));
            let index = index.unwrap_or_else(|| {
                incomplete.push(Pairing {
                    group_key,
                    id,
                    announced: 0,
                    members,
                    generation: None,
                    since: Instant::now(),
                });
                incomplete.len() - 1
            });
            incomplete[index].announced += 1;
            if rank == self.context.identity.rank {
                incomplete[index].generation = Some(key.generation);
            }
        }
        incomplete.retain(|pairing| pairing.announced < pairing.members);
        drop(incomplete);
        self.context.transport.event(WaitChannel::Collective).wake();
    }

    pub fn wait(&self, generation: u64, deadline: &Deadline) -> Result<()> {
        wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Collective),
            deadline,
            |poll| {
                poll.describe(|| "segment_create: other members are creating other ids".into());
                let is_awaited = |it: &Pairing| {
                    it.generation == Some(generation) && it.since.elapsed() < PATIENCE
                };
                Ok((!lock(&self.incomplete).iter().any(is_awaited)).then_some(()))
            },
        )
    }

    pub fn forget(&self, generation: u64) {
        lock(&self.incomplete).retain(|pairing| pairing.generation != Some(generation));
    }
}
