//! Gathers and all-to-alls on one node whose blocks are uneven or large, and large broadcasts.
//!
//! A contribution starts with a header: one word of state, and then the size and position of each
//! block. Small blocks follow the header, a chunk in each round. A sender of large blocks *lends* them
//! instead: their positions are addresses in its process, and the receivers read them with one copy
//! (cross-memory attach, CMA). A second round then tells the sender that its buffer is free. If the
//! system has refused any member's read, that round says so, and all start again without lending.

use std::sync::atomic::{Ordering::Acquire, fence};

use super::buffer::UserBuffer;
use super::node::check_agreement;
use super::request::{Pattern, Request};
use crate::Result;
use crate::runtime::coll::accumulator::CollOp;
use crate::runtime::coll::context::{Lending, Progress};
use crate::runtime::coll::guard::CollGuard;
use crate::runtime::coll::round::Round;
use crate::timeout::Deadline;
use crate::transport::shm::coll_slot::INLINE;

const WORD: usize = size_of::<u64>();
const CACHE_LINE: usize = 64;
/// A round moves up to this much from each member, and up to the second of each block.
const ROUND_BYTES: usize = 256 << 10;
const CHUNK_MAX: usize = 32 << 10;
const CHUNK_MIN: usize = 4 << 10;
/// From this size on, one copy with a system call is faster than two without.
const LENT_SIZE_MIN: usize = 24 << 10;
/// The kernel takes a lock of the lender's for each read, so many readers of one block would queue.
const READERS_MAX: usize = 7;

/// The word of state holds these flags, and the size of the sender's largest block that is not lent.
const LENDS: usize = 1 << 63;
const READ_FAILED: usize = 1 << 62;

/// Whether this method suits a call. All members come to the same answer if their arguments agree.
#[inline]
pub fn suits(request: &Request<'_>) -> bool {
    match request.pattern {
        Pattern::Allgatherv { .. } | Pattern::Alltoallv { .. } => true,
        Pattern::Broadcast { .. } | Pattern::Allgather | Pattern::Alltoall => {
            is_worth_lending(request, request.size)
        }
        _ => false,
    }
}

#[inline]
fn is_worth_lending(request: &Request<'_>, size: usize) -> bool {
    size >= LENT_SIZE_MIN && (is_personal(request) || request.members - 1 <= READERS_MAX)
}

/// Whether each receiver has a block of its own. Otherwise they all share one.
#[inline]
fn is_personal(request: &Request<'_>) -> bool {
    matches!(request.pattern, Pattern::Alltoall | Pattern::Alltoallv { .. })
}

/// The offset and size of each block that this rank sends to others, in the order of the header.
#[inline]
fn outgoing<'a>(request: &'a Request<'_>) -> impl Iterator<Item = (usize, usize)> + Clone + 'a {
    let is_personal = is_personal(request);
    let blocks = (0..if is_personal { request.members } else { 1 }).scan(0, |start, member| {
        let size = request.size_to(member);
        Some((member, (std::mem::replace(start, *start + size), size)))
    });
    blocks.filter(move |(member, _)| !is_personal || *member != request.me).map(|(_, block)| block)
}

/// The offset and length of the chunk that a round takes from a block of `size` bytes.
#[inline]
fn chunk_of(size: usize, round: usize, step: usize) -> (usize, usize) {
    let offset = (round * step).min(size);
    (offset, step.min(size - offset))
}

#[inline]
fn word(bytes: &[u8], index: usize) -> usize {
    bytemuck::pod_read_unaligned::<u64>(&bytes[index * WORD..][..WORD]) as usize
}

#[inline]
fn set_word(bytes: &mut [u8], index: usize, value: usize) {
    bytes[index * WORD..][..WORD].copy_from_slice(&(value as u64).to_ne_bytes());
}

#[inline]
fn progress<'a>(guard: &'a mut CollGuard<'_>) -> &'a mut Progress {
    guard.state().progress.as_mut().expect("set by the caller")
}

pub fn run(guard: &mut CollGuard<'_>, request: &Request<'_>, deadline: &Deadline) -> Result<()> {
    let step = (ROUND_BYTES / request.members).clamp(CHUNK_MIN, CHUNK_MAX);
    let step = step.next_multiple_of(CACHE_LINE);
    loop {
        let number = progress(guard).rounds;
        if guard.pending().is_none() {
            contribute(guard, request, number, step)?;
            // This overlaps with the other members' arrival.
            if number == 0 {
                request.copy_own_block();
            }
        }
        guard.wait(deadline)?;
        let flags = take(guard, request, number, step)?;
        let progress = progress(guard);
        progress.rounds += 1;
        if flags & READ_FAILED != 0 {
            (progress.rounds, progress.lending) = (0, Lending::Refused);
        } else if progress.rounds * step >= progress.largest && (number > 0 || flags & LENDS == 0) {
            return progress.difference.take().map_or(Ok(()), Err);
        }
    }
}

fn contribute(
    guard: &mut CollGuard<'_>,
    request: &Request<'_>,
    number: usize,
    step: usize,
) -> Result<()> {
    let (transport, blocks) = (&guard.context().transport, outgoing(request));
    let largest = blocks.clone().map(|(_, size)| size).max().unwrap_or(0);
    let lending = &mut progress(guard).lending;
    if *lending == Lending::Untried && is_worth_lending(request, largest) && transport.admit_node()
    {
        *lending = Lending::Lent;
    }
    let lends = *lending == Lending::Lent;
    let mut state = if lends { LENDS } else { largest };
    if std::mem::take(&mut progress(guard).read_failed) {
        state |= READ_FAILED;
    }

    let chunk = |size| chunk_of(if lends { 0 } else { size }, number, step);
    let mut header = (1 + 2 * blocks.clone().count()) * WORD;
    let length: usize = blocks.clone().map(|(_, size)| chunk(size).1).sum();
    if header + length > INLINE {
        // Some processors copy several times more slowly to an address that is not aligned.
        header = header.next_multiple_of(CACHE_LINE);
    }
    guard.begin_with(request.call(CollOp::InPlace), header + length, |out| {
        set_word(out, 0, state);
        let mut position = header;
        for (index, (start, size)) in blocks.enumerate() {
            let (offset, length) = chunk(size);
            set_word(out, 1 + 2 * index, size);
            set_word(
                out,
                2 + 2 * index,
                if lends { request.send.at(start, size).addr() } else { position },
            );
            let target = &mut out[position..][..length];
            request.send.read(start + offset, length, |bytes| target.copy_from_slice(bytes));
            position += length;
        }
    })
}

/// Gives the flags of all members. A block of another size than expected is left out, and reported
/// after the last round.
fn take(
    guard: &mut CollGuard<'_>,
    request: &Request<'_>,
    number: usize,
    step: usize,
) -> Result<usize> {
    let state = guard.state();
    let (round, progress) = (&mut state.round, state.progress.as_mut().expect("set by the caller"));
    let Request { receive, me, members, .. } = *request;
    if number == 0 {
        check_agreement(round, request)?;
    }
    let (mut flags, mut start) = (0, request.incoming(me).0);
    // Each member starts with itself, so that they do not all read the same one.
    for member in (me..members).chain(0..me) {
        let (_, bytes) = round.shm.read(member, round.number)?;
        let (state, expected) = (word(bytes, 0), request.size_from(member));
        flags |= state;
        progress.largest = progress.largest.max(state & !(LENDS | READ_FAILED));
        if member == 0 {
            start = 0;
        }
        let index = if is_personal(request) { me - usize::from(me > member) } else { 0 };
        let (size, position) = match member == me {
            true => (request.size_to(me), 0),
            false => (word(bytes, 1 + 2 * index), word(bytes, 2 + 2 * index)),
        };
        if size != expected {
            let sender = round.topology.members[member];
            progress
                .difference
                .get_or_insert_with(|| request.size_difference(member, sender, size));
        } else if member != me && state & LENDS == 0 {
            let (offset, length) = chunk_of(size, number, step);
            receive.write(start + offset, &bytes[position..][..length]);
        } else if member != me && number == 0 {
            progress.read_failed |= !borrow(round, member, position, (receive, start, size));
        }
        start += expected;
    }
    Ok(flags)
}

/// Copies a lent block to a part of the receive buffer. False unless all of it has arrived.
fn borrow(
    round: &Round,
    member: usize,
    address: usize,
    (receive, start, size): (UserBuffer, usize, usize),
) -> bool {
    let (transport, rank) = (&round.context.transport, round.topology.members[member]);
    let lender = transport.intra_node(rank).expect("a group on one node");
    let to = receive.at(start, size);
    // SAFETY: `at` has checked that the part lies in the receive buffer.
    let is_whole = unsafe { lender.cma.read(&lender.node, lender.local_rank, address, to, size) };
    // A lender that has given the collective up may have reused its buffer. The fence keeps the
    // check behind the copy, and pairs with the stores by which a rank leaves or deletes the group.
    fence(Acquire);
    is_whole && transport.is_present(rank) && !round.topology.shm.has_closed(member)
}
