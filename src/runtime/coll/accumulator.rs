//! How contributions combine.

use super::signature::{Caller, Signature};
use crate::error::{ensure, error};
use crate::memory::reduce_op::Combine;
use crate::{Error, Rank, Result};

/// A program's reduction: two operands, and the place for their result.
pub type Callback<'a> = dyn FnMut(&mut [u8], &mut [u8], &mut [u8]) -> Result<()> + 'a;

#[derive(Clone, Copy)]
pub enum CollOp {
    /// There are no bytes.
    Barrier,
    /// For a group on one node: the caller reads the contributions where they lie.
    InPlace,
    /// The bytes are concatenated, node by node.
    Gather,
    Reduce(Combine),
    /// By the callback of the call that waits.
    User,
}

/// One member's contribution, or the combination of several.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub bytes: &'a [u8],
    /// One of the members twice, or two that disagreed. In that case there are no bytes.
    pub callers: [Caller; 2],
}

const TRAILER: usize = size_of::<[[u64; 2]; 2]>();

impl<'a> Operand<'a> {
    #[inline]
    pub fn new(rank: Rank, signature: Signature, bytes: &'a [u8]) -> Self {
        Self { bytes, callers: [Caller { rank, signature }; 2] }
    }

    /// The form in which it is sent and stored: the bytes, then the callers.
    pub fn encode(self) -> Vec<u8> {
        let words = self.callers.map(|it| [it.rank.into(), it.signature.0].map(u64::to_le));
        [self.bytes, bytemuck::bytes_of(&words)].concat()
    }

    pub fn decode(encoded: &'a [u8]) -> Self {
        let (bytes, trailer) = encoded.split_last_chunk().unwrap_or((&[], &[0; TRAILER]));
        let words: [[u64; 2]; 2] = bytemuck::cast(*trailer);
        let caller =
            |[rank, word]: [u64; 2]| Caller { rank: rank as Rank, signature: Signature(word) };
        Self { bytes, callers: words.map(|words| caller(words.map(u64::from_le))) }
    }

    fn is_conflict(self) -> bool {
        self.callers[0].signature != self.callers[1].signature
    }
}

/// Bytes that are aligned for any element of a reduction.
#[derive(Default)]
struct Buffer {
    lines: Vec<Line>,
    length: usize,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

impl Buffer {
    /// Keeps the bytes that were there, and gives all of them.
    #[inline]
    fn resize(&mut self, length: usize) -> &mut [u8] {
        if length > self.lines.len() * size_of::<Line>() {
            self.lines.resize(length.div_ceil(size_of::<Line>()), Line([0; 64]));
        }
        self.length = length;
        self.bytes()
    }

    #[inline]
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the lines are plain bytes with no padding, and hold at least `length`.
        unsafe { std::slice::from_raw_parts_mut(self.lines.as_mut_ptr().cast(), self.length) }
    }
}

/// A combination in the making. Its buffers serve round after round.
///
/// A disagreement or a failed callback is no error here. It travels on with the partial results, so
/// that the round ends on every member and each can name it.
#[derive(Default)]
pub struct Accumulator {
    rank: Rank,
    /// What this rank's own callback has reported in the round.
    callback_error: Option<Error>,
    value: Buffer,
    callers: [Caller; 2],
    /// Copies for a callback, which may spoil them and then time out.
    operands: [Buffer; 2],
    output: Buffer,
}

impl Accumulator {
    pub fn new(rank: Rank) -> Self {
        Self { rank, ..Self::default() }
    }

    #[inline]
    pub fn get(&mut self) -> Operand<'_> {
        Operand { bytes: self.value.bytes(), callers: self.callers }
    }

    pub fn result(&mut self) -> Result<&[u8]> {
        if let Some(error) = self.callback_error.take() {
            return Err(error);
        }
        let Operand { bytes, callers: [one, other] } = self.get();
        if one.signature == other.signature { Ok(bytes) } else { Err(one.mismatch(other)) }
    }

    #[inline]
    pub fn start(&mut self, first: Operand<'_>) {
        self.value.resize(first.bytes.len()).copy_from_slice(first.bytes);
        self.callers = first.callers;
    }

    /// Combines `right` into it. After an error it is as it was.
    #[inline]
    pub fn add(
        &mut self,
        op: CollOp,
        callback: Option<&mut Callback<'_>>,
        right: Operand<'_>,
    ) -> Result<()> {
        if self.get().is_conflict() {
            return Ok(());
        }
        let signature = self.callers[0].signature;
        if let Some(other) = right.callers.into_iter().rfind(|it| it.signature != signature) {
            self.start(Operand { bytes: &[], callers: [self.callers[0], other] });
            return Ok(());
        }
        let (length, right) = (self.value.length, right.bytes);
        let agree = length == right.len() || matches!(op, CollOp::Gather);
        ensure!(
            agree,
            General,
            "one member contributed {length} bytes and another {}",
            right.len()
        );
        match op {
            _ if right.is_empty() => {}
            CollOp::Barrier | CollOp::InPlace => {}
            CollOp::Gather => {
                self.value.resize(length + right.len())[length..].copy_from_slice(right)
            }
            CollOp::Reduce(combine) => combine.fold(self.value.bytes(), right),
            CollOp::User => {
                let callback = callback.ok_or_else(|| error!(General, "no reduction to call"))?;
                let [first, second] =
                    self.operands.each_mut().map(|operand| operand.resize(length));
                first.copy_from_slice(self.value.bytes());
                second.copy_from_slice(right);
                match callback(first, second, self.output.resize(length)) {
                    Ok(()) => std::mem::swap(&mut self.value, &mut self.output),
                    Err(error) if error.is_timeout() => return Err(error),
                    Err(error) => {
                        let own = Caller { rank: self.rank, signature: Signature::CALLBACK_FAILED };
                        self.start(Operand { bytes: &[], callers: [self.callers[0], own] });
                        self.callback_error = Some(error);
                    }
                }
            }
        }
        Ok(())
    }
}
