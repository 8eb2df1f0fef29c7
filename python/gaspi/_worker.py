"""One rank of `gaspi.run`. Its argument is the folder for the call and its outcome."""

import pickle
import sys
import time
import traceback
from pathlib import Path

import cloudpickle

from . import _job
from ._native import Error


def _save(file: Path, data: bytes) -> None:
    """The file appears whole or not at all, since another rank may end this one at any time."""
    partial = file.with_suffix(".partial")
    partial.write_bytes(data)
    partial.rename(file)


def _pickled(error: BaseException) -> bytes:
    """An exception that does not survive pickling becomes a `gaspi.Error` with its text."""
    try:
        data: bytes = cloudpickle.dumps(error)
        pickle.loads(data)
    except Exception:  # noqa: BLE001 - pickling runs the program's own code.
        return pickle.dumps(Error(f"{type(error).__name__}: {error}"))
    return data


def main(folder: Path) -> None:
    rank = _job.rank()
    try:
        sys.path[:], call = pickle.loads((folder / "call").read_bytes())
        function, args = pickle.loads(call)
        _save(folder / f"{rank}.result", cloudpickle.dumps(function(*args)))
    except BaseException as error:  # noqa: BLE001 - the caller raises it again.
        failure = time.monotonic(), rank, traceback.format_exc(), _pickled(error)
        _save(folder / f"{rank}.failure", pickle.dumps(failure))
        _job.abort(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
