"""The entry points of the command-line tools.

They stay apart from the package `gaspi`, because importing that imports NumPy. NumPy starts
threads, and those would take the signals that the launcher waits for.
"""

import os
import signal
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec


def _run(name: str) -> int:
    package = find_spec("gaspi")
    assert package and package.submodule_search_locations
    spec = PathFinder.find_spec("gaspi._native", package.submodule_search_locations)
    assert spec and spec.loader
    native = module_from_spec(spec)
    spec.loader.exec_module(native)
    # Undo Python's own dispositions, which ranks would inherit.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return int(native.run_tool(name, [os.path.abspath(sys.argv[0]), *sys.argv[1:]]))


def gaspi_run() -> int:
    return _run("gaspi_run")


def gaspi_info() -> int:
    return _run("gaspi_info")


def gaspi_cleanup() -> int:
    return _run("gaspi_cleanup")
