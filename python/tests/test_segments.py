import gc
import threading

import gaspi
import numpy as np
import pytest
from numpy import s_

KEYS = [
    s_[...], s_[0], s_[-1], s_[1, 2, 3], s_[:, 3], s_[..., -1], s_[::2, 1:, ::3], s_[::-1],
    s_[:, ::-2, 4:0:-1], s_[2:2], s_[None, 1, ..., None], s_[-100:100, np.int64(2)], s_[:: 2**62],
]  # fmt: skip


def shape_of(rank):
    return (3 + rank, 4 + 2 * rank, 5 + rank)


def slices_follow_numpy():
    """Each rank works on the next one's part, and keeps a model of it."""
    target = (gaspi.rank() + 1) % gaspi.size()
    u = gaspi.Segment(shape_of(gaspi.rank()), np.int32)
    remote, model = u.at(target), np.zeros(shape_of(target), np.int32)
    random = np.random.default_rng(target)
    for key in KEYS:
        part = remote[key]
        assert part.shape == model[key].shape
        values = random.integers(0, 99, (*part.shape, 2), np.int32)
        for source in (values[..., 0], values[..., 1].copy(), values[..., 0].astype(np.int8), 7):
            part.put(source)
            model[key] = source
            np.testing.assert_array_equal(remote.get(), model)
        part.accumulate(values[..., 0])
        part.accumulate(50, op="max")
        model[key] = np.maximum(model[key] + values[..., 0], 50)
        np.testing.assert_array_equal(part.get(), model[key])
        out = np.zeros(part.shape)
        assert part.get(out) is out
        np.testing.assert_array_equal(out, model[key])
    remote[0, :] = model[0, :] = np.arange(model.shape[2], dtype=np.int32)
    remote.notify(3, 9)
    assert u.wait(3) == 9
    np.testing.assert_array_equal(u.local, gaspi.world.allgather(model)[gaspi.rank() - 1])


def notifications_follow_their_data():
    rank, size = gaspi.rank(), gaspi.size()
    with gaspi.Segment((300_000, 2)) as u:
        for number, key in enumerate([s_[:], s_[:, 1], s_[:1], s_[:0]], 1):
            u.at((rank + 1) % size)[key].put(number, notify=number, value=rank + 1)
            assert u.wait_any(range(1, 9)) == (number, (rank - 1) % size + 1)
            assert (u.local[key] == number).all()
            gaspi.world.barrier()
        with pytest.raises(TimeoutError):
            u.wait(1, timeout=0.01)


def atomics_count_each_update():
    counter = gaspi.Segment(2, np.int64)
    tickets = []
    threads = [
        threading.Thread(
            target=lambda: tickets.extend(counter.at(0)[0].fetch_add(1) for _ in range(50))
        )
        for _ in range(2)
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(gaspi.world.allgatherv(tickets)) == list(range(100 * gaspi.size()))
    won = counter.at(0)[1].compare_swap(0, -5) == 0
    assert gaspi.world.allreduce(won) == 1
    assert counter.at(0)[1].get() == -5
    counter.close()


def mistakes_raise_as_in_numpy():
    u = gaspi.Segment((2, 3), np.int64)
    remote = u.at(0)
    for error, mistake in [
        (IndexError, lambda: remote[2]),
        (IndexError, lambda: remote[0, -4]),
        (IndexError, lambda: remote[0, 0, 0]),
        (IndexError, lambda: remote[[0, 1]]),
        (IndexError, lambda: remote[1.0]),
        (IndexError, lambda: u.at(gaspi.size())),
        (ValueError, lambda: remote[::0]),
        (ValueError, lambda: remote[0].put(np.ones(4, int))),
        (ValueError, lambda: remote[:, 0].put(np.ones(3, int))),
        (ValueError, lambda: remote.put(1, notify=0, value=0)),
        (ValueError, lambda: remote.get(np.broadcast_to(0, (2, 3)))),
        (ValueError, lambda: remote.fetch_add(1)),
        (ValueError, lambda: remote.accumulate(1, op="product")),
        (ValueError, lambda: gaspi.Segment(-1)),
        (TypeError, lambda: remote.put(1.5)),
        (TypeError, lambda: gaspi.Segment(1, object)),
        (TypeError, lambda: gaspi.Segment(1).at(0)[0].fetch_add(1)),
        (TypeError, lambda: gaspi.Segment(1, np.int32 if gaspi.rank() else np.int64)),
    ]:
        with pytest.raises(error):
            mistake()
    with pytest.raises(gaspi.Error, match="70000"):
        remote.put(1, notify=70000)
    gaspi.world.barrier()
    assert not u.local.any()


def memory_outlives_its_segment():
    u = gaspi.Segment(100_000)
    u.local += 3
    view, remote = u.local[10:], u.at(0)
    u.close()
    kept = gaspi.Segment(100_000).local[5:]
    kept[:] = 4
    # More segments than there are ids, none of them closed.
    for _ in range(200):
        assert not gaspi.Segment(1000).local.any()
    gc.collect()
    assert (view == 3).all() and (kept == 4).all()
    with pytest.raises(ValueError, match="closed"):
        remote.get()


def a_dropped_segment_still_serves_the_others():
    u = gaspi.Segment(1)
    if gaspi.rank() == 0:
        u.local[0] = 5
        del u
    gaspi.world.barrier()
    other = gaspi.Segment(1)
    assert gaspi.rank() == 0 or u.at(0)[0].get() == 5
    other.close()


@pytest.mark.parametrize(
    "case",
    [
        slices_follow_numpy,
        notifications_follow_their_data,
        atomics_count_each_update,
        mistakes_raise_as_in_numpy,
        memory_outlives_its_segment,
        a_dropped_segment_still_serves_the_others,
    ],
)
def test_segments(transport, case):
    assert gaspi.run(case, ranks=3, timeout=120) == [None] * 3
