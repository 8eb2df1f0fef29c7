import math

import gaspi
import numpy as np
import pytest


def reductions(group):
    rank, size = group.rank, group.size
    for value in (1, 1.5, np.float32(2), np.int8(3), np.uint64(4), 1j):
        total = group.allreduce(value)
        assert (total, type(total)) == (value * size, type(value))
    assert group.allreduce(True) == size
    assert math.isnan(group.allreduce(math.nan if rank == size - 1 else 0.0, "max"))
    for dtype in (np.int16, np.uint32, ">f8", np.float32):
        parts = [(np.arange(6000).reshape(20, 300) % 50 + r).astype(dtype).T for r in range(size)]
        result = group.allreduce(parts[rank], "min")
        assert result.dtype == np.dtype(dtype) and (result == parts[0]).all()
        assert (group.scan(parts[rank]) == sum(parts[: rank + 1])).all()
        result = group.reduce(parts[rank], "max", root=size - 1)
        assert (result == parts[-1]).all() if rank == size - 1 else result is None
    array = np.ones(100_000)
    assert group.allreduce(array, out=array) is array and (array == size).all()


def objects(group):
    rank, size, last = group.rank, group.size, group.size - 1
    for value in (None, {"steps": 10}, "x" * 1000):
        assert group.broadcast(value if rank == last else "other", root=last) == value
    array = group.broadcast({"a": np.arange(100_000)} if rank == 0 else None)["a"]
    assert (array == np.arange(100_000)).all() and array.flags.writeable
    assert (group.broadcast(out=np.full(5, rank), root=last) == last).all()
    names = ["r" * r for r in range(size)]
    assert group.allgather(names[rank]) == names
    assert group.gather(names[rank], root=last) == (names if rank == last else None)
    assert group.scatter(names if rank == last else None, root=last) == names[rank]
    assert group.alltoall([(rank, r) for r in range(size)]) == [(r, rank) for r in range(size)]
    rows = np.repeat(np.arange(size), np.arange(size))[:, None] * [1, 0] + [0, rank]
    expected = [[rank, r] for r in range(size) for _ in range(rank)]
    assert group.alltoallv(rows, range(size)).tolist() == expected


def messages(group):
    if group.rank > 0:
        group.send("first", 0, tag=1)
        group.send(np.arange(50_000), 0, tag=2)
    for source in range(1, group.size) if group.rank == 0 else ():
        assert group.probe(source, tag=2) == gaspi.Status(source, 2)
        assert (group.receive(source, tag=2) == np.arange(50_000)).all()
        assert group.receive(source) == "first"
    with pytest.raises(TimeoutError):
        group.receive(timeout=0.01)


def everything():
    world = gaspi.world
    half = world.split("even" if world.rank % 2 == 0 else "odd")
    assert half.ranks == tuple(range(world.rank % 2, world.size, 2))
    # A message of one group never matches a receive of another.
    world.send("for the world", world.rank, tag=7)
    messages(half)
    assert world.receive(world.rank, tag=7) == "for the world"
    world.barrier()
    messages(world)
    for group in (world, half):
        reductions(group)
        objects(group)
    with gaspi.Segment(half.rank + 1, group=half) as u:
        assert u.at(half.size - 1).shape == (half.size,)


@pytest.mark.parametrize("ranks", [1, 3])
def test_collectives_and_messages(transport, ranks):
    assert gaspi.run(everything, ranks, timeout=120) == [None] * ranks


def test_members_that_disagree_get_the_librarys_message():
    with pytest.raises(gaspi.Error, match="(?i)max"):
        gaspi.run(lambda: gaspi.world.allreduce(1.0, ["sum", "max"][gaspi.rank()]), timeout=120)
