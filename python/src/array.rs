//! NumPy arrays as the library sees them: an address, a size and a datatype.

use gaspi_rs::bindings::SegmentMemory;
use numpy::npyffi::{_PyArray_GET_ITEM_DATA as fields, NPY_ARRAY_WRITEABLE};
use numpy::{PyArray1, PyArrayDescr, PyUntypedArray, ndarray::ArrayView1, prelude::*};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// The bytes of an array that is contiguous in C order. They stay valid while the array is held.
#[derive(Clone, Copy)]
pub struct Bytes {
    start: *mut u8,
    pub size: usize,
}

// SAFETY: it is only an address, which the library uses like any program's buffer.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

impl Bytes {
    #[inline]
    pub fn of(array: &Array<'_>) -> PyResult<Self> {
        let dtype = array.dtype();
        check_plain(&dtype)?;
        if !array.is_c_contiguous() {
            return Err(PyValueError::new_err("the array is not contiguous in C order"));
        }
        // SAFETY: the pointer is to the array object, which is alive.
        let start = unsafe { (*fields(array.as_array_ptr())).data }.cast();
        Ok(Self { start, size: array.len() * dtype.itemsize() })
    }

    #[inline]
    pub fn of_writable(array: &Array<'_>) -> PyResult<Self> {
        // SAFETY: the pointer is to the array object, which is alive.
        if unsafe { (*fields(array.as_array_ptr())).flags } & NPY_ARRAY_WRITEABLE == 0 {
            return Err(PyValueError::new_err("the destination is read-only"));
        }
        Self::of(array)
    }

    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }
}

/// Refuses elements that hold pointers, which mean nothing in another process.
#[inline]
pub fn check_plain(dtype: &Bound<'_, PyArrayDescr>) -> PyResult<()> {
    match dtype.has_object() {
        true => Err(PyTypeError::new_err(format!("elements of dtype {dtype} hold references"))),
        false => Ok(()),
    }
}

/// The `gaspi_datatype_t` of a dtype.
pub fn datatype(dtype: &Bound<'_, PyArrayDescr>) -> PyResult<u32> {
    match (dtype.kind(), dtype.itemsize(), dtype.is_native_byteorder()) {
        (b'i', 4, Some(true)) => Ok(0),
        (b'u', 4, Some(true)) => Ok(1),
        (b'f', 4, Some(true)) => Ok(2),
        (b'f', 8, Some(true)) => Ok(DOUBLE),
        (b'i', 8, Some(true)) => Ok(LONG),
        (b'u', 8, Some(true)) => Ok(ULONG),
        _ => Err(PyTypeError::new_err(format!("the library cannot compute with dtype {dtype}"))),
    }
}

pub const DOUBLE: u32 = 3;
pub const LONG: u32 = 4;
pub const ULONG: u32 = 5;

/// The `gaspi_operation_t` of a name.
#[inline]
pub fn operation(name: &str) -> PyResult<u32> {
    match name {
        "min" => Ok(0),
        "max" => Ok(1),
        "sum" => Ok(2),
        _ => Err(PyValueError::new_err(format!("op must be 'sum', 'min' or 'max', not '{name}'"))),
    }
}

/// The base object of arrays on a segment. It keeps the memory mapped, after the job's end too.
#[pyclass(frozen)]
struct Mapping(#[allow(dead_code)] SegmentMemory);

/// An array on the start of a segment. NumPy refuses one that does not fit.
pub fn on_segment<'py>(
    memory: &SegmentMemory,
    shape: &[usize],
    dtype: &Bound<'py, PyArrayDescr>,
) -> PyResult<Array<'py>> {
    let py = dtype.py();
    check_plain(dtype)?;
    let owner = Bound::new(py, Mapping(memory.clone()))?.into_any();
    // SAFETY: `owner` keeps that many bytes mapped at that address, and the array keeps `owner`.
    let bytes = unsafe {
        PyArray1::borrow_from_array(
            &ArrayView1::from_shape_ptr(memory.size(), memory.address()),
            owner,
        )
    };
    Ok(py.get_type::<PyUntypedArray>().call1((shape, dtype, bytes))?.cast_into()?)
}

/// Calls a function of the module `numpy`.
pub fn numpy<'py>(
    py: Python<'py>,
    name: &str,
    arguments: impl pyo3::call::PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    static NUMPY: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    let module = NUMPY.get_or_try_init(py, || py.import("numpy").map(Bound::unbind))?;
    module.bind(py).call_method1(name, arguments)
}

/// The memory of one of this rank's segments.
pub fn memory_of(segment: u8) -> PyResult<SegmentMemory> {
    SegmentMemory::of(segment).map_err(|error| crate::call::Error::new_err(error.to_string()))
}
