//! The collective making of groups, segments and windows, in steps that can each time out.
//!
//! A member that has contributed to one step may have timed out and gone on to other work, so no
//! later step can count on it.

use std::sync::Arc;
use std::{fmt, mem};

use super::group::{all_have, largest};
use super::memory::{Owned, SEGMENT_IDS};
use super::{Group, Job, time_left};
use crate::error::{ensure, error};
use crate::runtime::{self, Runtime};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::{Error, ErrorKind, Rank, Result, Timeout};

/// What a new group is for, with the size of the elements. All members must agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Group,
    Segment(usize),
    Window(usize),
}

impl Purpose {
    fn code(self) -> u64 {
        match self {
            Self::Group => 0,
            Self::Segment(size) => (size as u64) << 1,
            Self::Window(size) => (size as u64) << 1 | 1,
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group => f.write_str("a group"),
            Self::Segment(size) => write!(f, "a segment of {size}-byte elements"),
            Self::Window(size) => write!(f, "a window of {size}-byte elements"),
        }
    }
}

/// A making that is under way, or has timed out.
pub(super) struct Making {
    members: Arc<[Rank]>,
    group: u8,
    purpose: Purpose,
    /// The bytes of this rank's part.
    size: u64,
    step: Step,
}

enum Step {
    Committing,
    ComparingPurposes,
    ChoosingId,
    /// Finding out whether all members could allocate.
    Checking(Result<Owned>),
    Sharing(Owned),
}

/// Makes a group, and unless that is the whole purpose, a segment on all its members or on none.
/// `fill` gets this rank's part before any other member can reach it.
pub(super) fn make(
    job: &Job,
    members: Arc<[Rank]>,
    (purpose, size): (Purpose, u64),
    fill: impl Fn(&Owned) -> Result<()>,
    timeout: Timeout,
) -> Result<(Group<'_>, Option<Owned>)> {
    runtime::with(|runtime| {
        let mut making = match resume(job, &members, purpose, size)? {
            Some(making) => making,
            None => begin(runtime, members, purpose, size)?,
        };
        match making.advance(runtime, fill, &Deadline::new(timeout)) {
            Err(error) if error.is_timeout() => {
                lock(&job.unfinished).push(making);
                Err(error)
            }
            outcome => {
                // After a failure, dropping it deletes the group.
                let group = Group { job, id: making.group, members: making.members };
                outcome.map(|own| (group, own))
            }
        }
    })
}

fn begin(runtime: &Runtime, members: Arc<[Rank]>, purpose: Purpose, size: u64) -> Result<Making> {
    let group = runtime.collectives.group_create()?;
    let added = members.iter().try_for_each(|rank| runtime.collectives.group_add(group, *rank));
    added.inspect_err(|_| _ = runtime.collectives.group_delete(group))?;
    Ok(Making { members, group, purpose, size, step: Step::Committing })
}

/// Takes over what has timed out on these members.
fn resume(job: &Job, members: &[Rank], purpose: Purpose, size: u64) -> Result<Option<Making>> {
    let mut unfinished = lock(&job.unfinished);
    let Some(place) = unfinished.iter().position(|making| *making.members == *members) else {
        return Ok(None);
    };
    let earlier = &unfinished[place];
    // A commit tells the others nothing about its purpose.
    ensure!(
        matches!(earlier.step, Step::Committing)
            || (earlier.purpose, earlier.size) == (purpose, size),
        ActiveCollective,
        "making {} on these ranks has timed out: repeat that call, with the same length",
        earlier.purpose
    );
    Ok(Some(Making { purpose, size, ..unfinished.remove(place) }))
}

impl Making {
    fn advance(
        &mut self,
        runtime: &Runtime,
        fill: impl Fn(&Owned) -> Result<()>,
        deadline: &Deadline,
    ) -> Result<Option<Owned>> {
        let (group, purpose) = (self.group, self.purpose);
        loop {
            let timeout = time_left(deadline);
            self.step = match &self.step {
                Step::Committing => {
                    runtime.collectives.group_commit(group, timeout)?;
                    Step::ComparingPurposes
                }
                Step::ComparingPurposes => {
                    ensure!(
                        all_have(runtime, group, purpose.code(), timeout)?,
                        Group,
                        "this rank is making {purpose}, and another member something else"
                    );
                    if purpose == Purpose::Group {
                        return Ok(None);
                    }
                    Step::ChoosingId
                }
                Step::ChoosingId => {
                    let id = choose_id(runtime, group, timeout)?;
                    let own = Owned::allocate(runtime, id, self.size);
                    Step::Checking(own.and_then(|own| fill(&own).map(|()| own)))
                }
                Step::Checking(own) => match check_allocations(runtime, group, own, timeout)? {
                    true => Step::Sharing(self.take_part()?),
                    false => Step::ChoosingId,
                },
                Step::Sharing(own) => {
                    runtime.segments.share(own.id, group, timeout)?;
                    return self.take_part().map(Some);
                }
            };
        }
    }

    fn take_part(&mut self) -> Result<Owned> {
        match mem::replace(&mut self.step, Step::ChoosingId) {
            Step::Checking(own) => own,
            Step::Sharing(own) => Ok(own),
            _ => unreachable!("only the steps after the allocation ask for it"),
        }
    }
}

/// The highest id that is free on all members, since C code tends to assume that the low ones are.
fn choose_id(runtime: &Runtime, group: u8, timeout: Timeout) -> Result<u8> {
    let mut used = [0; SEGMENT_IDS];
    runtime.segments.ids().into_iter().for_each(|id| used[usize::from(id)] = 1);
    let id = largest(runtime, group, used, timeout)?.iter().rposition(|used| *used == 0);
    id.map(|id| id as u8)
        .ok_or_else(|| error!(TooManySegments, "no segment id is free on all members"))
}

/// Fails on all members if one could not allocate. False if one has lost the id to another call.
fn check_allocations(
    runtime: &Runtime,
    group: u8,
    own: &Result<Owned>,
    timeout: Timeout,
) -> Result<bool> {
    let failure = own.as_ref().err().filter(|error| error.kind() != ErrorKind::Segment);
    let failed = failure.map_or(0, |_| u64::from(runtime.identity().rank) + 1);
    let [any_lacks, failed] = largest(runtime, group, [own.is_err().into(), failed], timeout)?;
    failure.map_or(Ok(()), |error| Err(Error::clone(error)))?;
    ensure!(failed == 0, Memory, "rank {} could not allocate its part", failed - 1);
    Ok(any_lacks == 0)
}
