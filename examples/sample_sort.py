"""Sample sort: afterwards each rank's keys are sorted, and none exceeds any key of the next rank.

gaspi_run -n 4 python sample_sort.py [KEYS]
"""

import sys

import gaspi
import numpy as np
from numpy.typing import NDArray

SAMPLES_PER_RANK = 64


def sample_sort(keys: NDArray[np.int64], group: gaspi.Group) -> NDArray[np.int64]:
    keys = np.sort(keys)
    samples = np.sort(group.allgatherv(keys[:: max(1, len(keys) // SAMPLES_PER_RANK)]))
    if len(samples) == 0:
        return keys
    splitters = samples[np.arange(1, group.size) * len(samples) // group.size]
    counts = np.diff(np.searchsorted(keys, splitters), prepend=0, append=len(keys))
    return np.sort(group.alltoallv(keys, counts))


def main(count: int = 100_000) -> None:
    world = gaspi.world
    # The ranks start with different numbers of keys.
    keys = np.random.default_rng(world.rank).integers(0, 10**9, count * (world.rank + 1))
    result = sample_sort(keys, world)

    before, after = world.allgatherv(keys), world.allgatherv(result)
    if world.rank == 0:
        np.testing.assert_array_equal(after, np.sort(before))
        print(f"{len(after)} keys on {world.size} ranks are in order")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
