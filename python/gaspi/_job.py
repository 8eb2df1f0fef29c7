"""Joining the job on first use, and leaving it at exit."""

import atexit
import contextlib
import io
import os
import sys
import threading
from types import TracebackType
from typing import NoReturn

from . import _native

_lock = threading.Lock()
_identity: tuple[int, int] | None = None


def join() -> tuple[int, int]:
    """Returns this rank's number and the number of ranks, once all ranks have started."""
    global _identity
    if _identity is None:
        with _lock:
            if _identity is None:
                _identity = _native.init()
                atexit.register(_leave, os.getpid())
                if _identity[1] > 1:
                    _abort_on_uncaught_exceptions()
                    # A job that is ended from outside would lose what is still in the buffer.
                    if isinstance(sys.stdout, io.TextIOWrapper):
                        sys.stdout.reconfigure(line_buffering=True)
    return _identity


def _leave(process: int) -> None:
    # A forked child inherits the exit handlers, but is no rank.
    if os.getpid() == process:
        _native.term()


def _abort_on_uncaught_exceptions() -> None:
    """Without this, the other ranks could wait for ever for the one that has failed."""
    show, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
        if os.getpid() == process and not is_interactive:
            abort(1)

    sys.excepthook = hook


def rank() -> int:
    """This process's number in the job, from 0."""
    return join()[0]


def size() -> int:
    """The number of ranks in the job."""
    return join()[1]


def abort(status: int = 1) -> NoReturn:
    """Ends every rank of the job with this exit status."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    _native.abort(status)
