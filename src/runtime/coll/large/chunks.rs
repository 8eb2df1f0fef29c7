//! Bulk collectives on one node. Members copy a chunk into their posts and, after the round, take
//! what they need from each other's. Posts alternate, so one member can fill while another reads.

use super::{Kind, Task};
use crate::Result;
use crate::memory::reduce_op::Combine;
use crate::runtime::coll::lane::Lane;
use crate::runtime::coll::{Rule, Turn};
use crate::timeout::Deadline;

/// Chunks are a quarter of the data within these bounds: enough to overlap, and within the cache.
const CHUNK_MIN: usize = 16 << 10;
const CHUNK_MAX: usize = 128 << 10;
/// The least that a member's share of a chunk should be.
const SHARE_MIN: usize = 4 << 10;
/// Up to this many bytes of all members together, each one reduces everything.
const REDUCE_ALL_MAX: usize = 16 << 10;

/// What one round moves.
#[derive(Clone, Copy)]
struct Piece {
    offset: usize,
    length: usize,
    /// In a reduction by shares: whether this is the round that spreads the reduced shares.
    spreads: bool,
}

impl Piece {
    /// The part that `member` reduces, counted from the chunk's start.
    fn share(self, member: usize, members: usize) -> (usize, usize) {
        let step = self.length.div_ceil(members).next_multiple_of(64);
        let start = (member * step).min(self.length);
        (start, step.min(self.length - start))
    }
}

#[inline]
pub(super) fn run(turn: &mut Turn<'_>, task: &Task, deadline: &Deadline) -> Result<()> {
    let team = &turn.lane().team;
    let (me, members) = (team.position as usize, team.members.len());
    let root = match task.kind {
        Kind::Broadcast { root } => team.members.partition_point(|rank| *rank < root),
        _ => 0,
    };
    let by_shares = matches!(task.kind, Kind::Allreduce(_))
        && members > 2
        && task.size.saturating_mul(members) > REDUCE_ALL_MAX;
    let chunk = (task.size / 4).clamp(CHUNK_MIN, CHUNK_MAX);
    let chunk = match task.kind {
        Kind::Alltoall if task.size > SHARE_MIN => (2 * chunk / members).max(SHARE_MIN),
        _ if by_shares => chunk.max(members * SHARE_MIN),
        _ => chunk,
    };
    let chunk = chunk.next_multiple_of(64);
    loop {
        let done = turn.lane().bulk.as_ref().map_or(0, |progress| progress.done);
        let offset = (done >> usize::from(by_shares)) * chunk;
        if done > 0 && offset >= task.size {
            return Ok(());
        }
        let piece = Piece {
            offset,
            length: chunk.min(task.size - offset),
            spreads: by_shares && done % 2 == 1,
        };
        if turn.pending().is_none() {
            contribute(turn, task, piece, (me, members, root))?;
        }
        turn.meet(deadline)?;
        let lane = turn.lane();
        match task.kind {
            Kind::Allreduce(how) if by_shares => {
                take_shares(lane, task, how, piece, (me, members))?
            }
            _ => take(lane, task, piece, (me, members, root))?,
        }
        if let Some(progress) = &mut lane.bulk {
            progress.done += 1;
        }
    }
}

#[inline]
fn contribute(
    turn: &mut Turn<'_>,
    task: &Task,
    piece: Piece,
    (me, members, root): (usize, usize, usize),
) -> Result<()> {
    let (call, Piece { offset, length, .. }) = (task.call(Rule::Keep), piece);
    match task.kind {
        Kind::Broadcast { .. } if me != root => turn.begin(call, &[]),
        Kind::Alltoall => turn.begin_with(call, (members - 1) * length, |post| {
            let others = (0..members).filter(|member| *member != me);
            for (member, block) in others.zip(post.chunks_exact_mut(length.max(1))) {
                task.send.read(member * task.size + offset, length, |bytes| {
                    block.copy_from_slice(bytes)
                });
            }
        }),
        _ if piece.spreads => {
            let (start, length) = piece.share(me, members);
            task.receive.read(offset + start, length, |bytes| turn.begin(call, bytes))
        }
        _ => task.send.read(offset, length, |bytes| turn.begin(call, bytes)),
    }
}

/// Reads a member's post, which has to have the expected length.
#[inline]
fn read(
    lane: &mut Lane,
    task: &Task,
    (member, expected): (usize, usize),
    read: impl FnOnce(&[u8]),
) -> Result<()> {
    lane.desk.read(member, lane.number, |bytes| {
        task.check_length(bytes.len(), expected).map(|()| read(bytes))
    })?
}

#[inline]
fn take(
    lane: &mut Lane,
    task: &Task,
    piece: Piece,
    (me, members, root): (usize, usize, usize),
) -> Result<()> {
    let (Task { send, receive, size, .. }, Piece { offset, length, .. }) = (*task, piece);
    // Each member starts with another neighbour, so that they do not all read the same one.
    let mut others = (me + 1..members).chain(0..me);
    match task.kind {
        Kind::Fence => Ok(()),
        Kind::Broadcast { .. } if me == root => Ok(()),
        Kind::Broadcast { .. } => {
            read(lane, task, (root, length), |bytes| receive.write(offset, bytes))
        }
        Kind::Allgather => {
            receive.copy_from(me * size + offset, (send, offset), length);
            others.try_for_each(|member| {
                read(lane, task, (member, length), |bytes| {
                    receive.write(member * size + offset, bytes)
                })
            })
        }
        Kind::Alltoall => {
            receive.copy_from(me * size + offset, (send, me * size + offset), length);
            others.try_for_each(|member| {
                let start = (me - usize::from(me > member)) * length;
                let take =
                    |bytes: &[u8]| receive.write(member * size + offset, &bytes[start..][..length]);
                read(lane, task, (member, (members - 1) * length), take)
            })
        }
        Kind::Allreduce(how) => reduce(lane, task, how, (piece, 0, length), (me, members)),
    }
}

/// Combines `length` bytes from `start` of every member's chunk, in the members' order.
#[inline]
fn reduce(
    lane: &mut Lane,
    task: &Task,
    how: Combine,
    (piece, start, length): (Piece, usize, usize),
    (me, members): (usize, usize),
) -> Result<()> {
    let (Task { send, receive, .. }, offset) = (*task, piece.offset + start);
    let mut part = |member: usize, take: &dyn Fn(&[u8])| {
        read(lane, task, (member, piece.length), |bytes| take(&bytes[start..][..length]))
    };
    let fold = |bytes: &[u8]| receive.combine(offset, how, receive, bytes, true);
    match me {
        _ if members == 1 => receive.copy_from(offset, (send, offset), length),
        0 | 1 => part(1 - me, &|bytes| receive.combine(offset, how, send, bytes, me == 0))?,
        _ => {
            part(0, &|bytes| receive.write(offset, bytes))?;
            part(1, &fold)?;
        }
    }
    (2..members).try_for_each(|member| part(member, &fold))
}

/// Each member reduces its share in one round, and gets the other shares in the next.
fn take_shares(
    lane: &mut Lane,
    task: &Task,
    how: Combine,
    piece: Piece,
    (me, members): (usize, usize),
) -> Result<()> {
    if !piece.spreads {
        let (start, length) = piece.share(me, members);
        return reduce(lane, task, how, (piece, start, length), (me, members));
    }
    (me + 1..members).chain(0..me).try_for_each(|member| {
        let (start, length) = piece.share(member, members);
        read(lane, task, (member, length), |bytes| task.receive.write(piece.offset + start, bytes))
    })
}
