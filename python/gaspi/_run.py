"""Running a function on new ranks, from a test or a notebook."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeVar

from ._native import Error

T = TypeVar("T")

_LAUNCHER = "import sys, _gaspi_tools; sys.exit(_gaspi_tools.gaspi_run())"


class RemoteTraceback(Exception):
    """The cause of an exception that `run` raises: where it happened, on which rank."""


def run(
    function: Callable[..., T],
    ranks: int = 2,
    args: Sequence[Any] = (),
    timeout: float | None = None,
) -> list[T]:
    """Calls `function(*args)` on each rank of a new job on this host, and returns their results.

    The first exception in any rank ends the job, and is raised here with that rank's traceback.
    After `timeout` seconds the job is ended with a table of what each rank waits for.
    """
    if ranks < 1:
        raise ValueError(f"a job of {ranks} ranks")
    with tempfile.TemporaryDirectory(prefix="gaspi-") as name:
        folder = Path(name)
        (folder / "call").write_bytes(pickle.dumps((sys.path, _pickle_call(function, args))))
        limit = [] if timeout is None else ["--timeout", str(timeout)]
        worker = [sys.executable, "-m", "gaspi._worker", name]
        options = ["-n", str(ranks), "--fail-fast", *limit]
        job = subprocess.run(
            [sys.executable, "-c", _LAUNCHER, *options, *worker],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
            encoding="utf-8",
            errors="replace",
        )
        # A notebook shows only what passes through these two objects.
        sys.stdout.write(job.stdout)
        sys.stderr.write(job.stderr)
        _raise_first_failure(folder)
        results = [folder / f"{rank}.result" for rank in range(ranks)]
        if job.returncode != 0 or not all(result.exists() for result in results):
            raise Error(f"the job ended before every rank had returned\n{job.stderr}".rstrip())
        return [pickle.loads(result.read_bytes()) for result in results]


def _pickle_call(function: Callable[..., Any], args: Sequence[Any]) -> bytes:
    """The ranks import the function's module if they can. pytest may have loaded it by its path."""
    import cloudpickle  # Ranks that never call this start faster without it.

    name = getattr(function, "__module__", None) or ""
    is_lost = hasattr(sys.modules.get(name), "__file__") and not PathFinder.find_spec(
        name.partition(".")[0]
    )
    by_value = is_lost and name not in cloudpickle.list_registry_pickle_by_value()
    if by_value:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        return bytes(cloudpickle.dumps((function, args)))
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


def _raise_first_failure(folder: Path) -> None:
    """Later failures are usually the other ranks noticing the first."""
    failures = [pickle.loads(file.read_bytes()) for file in folder.glob("*.failure")]
    if failures:
        _, rank, trace, pickled = min(failures)
        raise pickle.loads(pickled) from RemoteTraceback(f"on rank {rank}\n{trace}")
