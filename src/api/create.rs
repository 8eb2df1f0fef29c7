//! Creates groups, segments and windows collectively, in steps that can each time out and resume.
//!
//! Every step takes the caller's timeout. A member that has finished one step may have timed out
//! in the next and gone on to other work, so no step may assume that the others are waiting in it.

use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use super::agreement::{all_agree, allreduce_max};
use super::owned_segment::{OwnedSegment, SEGMENT_IDS};
use super::time_left::time_left;
use crate::error::{ensure, error};
use crate::runtime::{self, Runtime};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::{Error, ErrorKind, Rank, Result, Timeout};

/// What is being created, with the size of its elements. All members must agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ObjectKind {
    Group,
    Segment(usize),
    Window(usize),
}

impl ObjectKind {
    fn code(self) -> u64 {
        match self {
            Self::Group => 0,
            Self::Segment(size) => (size as u64) << 1,
            Self::Window(size) => (size as u64) << 1 | 1,
        }
    }
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group => f.write_str("a group"),
            Self::Segment(size) => write!(f, "a segment of {size}-byte elements"),
            Self::Window(size) => write!(f, "a window of {size}-byte elements"),
        }
    }
}

/// The creations that have timed out, and wait for their call to be repeated.
#[derive(Default)]
pub(super) struct Creations(Mutex<Vec<Creation>>);

impl Creations {
    /// Creates a committed group, and gives its id.
    pub fn group(&self, members: &Arc<[Rank]>, timeout: Timeout) -> Result<u8> {
        self.run(members, ObjectKind::Group, 0, timeout, |_, _, _| Ok(())).map(|(id, ())| id)
    }

    /// Creates a group and a segment, on all members or on none. `fill` gets this rank's part, of
    /// `size` bytes, before any other member can reach it.
    pub fn segment(
        &self,
        members: &Arc<[Rank]>,
        kind: ObjectKind,
        size: u64,
        fill: impl Fn(&OwnedSegment) -> Result<()>,
        timeout: Timeout,
    ) -> Result<(u8, OwnedSegment)> {
        self.run(members, kind, size, timeout, |creation, runtime, deadline| {
            creation.create_segment(runtime, fill, deadline)
        })
    }

    /// Creates the group and then calls `finish`. After a timeout the progress is kept.
    fn run<T>(
        &self,
        members: &Arc<[Rank]>,
        kind: ObjectKind,
        size: u64,
        timeout: Timeout,
        finish: impl FnOnce(&mut Creation, &Runtime, &Deadline) -> Result<T>,
    ) -> Result<(u8, T)> {
        runtime::with(|runtime| {
            let mut creation = match self.resume(members, kind, size)? {
                Some(creation) => creation,
                None => Creation::begin(runtime, members, kind, size)?,
            };
            let (group, deadline) = (creation.group, Deadline::new(timeout));
            let outcome = creation.create_group(runtime, &deadline);
            let outcome = outcome.and_then(|()| finish(&mut creation, runtime, &deadline));
            match &outcome {
                Ok(_) => {}
                Err(error) if error.is_timeout() => lock(&self.0).push(creation),
                Err(_) => _ = runtime.groups.delete(group),
            }
            outcome.map(|created| (group, created))
        })
    }

    /// Takes the creation that has timed out on these members, if there is one.
    fn resume(&self, members: &[Rank], kind: ObjectKind, size: u64) -> Result<Option<Creation>> {
        let mut waiting = lock(&self.0);
        let Some(index) = waiting.iter().position(|creation| *creation.members == *members) else {
            return Ok(None);
        };
        let earlier = &waiting[index];
        // Until the commit has finished, the others have heard nothing of the kind, so it may change.
        ensure!(
            earlier.group_step == GroupStep::Commit || (earlier.kind, earlier.size) == (kind, size),
            ActiveCollective,
            "making {} on these ranks has timed out: repeat that call, with the same length",
            earlier.kind
        );
        Ok(Some(Creation { kind, size, ..waiting.remove(index) }))
    }
}

struct Creation {
    members: Arc<[Rank]>,
    group: u8,
    kind: ObjectKind,
    /// The bytes of this rank's part.
    size: u64,
    group_step: GroupStep,
    segment_step: SegmentStep,
}

#[derive(PartialEq, Eq)]
enum GroupStep {
    Commit,
    CompareKinds,
    Done,
}

enum SegmentStep {
    ChooseId,
    /// Find out whether all members could allocate. It holds this rank's result.
    CheckAllocations(Result<OwnedSegment>),
    Share(OwnedSegment),
}

impl Creation {
    fn begin(
        runtime: &Runtime,
        members: &Arc<[Rank]>,
        kind: ObjectKind,
        size: u64,
    ) -> Result<Self> {
        let group = runtime.groups.create()?;
        let added = members.iter().try_for_each(|rank| runtime.groups.add(group, *rank));
        added.inspect_err(|_| _ = runtime.groups.delete(group))?;
        let (group_step, segment_step) = (GroupStep::Commit, SegmentStep::ChooseId);
        Ok(Self { members: Arc::clone(members), group, kind, size, group_step, segment_step })
    }

    fn create_group(&mut self, runtime: &Runtime, deadline: &Deadline) -> Result<()> {
        if self.group_step == GroupStep::Commit {
            runtime.groups.commit(self.group, time_left(deadline))?;
            self.group_step = GroupStep::CompareKinds;
        }
        if self.group_step == GroupStep::CompareKinds {
            ensure!(
                all_agree(runtime, self.group, self.kind.code(), time_left(deadline))?,
                Group,
                "this rank is making {}, and another member something else",
                self.kind
            );
            self.group_step = GroupStep::Done;
        }
        Ok(())
    }

    fn create_segment(
        &mut self,
        runtime: &Runtime,
        fill: impl Fn(&OwnedSegment) -> Result<()>,
        deadline: &Deadline,
    ) -> Result<OwnedSegment> {
        use SegmentStep::{CheckAllocations, ChooseId, Share};
        let (step, error) = loop {
            let timeout = time_left(deadline);
            self.segment_step = match mem::replace(&mut self.segment_step, ChooseId) {
                ChooseId => {
                    let id = choose_id(runtime, self.group, timeout)?;
                    let own = OwnedSegment::allocate(runtime, id, self.size);
                    CheckAllocations(own.and_then(|own| fill(&own).map(|()| own)))
                }
                CheckAllocations(own) => {
                    match check_allocations(runtime, self.group, &own, timeout) {
                        Ok(true) => Share(own?),
                        Ok(false) => ChooseId,
                        Err(error) => break (CheckAllocations(own), error),
                    }
                }
                Share(own) => match runtime.segments.share(own.id, self.group, timeout) {
                    Ok(()) => return Ok(own),
                    Err(error) => break (Share(own), error),
                },
            };
        };
        self.segment_step = step;
        Err(error)
    }
}

/// The highest id that is free on all members, since C code often assumes that the low ones are free.
fn choose_id(runtime: &Runtime, group: u8, timeout: Timeout) -> Result<u8> {
    let mut used = [0; SEGMENT_IDS];
    runtime.segments.ids().into_iter().for_each(|id| used[usize::from(id)] = 1);
    let id = allreduce_max(runtime, group, used, timeout)?.iter().rposition(|used| *used == 0);
    id.map(|id| id as u8)
        .ok_or_else(|| error!(TooManySegments, "no segment id is free on all members"))
}

/// Fails on all members if one could not allocate. Gives false if another thread of some member
/// took the id first, so that all have to choose again.
fn check_allocations(
    runtime: &Runtime,
    group: u8,
    own: &Result<OwnedSegment>,
    timeout: Timeout,
) -> Result<bool> {
    let failure = own.as_ref().err().filter(|error| error.kind() != ErrorKind::Segment);
    let failed = failure.map_or(0, |_| u64::from(runtime.identity().rank) + 1);
    let [any_error, failed] =
        allreduce_max(runtime, group, [own.is_err().into(), failed], timeout)?;
    failure.map_or(Ok(()), |error| Err(Error::clone(error)))?;
    ensure!(failed == 0, Memory, "rank {} could not allocate its part", failed - 1);
    Ok(any_error == 0)
}
