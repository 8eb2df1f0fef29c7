"""A 3-D stencil on a periodic box in uneven blocks, checked against the serial result.

gaspi_run -n 4 python halo_3d.py
"""

import gaspi
import numpy as np
from numpy.typing import NDArray

BOX, STEPS = (23, 17, 11), 10
INNER = slice(1, -1)


def grid_of(ranks: int) -> list[int]:
    """Spreads the prime factors of `ranks` over the three axes."""
    grid, factor = [1, 1, 1], 2
    while ranks > 1:
        if ranks % factor:
            factor += 1
        else:
            grid[2 - int(np.argmin(grid[::-1]))] *= factor
            ranks //= factor
    return grid


def face(axis: int, index: int) -> tuple[int | slice, ...]:
    return tuple(index if other == axis else INNER for other in range(3))


def smooth(padded: NDArray[np.float64]) -> NDArray[np.float64]:
    around = [np.roll(padded, shift, axis) for axis in range(3) for shift in (1, -1)]
    mean: NDArray[np.float64] = np.mean(around, axis=0)
    return mean[INNER, INNER, INNER]


def main() -> None:
    grid = grid_of(gaspi.size())
    place = np.array(np.unravel_index(gaspi.rank(), grid))
    block = tuple(map(slice, place * BOX // grid, (place + 1) * BOX // grid))
    whole = np.random.default_rng(1).random(BOX)

    # Even steps use copy 0 and odd steps copy 1, so a neighbour may be one step ahead.
    u = gaspi.Segment((2, *np.add(whole[block].shape, 2)))
    u.local[0, INNER, INNER, INNER] = whole[block]
    for step in range(STEPS):
        copy = step % 2
        for axis in range(3):
            for side, (shift, own, halo) in enumerate([(-1, 1, -1), (1, -2, 0)]):
                neighbour = np.ravel_multi_index(
                    tuple(place + shift * np.eye(3, dtype=int)[axis]), grid, mode="wrap"
                )
                # The index follows the neighbour's shape: -1 is the last plane of its block.
                target = u.at(int(neighbour))[copy][face(axis, halo)]
                target.put(u.local[copy][face(axis, own)], notify=6 * copy + 2 * axis + side)
        for id in range(6 * copy, 6 * copy + 6):
            u.wait(id)
        u.local[1 - copy, INNER, INNER, INNER] = smooth(u.local[copy])
        whole = smooth(np.pad(whole, 1, "wrap"))

    np.testing.assert_allclose(u.local[STEPS % 2, INNER, INNER, INNER], whole[block], rtol=1e-12)
    gaspi.world.barrier()
    if gaspi.rank() == 0:
        print(f"a grid of {grid} blocks matches the serial result")


if __name__ == "__main__":
    main()
