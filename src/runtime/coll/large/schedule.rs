//! Which chunk goes where, in the large collectives between nodes.
//!
//! Members stand in a ring in the team's order, so each node has one incoming and one outgoing
//! link. A member sends one sequence of chunks and receives another, and a send may depend on an
//! earlier receive.

use super::{Kind, Task};
use crate::Rank;
use crate::runtime::coll::Team;

/// A multiple of every element size.
pub(super) const CHUNK: usize = 128 << 10;

pub(super) struct Move {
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

pub(super) struct Schedule<'a> {
    task: &'a Task,
    team: &'a Team,
    /// Bytes per step, and the chunks that they take.
    block: usize,
    chunks: usize,
    /// For a broadcast: this rank's distance from the root.
    distance: usize,
}

impl<'a> Schedule<'a> {
    pub fn new(task: &'a Task, team: &'a Team) -> Self {
        let members = team.order.len();
        let block = match task.kind {
            Kind::Allreduce(_) => task.size.div_ceil(members).next_multiple_of(8),
            _ => task.size,
        };
        let root = team.order.iter().position(|rank| task.kind == Kind::Broadcast { root: *rank });
        let distance = (team.position as usize + members - root.unwrap_or(0)) % members;
        Self { task, team, block, chunks: block.div_ceil(CHUNK), distance }
    }

    pub fn send(&self, index: usize) -> Option<Move> {
        let is_last = self.distance == self.team.order.len() - 1;
        let (step, ahead) = (index / self.chunks, self.team.order.len() + 1);
        let after = match self.task.kind {
            Kind::Broadcast { .. } if is_last => return None,
            Kind::Broadcast { .. } if self.distance > 0 => index + 1,
            Kind::Allgather | Kind::Allreduce(_) if step > 0 => index + 1 - self.chunks,
            _ => 0,
        };
        let planned = match self.task.kind {
            Kind::Alltoall => self.plan(index, ahead + step, ahead + step)?,
            _ => self.plan(index, ahead, self.behind(step))?,
        };
        // The first step of an allgather comes from the send buffer, which has one block.
        let own = self.task.kind == Kind::Allgather && step == 0;
        let offset = if own { index * CHUNK } else { planned.offset };
        Some(Move { after, offset, ..planned })
    }

    pub fn receive(&self, index: usize) -> Option<Move> {
        let (step, members) = (index / self.chunks, self.team.order.len());
        let behind = self.behind(step + 1);
        match self.task.kind {
            Kind::Broadcast { .. } if self.distance == 0 => None,
            Kind::Alltoall => self.plan(index, behind, behind),
            kind => {
                let reduces = matches!(kind, Kind::Allreduce(_)) && step < members - 1;
                Some(Move { reduces, ..self.plan(index, members - 1, behind)? })
            }
        }
    }

    /// How far ahead in the ring the member is that is `steps` behind.
    fn behind(&self, steps: usize) -> usize {
        let members = self.team.order.len();
        members - steps % members
    }

    /// The move with the member `peer` places ahead, in the block of the one `owner` places ahead.
    fn plan(&self, index: usize, peer: usize, owner: usize) -> Option<Move> {
        let (team, kind) = (self.team, self.task.kind);
        let members = team.order.len();
        let position = |ahead: usize| (team.position as usize + ahead) % members;
        let (steps, start) = match kind {
            Kind::Allreduce(_) => (2 * (members - 1), position(owner) * self.block),
            Kind::Allgather | Kind::Alltoall => {
                (members - 1, team.block_of(team.order[position(owner)]) * self.block)
            }
            _ => (1, 0),
        };
        let end = (start + self.block).min(self.task.receive.length);
        let offset = (start + index % self.chunks * CHUNK).min(end);
        let (place, total) = match kind {
            Kind::Alltoall => (index % self.chunks, self.chunks),
            _ => (index, steps * self.chunks),
        };
        (index < steps * self.chunks).then(|| Move {
            peer: team.order[position(peer)],
            offset,
            length: CHUNK.min(end - offset),
            place,
            total,
            after: 0,
            reduces: false,
        })
    }
}
