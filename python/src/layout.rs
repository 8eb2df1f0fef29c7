//! Where the elements of a remote array lie, and NumPy's basic indexing on that.

use arrayvec::ArrayVec;
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PySlice, PyTuple};

use crate::ffi::STRIDE_LEVELS_MAX;

/// Offsets and strides count bytes.
#[derive(Clone)]
pub struct Layout {
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

/// A layout as equal blocks at ascending addresses, as the strided calls take it. Level 0 is the
/// innermost.
pub struct Blocks {
    pub offset: u64,
    pub size: u64,
    pub counts: ArrayVec<u64, STRIDE_LEVELS_MAX>,
    pub strides: ArrayVec<u64, STRIDE_LEVELS_MAX>,
}

impl Layout {
    /// A whole array in C order.
    pub fn whole(shape: Vec<usize>, item_size: usize) -> PyResult<Self> {
        let (mut strides, mut stride) = (vec![0; shape.len()], item_size as isize);
        for (axis, length) in shape.iter().enumerate().rev() {
            strides[axis] = stride;
            let next = isize::try_from(*length).ok().and_then(|length| stride.checked_mul(length));
            stride = next.ok_or_else(|| PyValueError::new_err("the array is too big"))?;
        }
        Ok(Self { offset: 0, shape, strides })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Applies integers, slices, `...` and `None`.
    pub fn index(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        let keys =
            key.cast::<PyTuple>().map_or_else(|_| vec![key.clone()], |it| it.iter().collect());
        let ellipses = keys.iter().filter(|key| key.is_instance_of::<PyEllipsis>()).count();
        let indexed = keys.iter().filter(|key| !key.is_none()).count() - ellipses;
        let axes = self.shape.len();
        if ellipses > 1 {
            return Err(PyIndexError::new_err("an index can hold only one ellipsis"));
        }
        if indexed > axes {
            let text = format!("too many indices: {indexed} for an array of {axes} dimensions");
            return Err(PyIndexError::new_err(text));
        }
        let mut result = Self { offset: self.offset, shape: Vec::new(), strides: Vec::new() };
        let mut axis = 0;
        for key in &keys {
            if key.is_none() {
                result.push(1, 0);
            } else if key.is_instance_of::<PyEllipsis>() {
                result.keep(self, axis..axis + axes - indexed);
                axis += axes - indexed;
            } else {
                result.select(key, axis, self.shape[axis] as isize, self.strides[axis])?;
                axis += 1;
            }
        }
        result.keep(self, axis..axes);
        Ok(result)
    }

    fn push(&mut self, length: usize, stride: isize) {
        self.shape.push(length);
        self.strides.push(stride);
    }

    fn keep(&mut self, from: &Self, axes: std::ops::Range<usize>) {
        axes.for_each(|axis| self.push(from.shape[axis], from.strides[axis]));
    }

    fn select(
        &mut self,
        key: &Bound<'_, PyAny>,
        axis: usize,
        length: isize,
        stride: isize,
    ) -> PyResult<()> {
        let first = if let Ok(slice) = key.cast::<PySlice>() {
            let range = slice.indices(length)?;
            // A huge step is harmless only because it selects at most one element.
            self.push(
                range.slicelength,
                if range.slicelength > 1 { range.step * stride } else { 0 },
            );
            if range.slicelength == 0 { 0 } else { range.start }
        } else {
            let index = key.extract::<isize>().ok().filter(|_| !key.is_instance_of::<PyBool>());
            let index = index.ok_or_else(|| {
                PyIndexError::new_err("only integers, slices, ... and None index a remote array")
            })?;
            if !(-length..length).contains(&index) {
                let text =
                    format!("index {index} is out of bounds for axis {axis} with size {length}");
                return Err(PyIndexError::new_err(text));
            }
            index.rem_euclid(length)
        };
        self.offset = self.offset.wrapping_add_signed(first * stride);
        Ok(())
    }

    /// Whether the elements follow each other in C order.
    pub fn is_contiguous(&self, item_size: usize) -> bool {
        let mut expected = item_size as isize;
        let mut axes =
            self.shape.iter().zip(&self.strides).rev().filter(|(length, _)| **length != 1);
        self.len() == 0
            || axes.all(|(length, stride)| {
                let follows = *stride == expected;
                expected *= *length as isize;
                follows
            })
    }

    /// The axes that run towards lower addresses. [`Layout::blocks`] reverses them.
    pub fn reversed_axes(&self) -> Vec<usize> {
        (0..self.shape.len()).filter(|axis| self.strides[*axis] < 0).collect()
    }

    /// For a layout that is not empty.
    pub fn blocks(&self, item_size: usize) -> PyResult<Blocks> {
        let (counts, strides) = Default::default();
        let mut blocks =
            Blocks { offset: self.offset as u64, size: item_size as u64, counts, strides };
        for (&length, &stride) in self.shape.iter().zip(&self.strides).rev() {
            let (count, step) = (length as u64, stride.unsigned_abs() as u64);
            if stride < 0 {
                blocks.offset -= (count - 1) * step;
            }
            if count == 1 || (blocks.counts.is_empty() && step == blocks.size) {
                blocks.size *= count;
            } else if blocks.counts.try_push(count).is_ok() {
                blocks.strides.push(step);
            } else {
                let text = format!("a remote slice may have {STRIDE_LEVELS_MAX} strided axes");
                return Err(PyValueError::new_err(text));
            }
        }
        Ok(blocks)
    }
}

impl Blocks {
    /// The strides of the same blocks laid end to end.
    pub fn packed_strides(&self) -> ArrayVec<u64, STRIDE_LEVELS_MAX> {
        let strides = self
            .counts
            .iter()
            .scan(self.size, |stride, count| Some(std::mem::replace(stride, *stride * count)));
        strides.collect()
    }

    /// The offset of each block, in packed order.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        (0..self.counts.iter().product()).map(|mut number: u64| {
            let steps = self.counts.iter().zip(&self.strides).map(|(count, stride)| {
                let index = number % count;
                number /= count;
                index * stride
            });
            self.offset + steps.sum::<u64>()
        })
    }
}
