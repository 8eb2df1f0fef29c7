"""One-sided communication between processes, for NumPy arrays.

Start a script with `gaspi_run -n 4 python script.py`, or with `mpirun` or `srun`. With no launcher
it is rank 0 of 1. The process joins its job on first use, and leaves it at exit.

    u = gaspi.Segment(100)                           # an array on every rank
    u.at((gaspi.rank() + 1) % gaspi.size())[0].put(1.0, notify=0)
    u.wait(0)                                        # u.local[0] has arrived
    total = gaspi.world.allreduce(u.local.sum())
"""

from ._group import Group, Status, world
from ._job import abort, rank, size
from ._native import Error, Remote
from ._run import run
from ._segment import Segment

__all__ = ["Error", "Group", "Remote", "Segment", "Status", "abort", "rank", "run", "size", "world"]
