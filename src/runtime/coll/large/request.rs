//! The checked arguments of one call.

use super::buffer::UserBuffer;
use crate::error::{ensure, error};
use crate::memory::reduce_op::Combine;
use crate::runtime::coll::accumulator::CollOp;
use crate::runtime::coll::context::Call;
use crate::runtime::coll::signature::{Collective, Signature};
use crate::runtime::coll::topology::GroupTopology;
use crate::{Error, Rank, Result};

/// Who gets what. Arrays of sizes have one entry for each member, by ascending rank.
#[derive(Clone, Copy)]
pub enum Pattern<'a> {
    Fence,
    Broadcast { root: Rank },
    Allgather,
    Alltoall,
    Allreduce(Combine),
    Reduce { how: Combine, root: Rank },
    Scan(Combine),
    Allgatherv { sizes: &'a [u64] },
    Alltoallv { send_sizes: &'a [u64], receive_sizes: &'a [u64] },
}

impl Pattern<'_> {
    #[inline]
    pub fn is_uneven(self) -> bool {
        matches!(self, Self::Allgatherv { .. } | Self::Alltoallv { .. })
    }

    #[inline]
    fn signature(self, size: u64) -> Signature {
        let new = |collective| Signature::new(collective, size);
        match self {
            Self::Fence => new(Collective::Fence),
            Self::Broadcast { root } => new(Collective::Broadcast).with_root(root),
            Self::Allgather => new(Collective::Allgather),
            Self::Alltoall => new(Collective::Alltoall),
            Self::Allreduce(how) => new(Collective::Allreduce).reducing(how),
            Self::Reduce { how, root } => new(Collective::Reduce).reducing(how).with_root(root),
            Self::Scan(how) => new(Collective::Scan).reducing(how),
            Self::Allgatherv { .. } => new(Collective::Allgatherv),
            Self::Alltoallv { .. } => new(Collective::Alltoallv),
        }
    }
}

/// Members are named by their index in ascending order of rank.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub pattern: Pattern<'a>,
    pub signature: Signature,
    /// Bytes per member, unless the pattern has arrays of sizes.
    pub size: usize,
    pub send: UserBuffer,
    pub receive: UserBuffer,
    pub me: usize,
    pub members: usize,
    /// 0 if the pattern has none.
    pub root: usize,
}

fn total(sizes: &[u64]) -> Option<usize> {
    sizes.iter().try_fold(0usize, |total, size| total.checked_add(usize::try_from(*size).ok()?))
}

impl<'a> Request<'a> {
    /// # Safety
    /// The buffers must have the sizes that the pattern needs, for as long as the request is used.
    #[inline]
    pub unsafe fn new(
        pattern: Pattern<'a>,
        (send, receive): (*const u8, *mut u8),
        size: u64,
        topology: &GroupTopology,
    ) -> Result<Self> {
        let members = topology.members.len();
        let me = topology.index_of(topology.order[topology.position as usize]);
        let blocks = |count: usize| usize::try_from(size).ok()?.checked_mul(count);
        let (send_length, receive_length) = match pattern {
            Pattern::Allgather => (blocks(1), blocks(members)),
            Pattern::Alltoall => (blocks(members), blocks(members)),
            Pattern::Reduce { root, .. } => {
                (blocks(1), blocks(usize::from(root == topology.members[me])))
            }
            Pattern::Allgatherv { sizes } => (total(&sizes[me..=me]), total(sizes)),
            Pattern::Alltoallv { send_sizes, receive_sizes } => {
                (total(send_sizes), total(receive_sizes))
            }
            _ => (blocks(1), blocks(1)),
        };
        // SAFETY: the caller vouches for both.
        let (send, receive) = unsafe {
            (UserBuffer::new(send, send_length)?, UserBuffer::new(receive, receive_length)?)
        };
        let root = match pattern {
            Pattern::Broadcast { root } | Pattern::Reduce { root, .. } => {
                let index = topology.members.binary_search(&root);
                index.map_err(|_| error!(Rank, "the root, rank {root}, is not in the group"))?
            }
            _ => 0,
        };
        let signature = pattern.signature(size);
        let request =
            Self { pattern, signature, size: size as usize, send, receive, me, members, root };
        if send.overlaps(receive) {
            request.check_overlap()?;
        }
        Ok(request)
    }

    #[inline]
    fn check_overlap(&self) -> Result<()> {
        match self.pattern {
            Pattern::Alltoall | Pattern::Alltoallv { .. } => {
                Err(error!(General, "the send and receive buffers overlap"))
            }
            Pattern::Allgather | Pattern::Allgatherv { .. } => {
                let is_own = self.send.lies_at(self.receive, self.incoming(self.me).0);
                ensure!(
                    is_own,
                    General,
                    "the send buffer overlaps the receive buffer, and is not this rank's block"
                );
                Ok(())
            }
            _ => {
                ensure!(
                    self.send.lies_at(self.receive, 0),
                    General,
                    "the send and receive buffers overlap in part"
                );
                Ok(())
            }
        }
    }

    #[inline]
    pub fn call(&self, op: CollOp) -> Call {
        Call::new(self.signature, op)
    }

    /// Except in a reduction, the size of what this rank sends to `member`.
    #[inline]
    pub fn size_to(&self, member: usize) -> usize {
        match self.pattern {
            Pattern::Alltoallv { send_sizes, .. } => send_sizes[member] as usize,
            Pattern::Allgatherv { .. } => self.send.length(),
            Pattern::Broadcast { .. } if self.me != self.root => 0,
            _ => self.size,
        }
    }

    #[inline]
    pub fn size_from(&self, member: usize) -> usize {
        match self.pattern {
            Pattern::Alltoallv { receive_sizes: sizes, .. } | Pattern::Allgatherv { sizes } => {
                sizes[member] as usize
            }
            Pattern::Broadcast { .. } if member != self.root => 0,
            _ => self.size,
        }
    }

    /// The offset and size of the block of the send buffer that goes to `member`.
    pub fn outgoing(&self, member: usize) -> (usize, usize) {
        let offset = match self.pattern {
            Pattern::Alltoall => member * self.size,
            Pattern::Alltoallv { send_sizes, .. } => {
                send_sizes[..member].iter().sum::<u64>() as usize
            }
            _ => 0,
        };
        (offset, self.size_to(member))
    }

    /// The offset and size of the block of the receive buffer that comes from `member`.
    pub fn incoming(&self, member: usize) -> (usize, usize) {
        let offset = match self.pattern {
            Pattern::Broadcast { .. } if member <= self.root => 0,
            Pattern::Broadcast { .. } => self.size,
            pattern if pattern.is_uneven() => {
                (0..member).map(|member| self.size_from(member)).sum()
            }
            _ => member * self.size,
        };
        (offset, self.size_from(member))
    }

    /// Copies the block that this rank sends to itself, as far as both of its sizes allow.
    pub fn copy_own_block(&self) {
        let ((from, sent), (to, expected)) = (self.outgoing(self.me), self.incoming(self.me));
        let length = sent.min(expected);
        // The root's buffer of a broadcast may be read-only.
        if self.receive.at(to, length) != self.send.at(from, length) {
            self.receive.copy_from(to, (self.send, from), length);
        }
    }

    /// The error for a member, of rank `sender`, that sends this rank another size than it expects.
    #[cold]
    pub fn size_difference(&self, member: usize, sender: Rank, sent: usize) -> Error {
        let (name, expected) = (self.signature.name(), self.size_from(member));
        error!(
            General,
            "the sizes of {name} disagree: rank {sender} sends {sent} bytes, and this rank expects {expected}"
        )
    }

    #[inline]
    pub fn check_length(&self, length: usize, expected: usize) -> Result<()> {
        ensure!(
            length == expected,
            General,
            "the members' calls of {} differ in their arguments",
            self.signature.name()
        );
        Ok(())
    }
}
