//! The arguments on which the members of a collective must agree, packed into one word.

use std::fmt;

use crate::error::error;
use crate::memory::reduce_op::{Combine, Datatype, Operation};
use crate::{Error, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    Barrier,
    Commit,
    SegmentCreate,
    Split,
    Fence,
    Allreduce,
    AllreduceUser,
    Reduce,
    Scan,
    Broadcast,
    Allgather,
    Alltoall,
    Allgatherv,
    Alltoallv,
}

/// In the order of [`Collective`].
const NAMES: [&str; 14] = [
    "barrier",
    "group_commit",
    "segment_create",
    "group_split",
    "fence",
    "allreduce",
    "allreduce_user",
    "reduce",
    "scan",
    "broadcast",
    "allgather",
    "alltoall",
    "allgatherv",
    "alltoallv",
];

const OPERATION: u32 = 4;
const DATATYPE: u32 = 6;
const ROOT: u32 = 9;
const SIZE: u32 = 25;

/// It travels with every contribution. The size keeps its low 39 bits, which is 512 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature(pub u64);

impl Signature {
    /// It names no collective. A member puts it in place of its own when its callback has failed.
    pub const CALLBACK_FAILED: Self = Self(u64::MAX);

    /// `size` is in bytes.
    #[inline(always)]
    pub const fn new(collective: Collective, size: u64) -> Self {
        Self(collective as u64 | size << SIZE)
    }

    #[inline(always)]
    pub fn reducing(self, how: Combine) -> Self {
        Self(self.0 | (how.operation as u64) << OPERATION | (how.datatype as u64) << DATATYPE)
    }

    #[inline(always)]
    pub fn with_root(self, root: Rank) -> Self {
        Self(self.0 | u64::from(root) << ROOT)
    }

    /// For `allreduce_user`, which has no root and so has room for the low bits of this.
    pub fn with_element_size(self, size: u64) -> Self {
        self.with_root(size as u16)
    }

    pub fn name(self) -> &'static str {
        NAMES.get(self.field(0, OPERATION) as usize).unwrap_or(&"collective")
    }

    fn is(self, collectives: &[Collective]) -> bool {
        collectives.iter().any(|collective| *collective as u32 == self.field(0, OPERATION))
    }

    fn field(self, start: u32, end: u32) -> u32 {
        (self.0 >> start) as u32 & ((1 << (end - start)) - 1)
    }
}

/// A member, and what it has called.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub rank: Rank,
    pub signature: Signature,
}

impl Caller {
    #[cold]
    pub fn mismatch(self, other: Self) -> Error {
        match other.signature {
            Signature::CALLBACK_FAILED => {
                error!(General, "the callback failed on rank {}", other.rank)
            }
            _ => error!(General, "the members disagree: {self}, but {other}"),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} called {}", self.rank, self.signature)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Collective::*;
        let (size, root) = (self.0 >> SIZE, self.field(ROOT, SIZE));
        f.write_str(self.name())?;
        if self.is(&[Allreduce, Reduce, Scan])
            && let Ok(operation) = Operation::from_code(self.field(OPERATION, DATATYPE))
            && let Ok(datatype) = Datatype::from_code(self.field(DATATYPE, ROOT))
        {
            let count = size / datatype.size() as u64;
            let (operation, datatype) = (operation.name(), datatype.name());
            write!(f, " with operation {operation}, type {datatype} and count {count}")?;
        } else if self.is(&[AllreduceUser]) {
            write!(f, " of {size} bytes in elements of size {root}")?;
        } else if self.is(&[Broadcast, Allgather, Alltoall]) {
            write!(f, " of size {size}")?;
        }
        if self.is(&[Broadcast, Reduce]) { write!(f, " (root {root})") } else { Ok(()) }
    }
}
