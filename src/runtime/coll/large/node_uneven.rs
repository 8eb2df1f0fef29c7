//! `allgatherv` and `alltoallv` on one node.
//!
//! A contribution starts with a header: the size of the sender's largest block, and then for each
//! receiver the size of its whole block and where this round's chunk of it lies. All members run as
//! many rounds as the largest block needs.

use super::node::check_agreement;
use super::request::{Pattern, Request};
use crate::Result;
use crate::runtime::coll::accumulator::CollOp;
use crate::runtime::coll::guard::CollGuard;
use crate::timeout::Deadline;

const WORD: usize = size_of::<u64>();
/// A round moves up to this much from each member, and up to the second of each block.
const ROUND_BYTES: usize = 256 << 10;
const CHUNK_MAX: usize = 32 << 10;
const CHUNK_MIN: usize = 4 << 10;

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

pub fn run(guard: &mut CollGuard<'_>, request: &Request<'_>, deadline: &Deadline) -> Result<()> {
    let step = (ROUND_BYTES / request.members).clamp(CHUNK_MIN, CHUNK_MAX).next_multiple_of(64);
    loop {
        let progress = guard.state().progress.as_mut().expect("set by the caller");
        let number = progress.rounds;
        if number > 0 && number * step >= progress.largest {
            return progress.difference.take().map_or(Ok(()), Err);
        }
        if guard.pending().is_none() {
            contribute(guard, request, number, step)?;
            // This overlaps with the other members' arrival.
            if number == 0 {
                request.copy_own_block();
            }
        }
        guard.wait(deadline)?;
        take(guard, request, number, step)?;
    }
}

fn contribute(
    guard: &mut CollGuard<'_>,
    request: &Request<'_>,
    number: usize,
    step: usize,
) -> Result<()> {
    let Request { send, me, members, .. } = *request;
    // In a gather, all receivers share one block.
    let blocks = if matches!(request.pattern, Pattern::Alltoallv { .. }) { members } else { 1 };
    let shared_size = |block| if block == me && blocks > 1 { 0 } else { request.size_to(block) };
    let header = (1 + 2 * blocks) * WORD;
    let length: usize = (0..blocks).map(|block| chunk_of(shared_size(block), number, step).1).sum();
    guard.begin_with(request.call(CollOp::InPlace), header + length, |out| {
        let (mut start, mut position, mut largest) = (0, header, 0);
        let set = |out: &mut [u8], index: usize, value: usize| {
            out[index * WORD..][..WORD].copy_from_slice(&(value as u64).to_ne_bytes());
        };
        for block in 0..blocks {
            let (offset, length) = chunk_of(shared_size(block), number, step);
            set(out, 1 + 2 * block, request.size_to(block));
            set(out, 2 + 2 * block, position);
            send.read(start + offset, length, |bytes| {
                out[position..][..length].copy_from_slice(bytes)
            });
            (start, position) = (start + request.size_to(block), position + length);
            largest = largest.max(shared_size(block));
        }
        set(out, 0, largest);
    })
}

/// A block of another size than expected is left out, and reported after the last round.
fn take(
    guard: &mut CollGuard<'_>,
    request: &Request<'_>,
    number: usize,
    step: usize,
) -> Result<()> {
    let state = guard.state();
    let (round, progress) = (&mut state.round, state.progress.as_mut().expect("set by the caller"));
    if number == 0 {
        check_agreement(round, request)?;
    }
    let block = if matches!(request.pattern, Pattern::Alltoallv { .. }) { request.me } else { 0 };
    let mut start = 0;
    for member in 0..request.members {
        let (_, bytes) = round.shm.read(member, round.number)?;
        let (size, position) = (word(bytes, 1 + 2 * block), word(bytes, 2 + 2 * block));
        progress.largest = progress.largest.max(word(bytes, 0));
        if size != request.size_from(member) {
            let sender = round.topology.members[member];
            progress
                .difference
                .get_or_insert_with(|| request.size_difference(member, sender, size));
        } else if member != request.me {
            let (offset, length) = chunk_of(size, number, step);
            request.receive.write(start + offset, &bytes[position..][..length]);
        }
        start += request.size_from(member);
    }
    progress.rounds += 1;
    Ok(())
}
