"""Moving Python objects between the members of a group."""

import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native

# A broadcast sends this many bytes at first. They hold a small object whole.
_HEAD = 256
_LENGTH = 8


def dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def broadcast(group: _native.Group, value: Any, root: int, is_root: bool) -> Any:
    """The bytes of large arrays go straight from the root's arrays into the new ones."""
    buffers: list[pickle.PickleBuffer] = []
    head = np.zeros(_HEAD, np.uint8)
    if is_root:
        body = pickle.dumps(value, 5, buffer_callback=buffers.append)
        data = dumps((body, [buffer.raw().nbytes for buffer in buffers]))
        message = np.frombuffer(len(data).to_bytes(_LENGTH, "little") + data, np.uint8)
        head[: len(message)] = message[:_HEAD]
    group.broadcast(head, root)
    if not is_root:
        message = np.empty(_LENGTH + int.from_bytes(head[:_LENGTH].tobytes(), "little"), np.uint8)
        message[:_HEAD] = head[: len(message)]
    if len(message) > _HEAD:
        group.broadcast(message[_HEAD:], root)
    body, sizes = pickle.loads(message[_LENGTH:].data)
    if is_root:
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    else:
        arrays = [np.empty(size, np.uint8) for size in sizes]
    for array in arrays:
        group.broadcast(array, root)
    return value if is_root else pickle.loads(body, buffers=[array.data for array in arrays])


def swap_counts(group: _native.Group, counts: list[int]) -> list[int]:
    """Gives each member its entry of `counts`, and returns the entries that they had for it."""
    received, sizes = np.empty(len(counts), np.int64), [8] * len(counts)
    group.alltoallv(np.array(counts, np.int64), sizes, received, sizes)
    return [int(count) for count in received]


def gather_counts(group: _native.Group, count: int) -> list[int]:
    received = np.empty(len(group.ranks), np.int64)
    group.allgatherv(np.array([count], np.int64), received, [8] * len(received))
    return [int(count) for count in received]


def _load_blocks(data: memoryview, sizes: list[int]) -> list[Any]:
    ends = np.cumsum(sizes)
    blocks = (data[end - size : end] for end, size in zip(ends, sizes, strict=True))
    return [pickle.loads(block) if len(block) else None for block in blocks]


def exchange(group: _native.Group, outgoing: Mapping[int, object]) -> list[Any]:
    """Sends an object to each member that is a key. Returns what each sent here, or None."""
    members = range(len(group.ranks))
    blocks = [dumps(outgoing[member]) if member in outgoing else b"" for member in members]
    send_sizes = [len(block) for block in blocks]
    sizes = swap_counts(group, send_sizes)
    received = np.empty(sum(sizes), np.uint8)
    group.alltoallv(np.frombuffer(b"".join(blocks), np.uint8), send_sizes, received, sizes)
    return _load_blocks(received.data, sizes)


def allgather(group: _native.Group, value: object) -> list[Any]:
    block = np.frombuffer(dumps(value), np.uint8)
    sizes = gather_counts(group, len(block))
    received = np.empty(sum(sizes), np.uint8)
    group.allgatherv(block, received, sizes)
    return _load_blocks(received.data, sizes)
