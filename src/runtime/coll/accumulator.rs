//! How contributions combine.

use super::signature::Signature;
use crate::Result;
use crate::error::{ensure, error};
use crate::memory::reduce_op::Combine;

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
    /// Equal, unless two of the members disagreed. Then there are no bytes.
    pub signatures: [Signature; 2],
}

const TRAILER: usize = size_of::<[u64; 2]>();

impl<'a> Operand<'a> {
    #[inline]
    pub fn new(signature: Signature, bytes: &'a [u8]) -> Self {
        Self { bytes, signatures: [signature; 2] }
    }

    /// The form in which it is sent and stored: the bytes, then the signatures.
    pub fn encode(self) -> Vec<u8> {
        [self.bytes, bytemuck::bytes_of(&self.signatures.map(|it| it.0.to_le()))].concat()
    }

    pub fn decode(encoded: &'a [u8]) -> Self {
        let (bytes, trailer) = encoded.split_last_chunk().unwrap_or((&[], &[0; TRAILER]));
        let words: [u64; 2] = bytemuck::cast(*trailer);
        Self { bytes, signatures: words.map(|word| Signature(u64::from_le(word))) }
    }

    fn is_conflict(self) -> bool {
        self.signatures[0] != self.signatures[1]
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
/// A disagreement is no error here. It travels on with the partial results, so that the round ends
/// on every member and each can name it.
#[derive(Default)]
pub struct Accumulator {
    value: Buffer,
    signatures: [Signature; 2],
    /// Copies for a callback, which may spoil them and then time out.
    operands: [Buffer; 2],
    output: Buffer,
}

impl Accumulator {
    #[inline]
    pub fn get(&mut self) -> Operand<'_> {
        Operand { bytes: self.value.bytes(), signatures: self.signatures }
    }

    pub fn result(&mut self) -> Result<&[u8]> {
        let Operand { bytes, signatures: [one, other] } = self.get();
        if one == other { Ok(bytes) } else { Err(one.mismatch(other)) }
    }

    #[inline]
    pub fn start(&mut self, first: Operand<'_>) {
        self.value.resize(first.bytes.len()).copy_from_slice(first.bytes);
        self.signatures = first.signatures;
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
        if right.signatures != self.signatures {
            let differing = [self.signatures[0], right.signatures[0]];
            let signatures = if right.is_conflict() { right.signatures } else { differing };
            self.start(Operand { bytes: &[], signatures });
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
                callback(first, second, self.output.resize(length))?;
                std::mem::swap(&mut self.value, &mut self.output);
            }
        }
        Ok(())
    }
}
