//! The rounds in which the members of a group learn of each other's new segments.
//!
//! In each round a member announces its segment, unless it has done so already, and the first round
//! with no announcement is the last. So nobody returns before all have learnt, which matters because
//! it could tell another thread of a member to use the segment. And a member that gives its segment up
//! after a timeout can announce another in its place.

use std::sync::{Arc, Mutex};

use super::id_pairing::{Announcement, IdPairing};
use super::table::SegmentTable;
use crate::Result;
use crate::runtime::am::message::ActiveMessage;
use crate::runtime::am::send::am_send_or_log;
use crate::runtime::coll::{Call, CollGuard, CollKind, CollOp, Collective, Groups, Signature};
use crate::runtime::context::Context;
use crate::sync::epoch::Guard;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::descriptor::Descriptor;
use crate::transport::remote_segment::RemoteSegment;
use crate::wire::Wire;

/// What a round's [`Call`] remembers across a timeout.
#[derive(Clone, Copy)]
struct Note {
    /// The segment that this rank announced last.
    generation: u64,
    is_first: bool,
}

impl Note {
    fn of(call: Call) -> Self {
        Self { generation: call.note >> 1, is_first: call.note & 1 == 1 }
    }

    fn call(self) -> Call {
        let note = self.generation << 1 | u64::from(self.is_first);
        Call { signature: Signature::new(Collective::SegmentCreate, 0), op: CollOp::Gather, note }
    }
}

pub struct Exchange {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    groups: Arc<Groups>,
    /// The generations of segments whose rounds are over, though their own call has not yet succeeded.
    exchanged: Mutex<Vec<u64>>,
    pairing: IdPairing,
}

impl Exchange {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>, groups: &Arc<Groups>) -> Self {
        let (context, table, groups) = (Arc::clone(context), Arc::clone(table), Arc::clone(groups));
        Self {
            pairing: IdPairing::new(&context),
            context,
            table,
            groups,
            exchanged: Mutex::default(),
        }
    }

    /// Waits until no other thread creates a segment on the group.
    pub fn enter(&self, group: u8, deadline: &Deadline) -> Result<CollGuard<'_>> {
        self.groups.enter(group, CollKind::Setup, deadline)
    }

    pub fn run(
        &self,
        mut guard: CollGuard<'_>,
        own: Descriptor,
        deadline: &Deadline,
    ) -> Result<()> {
        let generation = own.key.generation;
        if !lock(&self.exchanged).contains(&generation) {
            self.run_rounds(&mut guard, own, deadline)?;
            lock(&self.exchanged).push(generation);
        }
        drop(guard);
        self.pairing.wait(generation, deadline)?;
        self.forget(generation);
        Ok(())
    }

    pub fn forget(&self, generation: u64) {
        lock(&self.exchanged).retain(|other| *other != generation);
        self.pairing.forget(generation);
    }

    /// An exchange that has timed out on this group comes first. If its segment has been deleted, this
    /// one continues it, since the other members may have called only once.
    fn run_rounds(
        &self,
        guard: &mut CollGuard<'_>,
        own: Descriptor,
        deadline: &Deadline,
    ) -> Result<()> {
        let (generation, topology) = (own.key.generation, guard.topology());
        let announcement = Announcement::new(self.context.identity.rank, own).to_bytes();
        loop {
            if guard.pending().is_none() {
                guard.begin(Note { generation, is_first: true }.call(), &announcement)?;
            }
            let note = Note::of(guard.pending().expect("it has begun"));
            let is_own = note.generation == generation
                || !(self.has_segment(note.generation) || guard.state().has_lost_a_member());
            let records = match is_own && !note.is_first {
                // Everyone has contributed already, so a member that has gone since is no failure.
                true => guard.complete_unless(deadline, &|state| state.has_lost_a_member())?,
                false => Some(guard.complete(None, deadline)?),
            };
            let Some(records) = records else { return Ok(()) };
            let replaces = is_own && note.generation != generation;
            if !records.is_empty() {
                self.learn(topology.key, records);
                let generation = if is_own { generation } else { note.generation };
                guard.begin(
                    Note { generation, is_first: false }.call(),
                    if replaces { &announcement } else { &[] },
                )?;
            } else if !is_own {
                lock(&self.exchanged).push(note.generation);
            } else {
                // The others may have finished with the segment that this rank gave up.
                let others = topology
                    .members
                    .iter()
                    .filter(|rank| replaces && **rank != self.context.identity.rank);
                others.for_each(|rank| {
                    am_send_or_log(
                        &self.context,
                        *rank,
                        &ActiveMessage::Register { descriptor: own },
                        &[],
                    )
                });
                return Ok(());
            }
        }
    }

    fn has_segment(&self, generation: u64) -> bool {
        let guard = Guard::new();
        let is_it = |segment: &RemoteSegment| segment.descriptor.key.generation == generation;
        (0..=u8::MAX).any(|id| self.table.own(&guard, id).is_some_and(is_it))
    }

    fn learn(&self, group_key: u64, records: &[u8]) {
        let all = || {
            let mut rest = records;
            std::iter::from_fn(move || Announcement::take(&mut rest))
        };
        self.table.learn_all(&Guard::new(), all().map(|it| (it.rank, it.descriptor)));
        self.pairing.note_round(group_key, all);
    }
}
