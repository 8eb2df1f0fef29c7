"""Reductions of scalars and arrays of any numeric dtype, on the six that the library has."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native

Op = Literal["sum", "min", "max"]


def _working_dtype(dtype: np.dtype[Any], op: Op) -> np.dtype[Any]:
    if dtype.kind not in "biufc":
        raise TypeError(f"cannot reduce elements of dtype {dtype}")
    if dtype.kind == "c" and op != "sum":
        raise TypeError(f"complex numbers have no {op}")
    if dtype.kind == "b":
        return np.dtype(np.int64)
    return np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")


def _parts(array: NDArray[Any]) -> NDArray[Any]:
    """A contiguous array as real numbers."""
    return array.reshape(-1).view(array.real.dtype) if array.dtype.kind == "c" else array


def reduce(
    group: _native.Group,
    value: Any,
    op: Op,
    out: NDArray[Any] | None,
    root: int | None = None,
    scan: bool = False,
) -> Any:
    """Returns the result in the form of `value`. As in NumPy, a sum of booleans is a count."""
    given = np.asarray(value)
    working = _working_dtype(given.dtype, op)
    final = working if given.dtype.kind == "b" and op == "sum" else given.dtype
    if out is not None and out.shape != given.shape:
        raise ValueError(f"out has shape {out.shape}, and the input {given.shape}")
    if out is not None and not np.can_cast(final, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the result from {final} to {out.dtype}")
    send = np.asarray(given, working, order="C")
    if out is not None and out.dtype == working == final and out.flags.c_contiguous:
        group.reduce(_parts(send), _parts(out), op, root, scan)
        return out
    receive = np.zeros_like(send) if root is not None else np.empty_like(send)
    group.reduce(_parts(send), _parts(receive), op, root, scan)
    result = receive.astype(final, copy=False)
    if out is not None:
        np.copyto(out, result)
        return out
    if isinstance(value, np.ndarray) or result.ndim > 0:
        return result
    return result[()] if isinstance(value, np.generic) else result.item()
