//! Large collectives between nodes: chunks as active messages, between two rounds.
//!
//! The opening round shows whether the members agree on their arguments. The closing round keeps
//! anybody from finishing before everybody has its chunks, so a member that goes while chunks are due
//! has failed the collective. Whoever sees that gives up on its chunks and says so in the closing
//! round, since the absent member may have contributed to that round.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::request::{Pattern, Request};
use super::schedule::Schedule;
use crate::error::error;
use crate::memory::reduce_op::{Combine, Datatype, Operation};
use crate::runtime::am::message::{ActiveMessage, RoundId};
use crate::runtime::am::send::am_send;
use crate::runtime::coll::accumulator::CollOp;
use crate::runtime::coll::commit_order::mix;
use crate::runtime::coll::context::Progress;
use crate::runtime::coll::guard::CollGuard;
use crate::runtime::context::Context;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::{Rank, Result};

/// Chunks that may be under way to one member.
const WINDOW: usize = 8;

const fn reduction(operation: Operation) -> CollOp {
    CollOp::Reduce(Combine { operation, datatype: Datatype::U64, scale: None })
}

/// What has come from each peer, by the round that closes its collective.
pub struct ChunkStore {
    context: Arc<Context>,
    streams: Mutex<HashMap<(RoundId, Rank), Stream>>,
}

#[derive(Default)]
struct Stream {
    chunks: VecDeque<Vec<u8>>,
    /// How many of this rank's chunks the peer has used up.
    consumed: usize,
}

impl ChunkStore {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: Arc::clone(context), streams: Mutex::default() }
    }

    pub fn on_chunk(&self, from: Rank, round: RoundId, bytes: &[u8]) {
        let chunk = bytes.to_vec();
        lock(&self.streams).entry((round, from)).or_default().chunks.push_back(chunk);
        self.context.transport.event(WaitChannel::Collective).wake();
    }

    pub fn on_consumed(&self, from: Rank, round: RoundId) {
        lock(&self.streams).entry((round, from)).or_default().consumed += 1;
        self.context.transport.event(WaitChannel::Collective).wake();
    }

    /// Drops what is left of a group's collectives up to `last`, and of groups that no longer exist.
    fn forget(&self, last: RoundId, exists: impl Fn(u64) -> bool) {
        let is_needed = |round: RoundId| {
            if round.key == last.key { round.number > last.number } else { exists(round.key) }
        };
        lock(&self.streams).retain(|(round, _), _| is_needed(*round));
    }

    fn take(&self, round: RoundId, peer: Rank) -> Option<Vec<u8>> {
        lock(&self.streams).get_mut(&(round, peer))?.chunks.pop_front()
    }

    fn consumed(&self, round: RoundId, peer: Rank) -> usize {
        lock(&self.streams).get(&(round, peer)).map_or(0, |stream| stream.consumed)
    }
}

fn progress<'a>(guard: &'a mut CollGuard<'_>) -> &'a mut Progress {
    guard.state().progress.as_mut().expect("set by the caller")
}

fn word(request: &Request<'_>, bytes: &[u8]) -> Result<u64> {
    request
        .check_length(bytes.len(), size_of::<u64>())
        .map(|()| bytemuck::pod_read_unaligned(bytes))
}

/// A number whose sum over the members is 0 if each sends what its receivers expect.
fn size_checksum(request: &Request<'_>) -> u64 {
    let hash =
        |from: usize, to: usize, size: usize| mix(mix((from << 16 | to) as u64, 0), size as u64);
    let (me, members) = (request.me, if request.pattern.is_uneven() { request.members } else { 0 });
    (0..members).fold(0, |sum: u64, other| {
        sum.wrapping_add(hash(me, other, request.size_to(other))).wrapping_sub(hash(
            other,
            me,
            request.size_from(other),
        ))
    })
}

pub fn run(
    guard: &mut CollGuard<'_>,
    store: &ChunkStore,
    request: &Request<'_>,
    deadline: &Deadline,
) -> Result<()> {
    if progress(guard).rounds == 0 {
        if guard.pending().is_none() {
            guard.begin(
                request.call(reduction(Operation::Sum)),
                &size_checksum(request).to_ne_bytes(),
            )?;
        }
        let sizes_differ = word(request, guard.complete(None, deadline)?)? != 0;
        (progress(guard).rounds, progress(guard).sizes_differ) = (1, sizes_differ);
    }
    if guard.pending().is_none() {
        let round = RoundId { number: guard.state().round.number + 1, ..guard.state().round.id() };
        let moved = match progress(guard).sizes_differ {
            true => compare_sizes(guard, store, request, round, deadline),
            false => exchange(guard, store, request, round, deadline),
        };
        // Each member contributes 0, or 1 more than the rank that made it give up.
        let verdict = moved.map(|()| 0).or_else(|error| give_up(guard).ok_or(error))?;
        let partials = &guard.state().round.partials;
        store.forget(round, |key| partials.has_group(key));
        guard.begin(request.call(reduction(Operation::Max)), &verdict.to_ne_bytes())?;
    }
    match word(request, guard.complete(None, deadline)?)? {
        0 if progress(guard).sizes_differ => {
            Err(progress(guard).difference.take().unwrap_or_else(|| {
                error!(
                    General,
                    "the sizes of {} disagree between other members",
                    request.signature.name()
                )
            }))
        }
        0 => Ok(()),
        verdict => {
            Err(error!(General, "rank {} went before all members had their data", verdict - 1))
        }
    }
}

/// Gives the closing round's verdict if a member is absent.
fn give_up(guard: &mut CollGuard<'_>) -> Option<u64> {
    let round = &guard.state().round;
    let (absence, _) = *round.absent().first()?;
    if absence.deleted {
        // Only a few members hear of a deletion. It spreads as a failed round does.
        let (topology, local) = (&round.topology, round.topology.local_members());
        let message = ActiveMessage::Deleted { key: topology.key, rank: absence.rank };
        let local = if topology.is_leader() { local } else { &local[..1] };
        topology
            .receivers(0)
            .chain(local.iter().copied())
            .for_each(|rank| round.partials.send(rank, &message));
    }
    Some(u64::from(absence.rank) + 1)
}

/// After a wrong checksum, each member tells each other its size, so that the error can name them.
fn compare_sizes(
    guard: &mut CollGuard<'_>,
    store: &ChunkStore,
    request: &Request<'_>,
    round: RoundId,
    deadline: &Deadline,
) -> Result<()> {
    let (context, topology) = (guard.context(), guard.topology());
    while let Some(&peer) = topology.members.get(progress(guard).sent) {
        let size = request.size_to(progress(guard).sent) as u64;
        am_send(context, peer, &ActiveMessage::Chunk { round }, &size.to_ne_bytes())?;
        progress(guard).sent += 1;
    }
    while let Some(&peer) = topology.members.get(progress(guard).received) {
        guard.wait_for_step(
            deadline,
            || no_word(request, peer),
            |state| {
                context.transport.poll_node()?;
                let Some(chunk) = store.take(round, peer) else { return Ok(false) };
                let (size, progress) = (
                    word(request, &chunk)? as usize,
                    state.progress.as_mut().expect("set by the caller"),
                );
                if size != request.size_from(progress.received) {
                    progress.difference.get_or_insert(request.size_difference(
                        progress.received,
                        peer,
                        size,
                    ));
                }
                progress.received += 1;
                Ok(true)
            },
        )?;
    }
    Ok(())
}

fn no_word(request: &Request<'_>, peer: Rank) -> String {
    format!("{}: no word from rank {peer}", request.signature.name())
}

/// Sends and takes all of this rank's chunks.
fn exchange(
    guard: &mut CollGuard<'_>,
    store: &ChunkStore,
    request: &Request<'_>,
    round: RoundId,
    deadline: &Deadline,
) -> Result<()> {
    let (context, topology) = (guard.context(), guard.topology());
    let schedule = Schedule::new(request, &topology);
    loop {
        let Progress { sent, received, .. } = *progress(guard);
        let Some(due) = schedule.receive(received).or_else(|| schedule.send(sent)) else { break };
        guard.wait_for_step(
            deadline,
            || no_word(request, due.peer),
            |state| {
                context.transport.poll_node()?;
                step(
                    store,
                    request,
                    &schedule,
                    round,
                    state.progress.as_mut().expect("set by the caller"),
                )
            },
        )?;
    }
    match request.pattern {
        Pattern::Scan(_) if request.me == 0 => {
            request.receive.copy_from(0, (request.send, 0), request.size)
        }
        Pattern::Allgather
        | Pattern::Alltoall
        | Pattern::Allgatherv { .. }
        | Pattern::Alltoallv { .. } => request.copy_own_block(),
        _ => {}
    }
    Ok(())
}

/// Sends one chunk and takes one, where that is possible, and says whether either was.
fn step(
    store: &ChunkStore,
    request: &Request<'_>,
    schedule: &Schedule<'_>,
    round: RoundId,
    progress: &mut Progress,
) -> Result<bool> {
    let next = schedule.send(progress.sent).filter(|send| {
        send.after <= progress.received && send.place < store.consumed(round, send.peer) + WINDOW
    });
    if let Some(send) = &next {
        let source = if send.after == 0 { request.send } else { request.receive };
        source.read(send.offset, send.length, |bytes| {
            am_send(&store.context, send.peer, &ActiveMessage::Chunk { round }, bytes)
        })?;
        progress.sent += 1;
    }
    let Some(receive) = schedule.receive(progress.received) else { return Ok(next.is_some()) };
    let Some(chunk) = store.take(round, receive.peer) else { return Ok(next.is_some()) };
    request.check_length(chunk.len(), receive.length)?;
    match request.pattern {
        Pattern::Allreduce(how) | Pattern::Scan(how) if receive.reduces => {
            request.receive.combine(receive.offset, how, request.send, &chunk, false)
        }
        _ => request.receive.write(receive.offset, &chunk),
    }
    progress.received += 1;
    if receive.place + WINDOW < receive.total {
        am_send(&store.context, receive.peer, &ActiveMessage::Consumed { round }, &[])?;
    }
    Ok(true)
}
