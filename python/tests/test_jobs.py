import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gaspi
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    ("example", "verdict"),
    [("sample_sort", "are in order"), ("halo_3d", "matches the serial")],
)
def test_examples(transport, job, example, verdict, ranks):
    result = job(ranks, EXAMPLES / f"{example}.py")
    assert result.returncode == 0 and verdict in result.stdout, result


def test_the_heat_example(transport, job):
    result = job(3, EXAMPLES / "heat.py", 20, 9, 15)
    assert result.returncode == 0 and "every cell matches" in result.stdout, result


def test_checks_statistics_and_traces_cover_python(transport, job, monkeypatch, tmp_path):
    for name, value in [("CHECK", 1), ("STATS", 1), ("TRACE", tmp_path)]:
        monkeypatch.setenv(f"GASPI_RS_{name}", str(value))
    result = job(3, EXAMPLES / "heat.py", 20, 9, 15)
    assert result.returncode == 0 and ": check: " not in result.stderr, result
    assert "statistics of ranks 0-2" in result.stderr and "gaspi_rs_put" in result.stderr, result
    events = json.loads((tmp_path / "job.json").read_text())
    assert sum(event["ph"] == "s" for event in events) == 4 * 15


def test_a_process_alone_is_rank_0_of_1_and_its_arrays_outlive_the_job():
    script = """if True:
        import atexit, gaspi
        def after_the_job():
            view[:] = 2
            try: u.at(0).get()
            except gaspi.Error: print(view.sum())
        atexit.register(after_the_job)
        u = gaspi.Segment(1000)
        view = u.local[500:]
        print(gaspi.rank(), gaspi.size())
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert output == "0 1\n1000.0\n"


def test_an_uncaught_exception_ends_the_job(job):
    script = "import gaspi; u = gaspi.Segment(1); gaspi.rank() == 1 and 1 / 0; u.wait(0)"
    result = job(3, "-c", script)
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr, result
    assert "notify_waitsome" not in result.stderr, "only the watchdog ended it"


def test_abort_sets_the_status(job):
    result = job(
        2, "-c", "import gaspi; u = gaspi.Segment(1); gaspi.abort(7) if gaspi.rank() else u.wait(0)"
    )
    assert result.returncode == 7, result


def test_run_gives_results_or_the_first_exception(capsys):
    assert gaspi.run(lambda base: print("hi") or base + gaspi.rank(), 2, args=[10]) == [10, 11]
    assert capsys.readouterr().out == "hi\nhi\n"

    def fails_on_rank_2():
        if gaspi.rank() == 2:
            raise KeyError("lost")
        gaspi.world.barrier()

    with pytest.raises(KeyError, match="lost") as caught:
        gaspi.run(fails_on_rank_2, ranks=3, timeout=120)
    assert "on rank 2" in str(caught.value.__cause__)
    assert "fails_on_rank_2" in str(caught.value.__cause__)
    with pytest.raises(gaspi.Error, match="status 3"):
        gaspi.run(lambda: os._exit(3), timeout=120)


def press_ctrl_c_soon():
    # A shell starts a background command with SIGINT ignored, and the ranks inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Without forced switches, the thread gets past `started` only once a wait has released the GIL.
    sys.setswitchinterval(1000)
    started = threading.Event()

    def press():
        started.wait()
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press).start()
    started.set()


def waits_are_interrupted():
    u = gaspi.Segment(1)
    for wait in (lambda: u.wait(0), gaspi.world.receive, gaspi.world.barrier):
        if gaspi.rank() == 0:
            press_ctrl_c_soon()
            with pytest.raises(KeyboardInterrupt):
                wait()
    u.at(1).notify(1) if gaspi.rank() == 0 else u.wait(1)
    gaspi.world.barrier()


def a_collective_is_interrupted():
    if gaspi.rank() == 0:
        press_ctrl_c_soon()
        with pytest.raises(KeyboardInterrupt):
            gaspi.world.allgather(1)
        with pytest.raises(gaspi.Error, match="was interrupted"):
            gaspi.world.allgather(1)
    gaspi.world.barrier()


def test_an_interrupted_collective_is_not_resumed_into_a_new_buffer():
    assert gaspi.run(a_collective_is_interrupted, timeout=120) == [None, None]


def test_a_waiting_call_releases_the_gil_and_answers_ctrl_c(transport):
    assert gaspi.run(waits_are_interrupted, timeout=120) == [None, None]


def test_beside_mpi4py_under_mpirun():
    script = """if True:
        from mpi4py import MPI
        import gaspi
        assert gaspi.rank() == MPI.COMM_WORLD.rank
        u = gaspi.Segment(1)
        u.local[0] = gaspi.rank() + 1
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, u.local)
        assert gaspi.world.allreduce(u.local[0]) == 18
        gaspi.rank() == 0 and print("agreed")
    """
    allow = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = ["mpirun.openmpi", "--oversubscribe", "-n", "3", sys.executable, "-c", script]
    environment = {**os.environ, **allow, "MPI4PY_LIBMPI": "libmpi.so.40"}
    assert "agreed" in subprocess.check_output(command, env=environment, text=True, timeout=120)


def test_the_launcher_starts_itself_on_another_host(gaspi_run, tmp_path):
    shell = tmp_path / "rsh"
    shell.write_text('#!/bin/sh\nshift\nexec sh -c "$*"\n')
    shell.chmod(0o755)
    (tmp_path / "machines").write_text("elsewhere.invalid\n" * 2)
    options = ["--rsh", shell, "-m", tmp_path / "machines"]
    script = "import gaspi; print(gaspi.world.allreduce(1))"
    assert (
        subprocess.check_output([*gaspi_run, *options, sys.executable, "-c", script]) == b"2\n2\n"
    )
