"""The heat equation on a plate, with halo exchange, checked against the serial result.

gaspi_run -n 4 python heat.py [ROWS [COLUMNS [STEPS]]]
"""

import sys

import gaspi
import numpy as np
from numpy.typing import NDArray

ABOVE, BELOW = 0, 1


def step(old: NDArray[np.float64], new: NDArray[np.float64]) -> None:
    """Both arrays have a border of one cell."""
    around = old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]
    new[1:-1, 1:-1] = (old[1:-1, 1:-1] + around) / 5


def main(rows: int = 256, columns: int = 256, steps: int = 100) -> None:
    rank, size = gaspi.rank(), gaspi.size()
    if rows < size:
        sys.exit(f"{size} ranks need at least as many rows")
    plate = np.random.default_rng(1).uniform(0, 100, (rows, columns))
    band = np.array_split(plate, size)[rank]

    # Even steps read copy 0 and odd steps copy 1, so a neighbour may be one step ahead.
    u = gaspi.Segment((2, len(band) + 2, columns + 2))
    u.local[0, 1:-1, 1:-1] = band
    for number in range(steps):
        copy = number % 2
        if rank > 0:
            u.at(rank - 1)[copy, -1].put(u.local[copy, 1], notify=2 * copy + BELOW)
        if rank < size - 1:
            u.at(rank + 1)[copy, 0].put(u.local[copy, -2], notify=2 * copy + ABOVE)
            u.wait(2 * copy + BELOW)
        if rank > 0:
            u.wait(2 * copy + ABOVE)
        step(u.local[copy], u.local[1 - copy])

    result = gaspi.world.allgatherv(u.local[steps % 2, 1:-1, 1:-1])
    if rank == 0:
        serial = np.stack([np.pad(plate, 1)] * 2)
        for number in range(steps):
            step(serial[number % 2], serial[1 - number % 2])
        np.testing.assert_array_equal(result, serial[steps % 2, 1:-1, 1:-1])
        print(f"{steps} steps on {size} ranks: every cell matches the serial result")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
