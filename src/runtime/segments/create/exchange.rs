//! The rounds in which the members of a group learn of each other's new segments.
//!
//! In each round a member announces its segment, unless it has done so already, and the first round
//! with no announcement is the last. So nobody returns before all have learnt: it could tell another
//! thread of a member to use the segment. And a member that gives its segment up after a timeout can
//! announce another in its place.

use super::Segments;
use crate::runtime::am::message::ActiveMessage;
use crate::runtime::coll::{Call, Rule, Turn};
use crate::sync::epoch::Guard;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::Descriptor;
use crate::wire::Wire;
use crate::{Rank, Result};

/// What a round's [`Call`] remembers across a timeout.
#[derive(Clone, Copy)]
struct Step {
    /// The segment that this rank announced last.
    generation: u64,
    is_first: bool,
}

impl Step {
    fn of(call: Call) -> Self {
        Self { generation: call.subject >> 1, is_first: call.subject & 1 == 1 }
    }

    fn call(self) -> Call {
        let subject = self.generation << 1 | u64::from(self.is_first);
        Call { name: "segment_create", rule: Rule::Gather, subject }
    }
}

impl Segments {
    /// An exchange that has timed out on this group comes first. If its segment has been deleted,
    /// this one continues it, since the other members may have called only once.
    pub fn exchange_descriptors(
        &self,
        turn: &mut Turn<'_>,
        own: Descriptor,
        deadline: &Deadline,
    ) -> Result<()> {
        let (generation, team) = (own.key.generation, turn.team());
        if lock(&self.book).exchanged.extract_if(.., |other| *other == generation).count() > 0 {
            return Ok(());
        }
        let announcement = [self.context.identity.rank.to_bytes(), own.to_bytes()].concat();
        loop {
            if turn.pending().is_none() {
                turn.begin(Step { generation, is_first: true }.call(), &announcement)?;
            }
            let step = Step::of(turn.pending().expect("it has begun"));
            let is_own = step.generation == generation
                || !(self.has_segment(step.generation)
                    || team.has_lost_a_member(&self.collectives));
            // Once everyone has contributed, a member that has gone since is no failure.
            let is_enough = || team.has_lost_a_member(&self.collectives);
            let records = match is_own && !step.is_first {
                true => turn.complete_unless(deadline, is_enough)?,
                false => Some(turn.complete(deadline)?),
            };
            let Some(records) = records else { return Ok(()) };
            let replaces = is_own && step.generation != generation;
            if !records.is_empty() {
                self.learn_segments(records);
                let next = Step {
                    generation: if is_own { generation } else { step.generation },
                    is_first: false,
                };
                turn.begin(next.call(), if replaces { &announcement } else { &[] })?;
            } else if is_own {
                if replaces {
                    // The others have finished with the segment that was given up.
                    self.collectives.tell_team(
                        &team,
                        &ActiveMessage::Register { descriptor: own },
                        &[],
                    );
                }
                return Ok(());
            } else {
                lock(&self.book).exchanged.push(step.generation);
            }
        }
    }

    fn has_segment(&self, generation: u64) -> bool {
        let guard = Guard::new();
        let is_it = |view: &RemoteSegment| view.descriptor.key.generation == generation;
        (0..=u8::MAX).any(|id| self.table.own(&guard, id).is_some_and(is_it))
    }

    fn learn_segments(&self, mut records: &[u8]) {
        let next = || Some((Rank::take(&mut records)?, Descriptor::take(&mut records)?));
        self.table.learn_all(&Guard::new(), std::iter::from_fn(next));
    }
}
