//! Large collectives between nodes: chunks as messages, within a window, and a closing round.
//!
//! Nobody finishes before everybody has had all its chunks. So a member that goes while chunks are
//! still due has failed the collective. Whoever sees that gives up on its chunks, and says so in the
//! closing round: the member may have contributed to that round, in which the others would wait.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use super::schedule::Schedule;
use super::{Kind, Progress, Task};
use crate::error::ensure;
use crate::memory::reduce_op::{Combine, Datatype, Operation};
use crate::runtime::am::message::{ActiveMessage, Round};
use crate::runtime::am::send::am_send;
use crate::runtime::coll::{Collectives, Rule, Turn};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::{Rank, Result};

/// Chunks that may be under way to one member.
const WINDOW: usize = 8;
/// Each member contributes 0, or 1 more than the rank that made it give up.
const CLOSING: Rule =
    Rule::Reduce(Combine { operation: Operation::Max, datatype: Datatype::U32, scale: None });

/// What has come from each peer, by the round that closes its collective.
#[derive(Default)]
pub struct Streams(Mutex<HashMap<(Round, Rank), Stream>>);

#[derive(Default)]
struct Stream {
    chunks: VecDeque<Vec<u8>>,
    /// How many of this rank's chunks the peer has used up.
    consumed: usize,
}

impl Streams {
    /// Drops what is left of a group's collectives, up to a round.
    pub fn forget(&self, last: Round) {
        lock(&self.0).retain(|(round, _), _| round.key != last.key || round.number > last.number);
    }
}

impl Collectives {
    pub(in crate::runtime) fn take_chunk(&self, from: Rank, round: Round, bytes: &[u8]) {
        let chunk = bytes.to_vec();
        lock(&self.streams.0).entry((round, from)).or_default().chunks.push_back(chunk);
        self.context.transport.event(WaitChannel::Collective).wake();
    }

    pub(in crate::runtime) fn chunk_consumed(&self, from: Rank, round: Round) {
        lock(&self.streams.0).entry((round, from)).or_default().consumed += 1;
        self.context.transport.event(WaitChannel::Collective).wake();
    }
}

pub(super) fn run(turn: &mut Turn<'_>, task: &Task, deadline: &Deadline) -> Result<()> {
    if turn.pending().is_none() {
        let coll = turn.coll();
        let round = Round { number: turn.lane().number + 1, ..turn.lane().round() };
        let verdict = match exchange(turn, task, round, deadline) {
            Ok(()) => 0,
            Err(error) => u32::from(turn.lane().absentee(coll).ok_or(error)?.0) + 1,
        };
        coll.streams.forget(round);
        turn.begin(task.call(CLOSING), &verdict.to_ne_bytes())?;
    }
    let result = turn.complete(deadline)?;
    task.check_length(result.len(), size_of::<u32>())?;
    let verdict: u32 = bytemuck::pod_read_unaligned(result);
    ensure!(verdict == 0, General, "rank {} went before all members had their data", verdict - 1);
    Ok(())
}

/// Sends and takes all of this rank's chunks.
fn exchange(turn: &mut Turn<'_>, task: &Task, round: Round, deadline: &Deadline) -> Result<()> {
    let (coll, team) = (turn.coll(), turn.team());
    let schedule = Schedule::new(task, &team);
    loop {
        let progress = turn.lane().bulk.as_ref().expect("set by the caller");
        let due = schedule.receive(progress.done).or_else(|| schedule.send(progress.sent));
        let Some(peer) = due.map(|due| due.peer) else { break };
        let describe = || format!("{}: no word from rank {peer}", task.kind.name());
        turn.wait_for_everyone(deadline, describe, |lane| {
            coll.context.transport.poll_node()?;
            step(coll, task, &schedule, round, lane.bulk.as_mut().expect("set by the caller"))
        })?;
    }
    let own = team.block_of(coll.context.identity.rank) * task.size;
    match task.kind {
        Kind::Allgather => task.receive.copy_from(own, (task.send, 0), task.size),
        Kind::Alltoall => task.receive.copy_from(own, (task.send, own), task.size),
        _ => {}
    }
    Ok(())
}

/// Sends one chunk and takes one, where that is possible, and says whether either was.
fn step(
    coll: &Collectives,
    task: &Task,
    schedule: &Schedule<'_>,
    round: Round,
    progress: &mut Progress,
) -> Result<bool> {
    let streams = &coll.streams.0;
    let consumed = |peer| lock(streams).get(&(round, peer)).map_or(0, |stream| stream.consumed);
    let next = schedule.send(progress.sent);
    let next = next
        .filter(|send| send.after <= progress.done && send.place < consumed(send.peer) + WINDOW);
    if let Some(send) = &next {
        let source = if send.after == 0 { task.send } else { task.receive };
        source.read(send.offset, send.length, |bytes| {
            am_send(&coll.context, send.peer, &ActiveMessage::Chunk { round }, bytes)
        })?;
        progress.sent += 1;
    }
    let Some(receive) = schedule.receive(progress.done) else { return Ok(next.is_some()) };
    let chunk =
        lock(streams).get_mut(&(round, receive.peer)).and_then(|stream| stream.chunks.pop_front());
    let Some(chunk) = chunk else { return Ok(next.is_some()) };
    task.check_length(chunk.len(), receive.length)?;
    match task.kind {
        Kind::Allreduce(how) if receive.reduces => {
            task.receive.combine(receive.offset, how, task.send, &chunk, false)
        }
        _ => task.receive.write(receive.offset, &chunk),
    }
    progress.done += 1;
    if receive.place + WINDOW < receive.total {
        am_send(&coll.context, receive.peer, &ActiveMessage::Consumed { round }, &[])?;
    }
    Ok(true)
}
