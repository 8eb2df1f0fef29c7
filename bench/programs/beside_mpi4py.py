"""Times the Python package and mpi4py's buffer calls in turns, in one job of two ranks."""

import atexit
import statistics
import time
from collections.abc import Callable
from itertools import cycle

import gaspi
import numpy as np
from mpi4py import MPI

Step = Callable[[], object]

COMM = MPI.COMM_WORLD
RANK, PEER = COMM.rank, 1 - COMM.rank
TURNS = 15
TURN_SECONDS = 0.02


def ping_pong(send: Step, receive: Step) -> Step:
    first, second = (send, receive) if RANK == 0 else (receive, send)
    return lambda: (first(), second())


def notified_put(length: int) -> Step:
    segment, source = gaspi.Segment(length), np.ones(length)
    target = segment.at(PEER)
    return ping_pong(lambda: target.put(source, notify=0), lambda: segment.wait(0))


def put_and_flag(length: int) -> Step:
    """MPI has no notification, so a second put sets a flag behind the data.

    The flag alternates between two values. A put may store its bytes twice, and would undo a reset.
    """
    window = MPI.Win.Allocate(8 * (length + 1), 8, comm=COMM)
    source = np.ones(length)
    sent, awaited = cycle([np.ones(1), np.zeros(1)]), cycle([1.0, 0.0])
    flag = memoryview(window.tomemory()).cast("d")  # type: ignore[arg-type]
    flag[length] = 0
    window.Lock_all()
    atexit.register(window.Free)
    atexit.register(window.Unlock_all)

    def send() -> None:
        window.Put(source, PEER)
        window.Flush(PEER)
        window.Put(next(sent), PEER, length)
        window.Flush(PEER)

    def receive() -> None:
        value = next(awaited)
        while flag[length] != value:
            window.Sync()
            COMM.Iprobe()

    return ping_pong(send, receive)


def message(length: int) -> Step:
    source, destination = np.ones(length), np.empty(length)
    return ping_pong(lambda: COMM.Send(source, PEER), lambda: COMM.Recv(destination, PEER))


def seconds_per_step(step: Step, count: int) -> float:
    COMM.Barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return float(COMM.allreduce(time.perf_counter() - start, MPI.MAX)) / count


def row(title: str, ours: Step, theirs: Step, operations: int = 1) -> None:
    steps = ours, theirs
    counts = [1 + int(TURN_SECONDS / seconds_per_step(step, 20)) for step in steps]
    turns = [list(map(seconds_per_step, steps, counts)) for _ in range(TURNS)]
    times = [statistics.median(column) / operations * 1e6 for column in zip(*turns, strict=True)]
    ratio = statistics.median(other / own for own, other in turns)
    if RANK == 0:
        print(f"| {title} | {times[0]:,.2f} µs | {times[1]:,.2f} µs | {ratio:.2f} |", flush=True)


def main() -> None:
    world, large = gaspi.world, 1 << 20
    one, total, array, out = np.ones(1), np.empty(1), np.ones(large), np.empty(large)
    if RANK == 0:
        name, version = MPI.get_vendor()
        print(f"\n| Work | gaspi | mpi4py on {name} {version[0]}.{version[1]} | Times as fast |")
        print("|---|--:|--:|--:|")
    for size, length in ("8 B", 1), ("8 MiB", large):
        ours = notified_put(length)
        row(
            f"{size} put with notification, against `Put` and a flag", ours, put_and_flag(length), 2
        )
        row("the same against `Send` and `Recv`", ours, message(length), 2)
    row("allreduce of a scalar", lambda: world.allreduce(1.0), lambda: COMM.Allreduce(one, total))
    row(
        "allreduce of 8 MiB",
        lambda: world.allreduce(array, out=out),
        lambda: COMM.Allreduce(array, out),
    )
    row("broadcast of 8 MiB", lambda: world.broadcast(out=out), lambda: COMM.Bcast(out))


if __name__ == "__main__":
    main()
