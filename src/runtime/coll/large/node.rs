//! Collectives of equal blocks on one node.
//!
//! In each round the members copy a chunk into shared memory, and then take what they need from each
//! other's. Rounds alternate between two buffers, so one member can fill while another reads.

use super::request::{Pattern, Request};
use crate::Result;
use crate::memory::reduce_op::Combine;
use crate::runtime::coll::accumulator::CollOp;
use crate::runtime::coll::guard::CollGuard;
use crate::runtime::coll::round::Round;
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
struct Chunk {
    offset: usize,
    length: usize,
    /// In a reduction by shares: whether this is the round that spreads the reduced shares.
    spreads: bool,
}

impl Chunk {
    /// The part that `member` reduces, counted from the chunk's start.
    fn share(self, member: usize, members: usize) -> (usize, usize) {
        let step = self.length.div_ceil(members).next_multiple_of(64);
        let start = (member * step).min(self.length);
        (start, step.min(self.length - start))
    }
}

#[inline]
pub fn run(guard: &mut CollGuard<'_>, request: &Request<'_>, deadline: &Deadline) -> Result<()> {
    let Request { pattern, size, members, .. } = *request;
    let by_shares = matches!(pattern, Pattern::Allreduce(_))
        && members > 2
        && size.saturating_mul(members) > REDUCE_ALL_MAX;
    let step = (size / 4).clamp(CHUNK_MIN, CHUNK_MAX);
    let step = match pattern {
        Pattern::Alltoall if size > SHARE_MIN => (2 * step / members).max(SHARE_MIN),
        _ if by_shares => step.max(members * SHARE_MIN),
        _ => step,
    };
    let step = step.next_multiple_of(64);
    loop {
        let rounds = guard.state().progress.as_ref().map_or(0, |progress| progress.rounds);
        let offset = (rounds >> usize::from(by_shares)) * step;
        if rounds > 0 && offset >= size {
            return Ok(());
        }
        let chunk = Chunk {
            offset,
            length: step.min(size - offset),
            spreads: by_shares && rounds % 2 == 1,
        };
        if guard.pending().is_none() {
            contribute(guard, request, chunk)?;
        }
        guard.wait(deadline)?;
        let state = guard.state();
        if rounds == 0 {
            check_agreement(&mut state.round, request)?;
        }
        match pattern {
            Pattern::Allreduce(how) if by_shares => {
                take_shares(&mut state.round, request, how, chunk)?
            }
            _ => take(&mut state.round, request, chunk)?,
        }
        if let Some(progress) = &mut state.progress {
            progress.rounds += 1;
        }
    }
}

/// Every member checks every other, so that all of them stop after the same round.
#[inline]
pub fn check_agreement(round: &mut Round, request: &Request<'_>) -> Result<()> {
    let differs =
        |member: &usize| round.shm.signature(*member, round.number) != request.signature.0;
    (0..request.members)
        .find(differs)
        .map_or(Ok(()), |member| Err(round.mismatch(request.signature, member)))
}

#[inline]
fn contribute(guard: &mut CollGuard<'_>, request: &Request<'_>, chunk: Chunk) -> Result<()> {
    let Request { send, receive, size, me, members, root, .. } = *request;
    let (call, Chunk { offset, length, .. }) = (request.call(CollOp::InPlace), chunk);
    match request.pattern {
        Pattern::Broadcast { .. } if me != root => guard.begin(call, &[]),
        // These two take their own elements straight from the send buffer, and nobody else needs them.
        Pattern::Reduce { .. } if me == root && me < 2 => guard.begin(call, &[]),
        Pattern::Scan(_) if me == members - 1 && me < 2 => guard.begin(call, &[]),
        Pattern::Alltoall => guard.begin_with(call, (members - 1) * length, |blocks| {
            let others = (0..members).filter(|member| *member != me);
            for (member, block) in others.zip(blocks.chunks_exact_mut(length.max(1))) {
                send.read(member * size + offset, length, |bytes| block.copy_from_slice(bytes));
            }
        }),
        _ if chunk.spreads => {
            let (start, length) = chunk.share(me, members);
            receive.read(offset + start, length, |bytes| guard.begin(call, bytes))
        }
        _ => send.read(offset, length, |bytes| guard.begin(call, bytes)),
    }
}

/// A member's contribution, which has to have the expected length.
#[inline]
fn read<'a>(
    round: &'a mut Round,
    request: &Request<'_>,
    member: usize,
    expected: usize,
) -> Result<&'a [u8]> {
    let (_, bytes) = round.shm.read(member, round.number)?;
    request.check_length(bytes.len(), expected).map(|()| bytes)
}

#[inline]
fn take(round: &mut Round, request: &Request<'_>, chunk: Chunk) -> Result<()> {
    let Request { send, receive, size, me, members, root, .. } = *request;
    let Chunk { offset, length, .. } = chunk;
    // Each member starts with its successor, so that they do not all read the same one.
    let mut others = (me + 1..members).chain(0..me);
    match request.pattern {
        Pattern::Broadcast { .. } if me != root => {
            read(round, request, root, length).map(|bytes| receive.write(offset, bytes))
        }
        Pattern::Allgather => {
            receive.copy_from(me * size + offset, (send, offset), length);
            others.try_for_each(|member| {
                read(round, request, member, length)
                    .map(|bytes| receive.write(member * size + offset, bytes))
            })
        }
        Pattern::Alltoall => {
            receive.copy_from(me * size + offset, (send, me * size + offset), length);
            others.try_for_each(|member| {
                let start = (me - usize::from(me > member)) * length;
                let blocks = read(round, request, member, (members - 1) * length)?;
                receive.write(member * size + offset, &blocks[start..][..length]);
                Ok(())
            })
        }
        Pattern::Allreduce(how) => reduce(round, request, how, (chunk, 0, length), members),
        Pattern::Reduce { how, .. } if me == root => {
            reduce(round, request, how, (chunk, 0, length), members)
        }
        Pattern::Scan(how) => reduce(round, request, how, (chunk, 0, length), me + 1),
        _ => Ok(()),
    }
}

/// Combines `length` bytes from `start` of the chunks of the first `members` members, in their order.
#[inline]
fn reduce(
    round: &mut Round,
    request: &Request<'_>,
    how: Combine,
    (chunk, start, length): (Chunk, usize, usize),
    members: usize,
) -> Result<()> {
    let (Request { send, receive, me, .. }, offset) = (*request, chunk.offset + start);
    let mut part = |member: usize, take: &dyn Fn(&[u8])| {
        read(round, request, member, chunk.length).map(|bytes| take(&bytes[start..][..length]))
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
fn take_shares(round: &mut Round, request: &Request<'_>, how: Combine, chunk: Chunk) -> Result<()> {
    let Request { receive, me, members, .. } = *request;
    if !chunk.spreads {
        let (start, length) = chunk.share(me, members);
        return reduce(round, request, how, (chunk, start, length), members);
    }
    (me + 1..members).chain(0..me).try_for_each(|member| {
        let (start, length) = chunk.share(member, members);
        read(round, request, member, length).map(|bytes| receive.write(chunk.offset + start, bytes))
    })
}
