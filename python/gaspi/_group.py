"""Groups of ranks, with their collectives and messages."""

import itertools
import math
import operator
import pickle
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _job, _native, _pickled, _reduction
from ._reduction import Op

T = TypeVar("T")

_ANY_RANK = 65535
# The low bits of a message's tag are the program's. The high bits name the group.
_TAG_BITS = 32
_TAG_MASK = (1 << _TAG_BITS) - 1
_contexts = itertools.count(1)


class Status(NamedTuple):
    """The sender and tag of a message that waits to be received."""

    source: int
    tag: int


class Group:
    """Ranks that take part in collectives together. `gaspi.world` holds all of them.

    Members are numbered from 0 within their group, and every argument that names a rank uses those
    numbers. All members must call the same collectives in the same order.
    """

    _context = 0

    @cached_property
    def _handle(self) -> _native.Group:
        _job.join()
        return _native.Group()

    @cached_property
    def ranks(self) -> tuple[int, ...]:
        """Each member's rank in the job."""
        return tuple(self._handle.ranks)

    @cached_property
    def rank(self) -> int:
        """This process's number in the group."""
        return self.ranks.index(_job.rank())

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self.ranks)

    def _job_rank(self, member: int) -> int:
        if not 0 <= operator.index(member) < self.size:
            raise IndexError(f"rank {member} is out of range for a group of {self.size}")
        return self.ranks[member]

    def _by_member(self, values: Sequence[T] | NDArray[Any]) -> dict[int, T]:
        if len(values) != self.size:
            raise ValueError(f"{len(values)} values for a group of {self.size}")
        return dict(enumerate(values))

    def barrier(self, timeout: float | None = None) -> None:
        """Waits for all members. After a TimeoutError, the next call continues the same barrier."""
        self._handle.barrier(timeout)

    def allreduce(self, value: Any, op: Op = "sum", out: NDArray[Any] | None = None) -> Any:
        """Combines a scalar or array of all members, element by element. `out` may be `value`."""
        kind = type(value)
        if out is None:
            if kind is float:
                return self._handle.allreduce_float(value, op)
            if kind is np.float64:
                return kind(self._handle.allreduce_float(value, op))
            if kind is int or kind is np.int64:
                return kind(self._handle.allreduce_int(value, op))
        return _reduction.reduce(self._handle, value, op, out)

    def reduce(
        self, value: Any, op: Op = "sum", root: int = 0, out: NDArray[Any] | None = None
    ) -> Any:
        """As `allreduce`, but only `root` gets the result. The others get None."""
        is_root = self.rank == root
        result = _reduction.reduce(
            self._handle, value, op, out if is_root else None, root=self._job_rank(root)
        )
        return result if is_root else None

    def scan(self, value: Any, op: Op = "sum", out: NDArray[Any] | None = None) -> Any:
        """Combines the values of the members from 0 up to and including this one."""
        return _reduction.reduce(self._handle, value, op, out, scan=True)

    def broadcast(self, value: Any = None, root: int = 0, out: NDArray[Any] | None = None) -> Any:
        """Returns the root's `value`, which may be any object that pickles.

        If all members pass a contiguous array as `out`, the root's is copied into the others'.
        """
        if out is None:
            return _pickled.broadcast(self._handle, value, self._job_rank(root), self.rank == root)
        if self.rank == root and value is not None and value is not out:
            np.copyto(out, value)
        self._handle.broadcast(out, self._job_rank(root))
        return out

    def gather(self, value: T, root: int = 0) -> list[T] | None:
        """Gives `root` a list of every member's object. The others get None."""
        self._job_rank(root)
        values = _pickled.exchange(self._handle, {root: value})
        return values if self.rank == root else None

    def scatter(self, values: Sequence[Any] | NDArray[Any] | None = None, root: int = 0) -> Any:
        """Returns this member's entry of the root's `values`."""
        self._job_rank(root)
        outgoing = self._by_member(() if values is None else values) if self.rank == root else {}
        return _pickled.exchange(self._handle, outgoing)[root]

    def allgather(self, value: T) -> list[T]:
        """Returns a list of every member's object."""
        return _pickled.allgather(self._handle, value)

    def alltoall(self, values: Sequence[Any] | NDArray[Any]) -> list[Any]:
        """Sends entry i of `values` to member i, and returns a list of what each member sent."""
        return _pickled.exchange(self._handle, self._by_member(values))

    def allgatherv(self, array: ArrayLike) -> NDArray[Any]:
        """Concatenates the members' arrays along the first axis, with no pickling."""
        send = np.ascontiguousarray(array)
        sizes = _pickled.gather_counts(self._handle, send.nbytes)
        received = _rows_for(sizes, send)
        self._handle.allgatherv(send, received, sizes)
        return received

    def alltoallv(self, array: ArrayLike, counts: Sequence[int] | NDArray[Any]) -> NDArray[Any]:
        """Sends the next `counts[i]` rows to member i, and concatenates the rows that arrive."""
        send = np.ascontiguousarray(array)
        rows = [operator.index(count) for count in self._by_member(counts).values()]
        if min(rows) < 0 or sum(rows) != len(send):
            raise ValueError(f"the counts {rows} do not divide {len(send)} rows")
        send_sizes = [count * _row_bytes(send) for count in rows]
        sizes = _pickled.swap_counts(self._handle, send_sizes)
        received = _rows_for(sizes, send)
        self._handle.alltoallv(send, send_sizes, received, sizes)
        return received

    def split(self, colour: Hashable) -> "Group":
        """Returns a group of the members that pass an equal `colour`, in their present order."""
        colours, contexts = zip(*self.allgather((colour, next(_contexts))), strict=True)
        first = colours.index(colours[self.rank])
        group = Group()
        group._handle = self._handle.split(first)
        # No other group has this first member with this count.
        group._context = (contexts[first] << 16 | self.ranks[first]) & _TAG_MASK
        return group

    def _tag(self, tag: int) -> int:
        if not 0 <= tag <= _TAG_MASK:
            raise ValueError(f"the tag {tag} is not between 0 and {_TAG_MASK}")
        return self._context << _TAG_BITS | operator.index(tag)

    def _selector(self, source: int | None, tag: int | None) -> tuple[int, int, int]:
        _job.join()
        rank = _ANY_RANK if source is None else self._job_rank(source)
        return rank, self._tag(tag or 0), _TAG_MASK if tag is None else 0

    def send(self, value: object, dest: int, tag: int = 0) -> None:
        """Sends an object. One of more than 4 KiB when pickled waits for its receive."""
        _native.send(_pickled.dumps(value), self._job_rank(dest), self._tag(tag))

    def receive(
        self, source: int | None = None, tag: int | None = None, timeout: float | None = None
    ) -> Any:
        """Returns the oldest object sent by `source` with `tag`. None matches any."""
        return pickle.loads(_native.receive(*self._selector(source, tag), timeout))

    def probe(
        self, source: int | None = None, tag: int | None = None, timeout: float | None = None
    ) -> Status:
        """Describes the message that `receive` would take, and leaves it."""
        rank, found, _ = _native.probe(*self._selector(source, tag), timeout)
        return Status(self.ranks.index(rank), found & _TAG_MASK)


def _row_bytes(array: NDArray[Any]) -> int:
    return array.itemsize * math.prod(array.shape[1:])


def _rows_for(sizes: list[int], like: NDArray[Any]) -> NDArray[Any]:
    """An empty array for blocks of these sizes in bytes, with the rows and dtype of `like`."""
    row = max(_row_bytes(like), 1)
    if any(size % row for size in sizes):
        raise ValueError(f"blocks of {sizes} bytes are not whole rows of {row} bytes")
    return np.empty((sum(sizes) // row, *like.shape[1:]), like.dtype)


world = Group()
