"""Arrays that other ranks can read and write."""

import math
import operator
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._group import Group, world

if TYPE_CHECKING:
    from typing_extensions import Self


class _Slot(NamedTuple):
    """A segment id that is in use on this rank."""

    members: frozenset[int]
    handle: "weakref.ref[_native.Segment]"
    local: "weakref.ref[Any]"

    def can_be_freed_by(self, group: Group) -> bool:
        """Other ranks may still use a segment that this one has dropped, so all have to agree."""
        return self.handle() is None and self.local() is None and self.members <= set(group.ranks)


_slots: dict[int, _Slot] = {}
_creating = threading.Lock()


def _free_dropped_segments(taken: set[int]) -> None:
    for id in _slots.keys() - taken:
        del _slots[id]
        _native.Segment.delete(id)


class Segment:
    """A zeroed array on each member of a group, which the other members can read and write.

    Creating one is collective. The members may pass different shapes, but the same dtype.
    """

    def __init__(
        self, shape: int | Sequence[int], dtype: DTypeLike = np.float64, group: Group = world
    ) -> None:
        dtype = np.dtype(dtype)
        if dtype.hasobject or dtype.subdtype:
            raise TypeError(f"a segment cannot have dtype {dtype}")
        lengths = tuple(map(operator.index, np.atleast_1d(np.asarray(shape, object))))
        if min(lengths, default=0) < 0:
            raise ValueError(f"the shape {lengths} has a negative length")
        with _creating:
            kept = {id for id, slot in _slots.items() if not slot.can_be_freed_by(group)}
            shapes, dtypes, ids = zip(*group.allgather((lengths, dtype, kept)), strict=True)
            if len(set(dtypes)) > 1:
                raise TypeError(f"the members' dtypes differ: {', '.join(map(str, dtypes))}")
            taken = set().union(*ids)
            _free_dropped_segments(taken)
            self._id = next((id for id in range(_native.SEGMENT_IDS) if id not in taken), -1)
            if self._id < 0:
                raise _native.Error(f"all {_native.SEGMENT_IDS} segments are in use")
            size = math.prod(lengths) * dtype.itemsize
            self._handle = _native.Segment(self._id, size, group._handle.id)
            self._local = self._handle.array(lengths, dtype)
            # Every view of the array keeps its base alive.
            references = weakref.ref(self._handle), weakref.ref(self._local.base)
            _slots[self._id] = _Slot(frozenset(group.ranks), *references)
        self._shapes: tuple[tuple[int, ...], ...] = shapes
        self._group = group
        self._is_open = True

    @property
    def local(self) -> NDArray[Any]:
        """This rank's part: a plain array, which stays valid for as long as it is referred to."""
        return self._local

    @local.setter
    def local(self, value: NDArray[Any]) -> None:
        # `segment.local += 1` ends by assigning the same array.
        if value is not self._local:
            raise AttributeError("the array cannot be replaced; assign to local[...] instead")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of this rank's part."""
        return self._shapes[self._group.rank]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._local.dtype

    def at(self, rank: int) -> _native.Remote:
        """The part of a member, with that member's shape."""
        target = self._group._job_rank(rank)
        return _native.Remote(self._handle, target, self._shapes[rank], self.dtype)

    def wait(self, id: int, timeout: float | None = None) -> int:
        """Waits for a notification, clears it and returns its value. `timeout` is in seconds."""
        return self._handle.take(id, 1, timeout)[1]

    def wait_any(self, ids: range, timeout: float | None = None) -> tuple[int, int]:
        """As `wait`, for whichever of consecutive `ids` comes first. Returns its id and value."""
        if ids.step != 1 or not ids:
            raise ValueError(f"{ids} is not a run of consecutive ids")
        return self._handle.take(ids.start, len(ids), timeout)

    def close(self) -> None:
        """Frees the segment once all members have called this. Arrays on it stay valid."""
        if self._is_open:
            self._group.barrier()
            self._is_open = False
            self._handle.retire()
            with _creating:
                del _slots[self._id]
                _native.Segment.delete(self._id)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an exception the other members may never come.
        if kind is None:
            self.close()

    def __repr__(self) -> str:
        return f"<gaspi.Segment of shape {self.shape} and dtype {self.dtype}>"
