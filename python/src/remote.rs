//! A part of another rank's array, and the one-sided calls on it.

use numpy::{PyArrayDescr, PyUntypedArray, prelude::*};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::{self, Array, Bytes, numpy};
use crate::call::{blocking, keep_on_error, post, transfer};
use crate::ffi::{self, Code, SUCCESS, TRANSFER_SIZE_MAX};
use crate::layout::Layout;
use crate::segment::Segment;
use crate::staging::{Staging, with_staging};

/// An array, or a slice of one, in the segment of some rank. Index it as you would a NumPy array.
///
/// Each call is complete when it returns: the source may be changed, and a result is in place.
#[pyclass(frozen, module = "gaspi")]
pub struct Remote {
    segment: Py<Segment>,
    rank: u16,
    dtype: Py<PyArrayDescr>,
    item_size: usize,
    layout: Layout,
}

/// A notification's id and value, where a value of 0 means none.
fn notification(id: Option<u32>, value: u32) -> PyResult<(u32, u32)> {
    match id {
        Some(_) if value == 0 => Err(PyValueError::new_err("a notification's value must not be 0")),
        Some(id) => Ok((id, value)),
        None => Ok((0, 0)),
    }
}

/// Runs `post` on each piece of `size` bytes that one transfer can take, with whether it is the last.
fn in_pieces(size: usize, mut post: impl FnMut(usize, u64, bool) -> Code) -> Code {
    let mut start = 0;
    loop {
        let length = (size - start).min(TRANSFER_SIZE_MAX);
        let is_last = start + length == size;
        match post(start, length as u64, is_last) {
            SUCCESS if !is_last => start += length,
            code => return code,
        }
    }
}

impl Remote {
    fn bytes(&self) -> usize {
        self.layout.len() * self.item_size
    }

    fn empty<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        Ok(numpy(py, "empty", (&self.layout.shape, &self.dtype))?.cast_into()?)
    }

    /// `other`, if its bytes are laid out exactly as a contiguous copy of this array's.
    #[inline]
    fn matching<'a, 'py>(&self, other: &'a Bound<'py, PyAny>) -> Option<&'a Array<'py>> {
        other.cast::<PyUntypedArray>().ok().filter(|array| {
            array.is_c_contiguous()
                && array.shape() == self.layout.shape
                && array.dtype().is_equiv_to(self.dtype.bind(other.py()))
        })
    }

    /// An array of this one's shape whose elements lie in `staging` in the order of their remote
    /// addresses.
    fn packed<'py>(&self, py: Python<'py>, staging: &Staging) -> PyResult<Bound<'py, PyAny>> {
        let packed = array::on_segment(&staging.memory, &self.layout.shape, self.dtype.bind(py))?;
        match self.layout.reversed_axes() {
            axes if axes.is_empty() => Ok(packed.into_any()),
            axes => numpy(py, "flip", (packed, PyTuple::new(py, axes)?)),
        }
    }

    fn put_contiguous(&self, source: Array<'_>, (id, value): (u32, u32)) -> PyResult<()> {
        let (bytes, segment) = (Bytes::of(&source)?, self.segment.get().id()?);
        let (rank, offset) = (self.rank, self.layout.offset);
        let outcome = transfer(source.py(), |queue| {
            in_pieces(bytes.size, |start, size, is_last| {
                let (from, to) = (bytes.start().wrapping_add(start), (offset + start) as u64);
                let value = if is_last { value } else { 0 };
                // SAFETY: the piece lies in `source`, which is kept until the transfer has ended.
                post(queue, || unsafe {
                    ffi::pgaspi_rs_put(from, rank, segment, to, size, id, value, queue, ffi::BLOCK)
                })
            })
        });
        keep_on_error(outcome, source).map(drop)
    }

    fn get_contiguous<'py>(&self, destination: Array<'py>) -> PyResult<Array<'py>> {
        let (bytes, segment) = (Bytes::of_writable(&destination)?, self.segment.get().id()?);
        let (rank, offset) = (self.rank, self.layout.offset);
        let outcome = transfer(destination.py(), |queue| {
            in_pieces(bytes.size, |start, size, _| {
                let (to, from) = (bytes.start().wrapping_add(start), (offset + start) as u64);
                // SAFETY: the piece lies in `destination`, which is kept until the transfer has ended.
                post(queue, || unsafe {
                    ffi::pgaspi_rs_get(to, rank, segment, from, size, queue, ffi::BLOCK)
                })
            })
        });
        keep_on_error(outcome, destination)
    }

    /// Writes from `staging` with a notification's id and value, or with `None` reads into it.
    fn move_strided(
        &self,
        py: Python<'_>,
        staging: &Staging,
        write: Option<(u32, u32)>,
    ) -> PyResult<()> {
        let (blocks, segment) = (self.layout.blocks(self.item_size)?, self.segment.get().id()?);
        let (packed, local, rank) = (blocks.packed_strides(), staging.id, self.rank);
        transfer(py, |queue| {
            let (local_strides, strides, counts) =
                (packed.as_ptr(), blocks.strides.as_ptr(), blocks.counts.as_ptr());
            let (offset, size, levels) = (blocks.offset, blocks.size, packed.len() as u32);
            // SAFETY: the three arrays have `levels` entries each.
            post(queue, || unsafe {
                match write {
                    Some((id, value)) => ffi::pgaspi_rs_write_strided(
                        local,
                        0,
                        local_strides,
                        rank,
                        segment,
                        offset,
                        strides,
                        size,
                        counts,
                        levels,
                        id,
                        value,
                        queue,
                        ffi::BLOCK,
                    ),
                    None => ffi::pgaspi_rs_read_strided(
                        local,
                        0,
                        local_strides,
                        rank,
                        segment,
                        offset,
                        strides,
                        size,
                        counts,
                        levels,
                        queue,
                        ffi::BLOCK,
                    ),
                }
            })
        })
    }

    /// Runs an atomic on this one element, and gives its old value.
    fn atomic(
        &self,
        py: Python<'_>,
        run: impl FnOnce(u8, u64, &mut u64) -> Code + Send,
    ) -> PyResult<i128> {
        if self.layout.len() != 1 {
            let text = format!("an atomic takes one element, not {}", self.layout.len());
            return Err(PyValueError::new_err(text));
        }
        let (segment, mut old) = (self.segment.get().id()?, 0);
        let is_signed = self.is_signed(py)?;
        blocking(py, None, |_| run(segment, self.layout.offset as u64, &mut old))?;
        Ok(if is_signed { (old as i64).into() } else { old.into() })
    }

    fn is_signed(&self, py: Python<'_>) -> PyResult<bool> {
        let dtype = self.dtype.bind(py);
        match array::datatype(dtype) {
            Ok(array::LONG) => Ok(true),
            Ok(array::ULONG) => Ok(false),
            _ => Err(PyTypeError::new_err(format!("atomics need int64 or uint64, not {dtype}"))),
        }
    }

    /// The bits of an operand of an atomic. A value outside the dtype's range raises.
    fn operand(&self, value: &Bound<'_, PyAny>) -> PyResult<u64> {
        if self.is_signed(value.py())? {
            Ok(value.extract::<i64>()? as u64)
        } else {
            value.extract()
        }
    }
}

#[pymethods]
impl Remote {
    #[new]
    fn new(
        segment: Py<Segment>,
        rank: u16,
        shape: Vec<usize>,
        dtype: Bound<'_, PyArrayDescr>,
    ) -> PyResult<Self> {
        array::check_plain(&dtype)?;
        let item_size = dtype.itemsize();
        let layout = Layout::whole(shape, item_size)?;
        Ok(Self { segment, rank, dtype: dtype.unbind(), item_size, layout })
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.layout.shape)
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self) -> &Py<PyArrayDescr> {
        &self.dtype
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.layout.shape.len()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.layout.len()
    }

    fn __len__(&self) -> PyResult<usize> {
        self.layout.shape.first().copied().ok_or_else(|| PyTypeError::new_err("it has no axes"))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (shape, dtype) = (self.shape(py)?, self.dtype.bind(py));
        Ok(format!("<gaspi.Remote of shape {shape} and dtype {dtype} on rank {}>", self.rank))
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (segment, dtype) = (self.segment.clone_ref(key.py()), self.dtype.clone_ref(key.py()));
        Ok(Self { segment, dtype, layout: self.layout.index(key)?, ..*self })
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, source: &Bound<'_, PyAny>) -> PyResult<()> {
        self.__getitem__(key)?.put(source, None, 1)
    }

    /// Writes `source`, which is broadcast and cast as by `numpy.copyto`.
    ///
    /// With `notify`, that notification of the target's segment is then set to `value`.
    #[pyo3(signature = (source, notify = None, value = 1))]
    fn put(&self, source: &Bound<'_, PyAny>, notify: Option<u32>, value: u32) -> PyResult<()> {
        let (py, notification) = (source.py(), notification(notify, value)?);
        if !self.layout.is_contiguous(self.item_size) {
            return with_staging(self.bytes(), |staging| {
                numpy(py, "copyto", (self.packed(py, staging)?, source))?;
                self.move_strided(py, staging, Some(notification))
            });
        }
        let source = match self.matching(source) {
            Some(array) => array.clone(),
            None => self
                .empty(py)
                .and_then(|copy| numpy(py, "copyto", (&copy, source)).map(|_| copy))?,
        };
        self.put_contiguous(source, notification)
    }

    /// Reads into `out`, or into a new array. A single element comes as a scalar.
    #[pyo3(signature = (out = None))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        out: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let result = match &out {
            Some(out) => out.clone(),
            None => self.empty(py)?.into_any(),
        };
        if !self.layout.is_contiguous(self.item_size) {
            with_staging(self.bytes(), |staging| {
                self.move_strided(py, staging, None)?;
                numpy(py, "copyto", (&result, self.packed(py, staging)?))
            })?;
        } else if let Some(array) = self.matching(&result) {
            self.get_contiguous(array.clone())?;
        } else {
            numpy(py, "copyto", (&result, self.get_contiguous(self.empty(py)?)?))?;
        }
        if out.is_none() && self.layout.shape.is_empty() { result.get_item(()) } else { Ok(result) }
    }

    /// Combines `source` into the elements with "sum", "min" or "max".
    ///
    /// Each element's update is atomic against other accumulates. The rest is as for `put`.
    #[pyo3(signature = (source, op = "sum", notify = None, value = 1))]
    fn accumulate(
        &self,
        source: &Bound<'_, PyAny>,
        op: &str,
        notify: Option<u32>,
        value: u32,
    ) -> PyResult<()> {
        let (py, operation) = (source.py(), array::operation(op)?);
        let (datatype, segment) = (array::datatype(self.dtype.bind(py))?, self.segment.get().id()?);
        notification(notify, value)?;
        with_staging(self.bytes(), |staging| {
            numpy(py, "copyto", (self.packed(py, staging)?, source))?;
            if self.layout.len() == 0 {
                return Ok(());
            }
            let (blocks, local, rank) =
                (self.layout.blocks(self.item_size)?, staging.id, self.rank);
            transfer(py, |queue| {
                let mut codes = blocks.offsets().zip(0..).map(|(offset, number): (u64, u64)| {
                    in_pieces(blocks.size as usize, |start, size, _| {
                        let (from, to) =
                            (number * blocks.size + start as u64, offset + start as u64);
                        let count = size / self.item_size as u64;
                        post(queue, || {
                            ffi::pgaspi_rs_accumulate(
                                local,
                                from,
                                rank,
                                segment,
                                to,
                                count,
                                operation,
                                datatype,
                                None,
                                queue,
                                ffi::BLOCK,
                            )
                        })
                    })
                });
                codes.find(|code| *code != SUCCESS).unwrap_or(SUCCESS)
            })
        })?;
        notify.map_or(Ok(()), |id| self.notify(py, id, value))
    }

    /// Sets a notification of the target's segment, after this thread's earlier writes to it.
    #[pyo3(signature = (id, value = 1))]
    fn notify(&self, py: Python<'_>, id: u32, value: u32) -> PyResult<()> {
        let ((id, value), segment) = (notification(Some(id), value)?, self.segment.get().id()?);
        transfer(py, |queue| {
            post(queue, || ffi::pgaspi_notify(segment, self.rank, id, value, queue, ffi::BLOCK))
        })
    }

    /// Adds to one int64 or uint64 atomically, wrapping round, and returns its old value.
    fn fetch_add(&self, amount: &Bound<'_, PyAny>) -> PyResult<i128> {
        let bits = amount
            .extract::<i64>()
            .map(|amount| amount as u64)
            .or_else(|_| self.operand(amount))?;
        self.atomic(amount.py(), |segment, offset, old| {
            ffi::pgaspi_atomic_fetch_add(segment, offset, self.rank, bits, old, ffi::BLOCK)
        })
    }

    /// Stores `new` in one int64 or uint64 if it holds `expected`, and returns its old value.
    fn compare_swap(&self, expected: &Bound<'_, PyAny>, new: &Bound<'_, PyAny>) -> PyResult<i128> {
        let (py, expected, new) = (new.py(), self.operand(expected)?, self.operand(new)?);
        self.atomic(py, |segment, offset, old| {
            ffi::pgaspi_atomic_compare_swap(
                segment,
                offset,
                self.rank,
                expected,
                new,
                old,
                ffi::BLOCK,
            )
        })
    }
}
