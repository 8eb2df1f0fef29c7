//! Which chunk goes where, in the large collectives between nodes.
//!
//! A member sends one sequence of chunks and receives another, and a send may depend on an earlier
//! receive.
//!
//! | Collective | Method |
//! |---|---|
//! | broadcast, scan | A chain, along which each chunk is passed on as soon as it has arrived |
//! | allgather, allreduce | A ring in the order of positions, so each node has one link in and one out |
//! | the others | Pairwise: in step `s` a member sends to the one `s` places on |

use super::request::{Pattern, Request};
use crate::Rank;
use crate::runtime::coll::topology::GroupTopology;

/// A multiple of every element size.
const CHUNK: usize = 128 << 10;

pub struct Move {
    pub peer: Rank,
    pub offset: usize,
    pub length: usize,
    /// Its place among the chunks between this pair, and how many those are.
    pub place: usize,
    pub total: usize,
    /// For a send: how many receives come first. With none, its bytes are in the send buffer.
    pub after: usize,
    /// For a receive: whether it is combined with this rank's input.
    pub reduces: bool,
}

/// The moves are numbered from 0.
pub enum Schedule<'a> {
    Chain { size: usize, from: Option<Rank>, to: Option<Rank>, reduces: bool },
    Ring { request: &'a Request<'a>, topology: &'a GroupTopology, block: usize },
    Pairwise { sends: Vec<Block>, receives: Vec<Block> },
}

pub struct Block {
    peer: Rank,
    offset: usize,
    size: usize,
    /// The number of its first move.
    first: usize,
}

/// Chunk `place` of a block, if it has so many.
fn chunk(peer: Rank, (start, size): (usize, usize), place: usize) -> Option<Move> {
    let (total, offset) = (size.div_ceil(CHUNK), place * CHUNK);
    let length = CHUNK.min(size.saturating_sub(offset));
    (place < total).then_some(Move {
        peer,
        offset: start + offset,
        length,
        place,
        total,
        after: 0,
        reduces: false,
    })
}

/// The blocks of `members`, in that order. `laid_out` gives each member's offset and size.
fn blocks(
    topology: &GroupTopology,
    members: impl Iterator<Item = usize>,
    laid_out: &[(usize, usize)],
) -> Vec<Block> {
    let mut next = 0;
    let block = |member: usize| {
        let ((offset, size), first) = (laid_out[member], next);
        next += size.div_ceil(CHUNK);
        Block { peer: topology.members[member], offset, size, first }
    };
    members.filter(|member| laid_out[*member].1 > 0).map(block).collect()
}

fn end_to_end(sizes: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    sizes.scan(0, |end, size| Some((std::mem::replace(end, *end + size), size))).collect()
}

fn move_in(blocks: &[Block], number: usize) -> Option<Move> {
    let block = &blocks[blocks.partition_point(|block| block.first <= number).checked_sub(1)?];
    chunk(block.peer, (block.offset, block.size), number - block.first)
}

impl<'a> Schedule<'a> {
    pub fn new(request: &'a Request<'a>, topology: &'a GroupTopology) -> Self {
        let Request { size, me, members, .. } = *request;
        match request.pattern {
            Pattern::Broadcast { root } => {
                let at =
                    |ahead: usize| topology.order[(topology.position as usize + ahead) % members];
                let (from, to) = (
                    (at(0) != root).then(|| at(members - 1)),
                    Some(at(1)).filter(|next| *next != root),
                );
                Self::Chain { size, from, to, reduces: false }
            }
            Pattern::Scan(_) => {
                let from = me.checked_sub(1).map(|previous| topology.members[previous]);
                Self::Chain { size, from, to: topology.members.get(me + 1).copied(), reduces: true }
            }
            Pattern::Allgather => Self::Ring { request, topology, block: size },
            Pattern::Allreduce(_) => {
                Self::Ring { request, topology, block: size.div_ceil(members).next_multiple_of(8) }
            }
            pattern => {
                let outgoing = match pattern {
                    Pattern::Allgatherv { .. } => vec![request.outgoing(0); members],
                    _ => end_to_end((0..members).map(|member| request.size_to(member))),
                };
                let incoming = end_to_end((0..members).map(|member| request.size_from(member)));
                let ahead = (me + 1..members).chain(0..me);
                Self::Pairwise {
                    sends: blocks(topology, ahead.clone(), &outgoing),
                    receives: blocks(topology, ahead.rev(), &incoming),
                }
            }
        }
    }

    pub fn send(&self, number: usize) -> Option<Move> {
        match *self {
            Self::Chain { size, from, to, .. } => {
                let after = if from.is_some() { number + 1 } else { 0 };
                Some(Move { after, ..chunk(to?, (0, size), number)? })
            }
            Self::Ring { request, topology, block } => {
                let (chunks, planned) =
                    (block.div_ceil(CHUNK), ring(request, topology, block, number, 0)?);
                Some(match number.checked_sub(chunks) {
                    Some(received) => Move { after: received + 1, ..planned },
                    // The send buffer of an allgather has only this rank's block.
                    None if matches!(request.pattern, Pattern::Allgather) => {
                        Move { offset: number * CHUNK, ..planned }
                    }
                    None => planned,
                })
            }
            Self::Pairwise { ref sends, .. } => move_in(sends, number),
        }
    }

    pub fn receive(&self, number: usize) -> Option<Move> {
        match *self {
            Self::Chain { size, from, reduces, .. } => {
                Some(Move { reduces, ..chunk(from?, (0, size), number)? })
            }
            Self::Ring { request, topology, block } => {
                let step = number / block.div_ceil(CHUNK);
                let reduces =
                    matches!(request.pattern, Pattern::Allreduce(_)) && step < request.members - 1;
                Some(Move { reduces, ..ring(request, topology, block, number, 1)? })
            }
            Self::Pairwise { ref receives, .. } => move_in(receives, number),
        }
    }
}

/// In step `s` a member sends the block of the member `s` places behind it to the next one. `lag` is
/// 0 for that send, and 1 for the receive from the previous member.
fn ring(
    request: &Request<'_>,
    topology: &GroupTopology,
    block: usize,
    number: usize,
    lag: usize,
) -> Option<Move> {
    let (members, chunks) = (request.members, block.div_ceil(CHUNK));
    let behind =
        |places: usize| (topology.position as usize + members - places % members) % members;
    let owner = behind(number / chunks + lag);
    let (steps, start) = match request.pattern {
        Pattern::Allreduce(_) => (2 * (members - 1), owner * block),
        _ => (members - 1, topology.index_of(topology.order[owner]) * block),
    };
    let end = (start + block).min(request.receive.length());
    let offset = (start + number % chunks * CHUNK).min(end);
    (number < steps * chunks).then(|| Move {
        peer: topology.order[behind(if lag == 0 { members - 1 } else { 1 })],
        offset,
        length: CHUNK.min(end - offset),
        place: number,
        total: steps * chunks,
        after: 0,
        reduces: false,
    })
}
