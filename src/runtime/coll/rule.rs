//! How contributions combine.

use crate::Result;
use crate::error::{ensure, error};
use crate::memory::reduce_op::Combine;

/// A program's reduction: two operands, and the place for their result.
pub type Callback<'a> = dyn FnMut(&mut [u8], &mut [u8], &mut [u8]) -> Result<()> + 'a;

#[derive(Clone, Copy)]
pub enum Rule {
    /// There are no bytes.
    Meet,
    /// They do not: the caller reads the posts of a group on one node, and says when it has done.
    Keep,
    /// One after the other, node by node.
    Gather,
    Reduce(Combine),
    /// By the callback of the call that waits.
    User,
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
#[derive(Default)]
pub(super) struct Sum {
    value: Buffer,
    /// Copies for a callback, which may spoil them and then time out.
    operands: [Buffer; 2],
    result: Buffer,
}

impl Sum {
    #[inline]
    pub fn bytes(&mut self) -> &[u8] {
        self.value.bytes()
    }

    #[inline]
    pub fn start(&mut self, bytes: &[u8]) {
        self.value.resize(bytes.len()).copy_from_slice(bytes);
    }

    /// Combines `right` into it. After an error it is as it was.
    #[inline]
    pub fn add(
        &mut self,
        rule: Rule,
        callback: Option<&mut Callback<'_>>,
        right: &[u8],
    ) -> Result<()> {
        let (length, other) = (self.value.length, right.len());
        let agree = length == other || matches!(rule, Rule::Gather);
        ensure!(agree, General, "one member contributed {length} bytes and another {other}");
        match rule {
            _ if right.is_empty() => {}
            Rule::Meet | Rule::Keep => {}
            Rule::Gather => self.value.resize(length + other)[length..].copy_from_slice(right),
            Rule::Reduce(combine) => combine.fold(self.value.bytes(), right),
            Rule::User => {
                let callback = callback.ok_or_else(|| error!(General, "no reduction to call"))?;
                let [first, second] =
                    self.operands.each_mut().map(|operand| operand.resize(length));
                first.copy_from_slice(self.value.bytes());
                second.copy_from_slice(right);
                callback(first, second, self.result.resize(length))?;
                std::mem::swap(&mut self.value, &mut self.result);
            }
        }
        Ok(())
    }
}
