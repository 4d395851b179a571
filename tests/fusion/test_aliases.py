"""Memory that changes by another way than the one that a pending value reads it by."""

import collections
import dataclasses
import io
import random
import signal
import threading
import types
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest

import pyws
from tests.fusion.comparing import assert_same, check, logged, operations_in

N = 250_000


@dataclasses.dataclass(slots=True)
class Slotted:
    u: np.ndarray


@pytest.mark.parametrize(
    ("hold", "get"),
    [
        (lambda u: lambda: u, lambda holder: holder()),
        (Slotted, lambda holder: holder.u),
        (lambda u: types.SimpleNamespace(layers=[Slotted(u)]), lambda holder: holder.layers[0].u),
        (lambda u: collections.defaultdict(list, u=u), lambda holder: holder["u"]),
        (memoryview, np.asarray),
        (lambda u: u.flat, lambda holder: holder.base),
        (lambda u: np.lib.stride_tricks.as_strided(u, u.shape, u.strides), np.asarray),
    ],
)
def test_a_copy_keeps_the_old_values(hold, get):
    def step(u, holder):
        old = u.copy()
        get(holder)[...] *= 0.5
        return abs(u - old).max()

    u = np.ones(N)
    change, runs = logged(step, u, hold(u))
    assert change == 0.5 and "absolute" in operations_in(runs)


def test_a_file_may_be_read_into_the_buffer_of_an_array():
    def read(file, buffer, a):
        doubled = a * 2
        file.readinto(buffer)
        return doubled

    buffer = bytearray(np.ones(N).tobytes())
    assert (pyws.fused(read)(io.BytesIO(bytes(8 * N)), buffer, np.frombuffer(buffer)) == 2).all()


def test_shared_memory_may_go_when_a_helper_returns():
    def helper():
        block = SharedMemory(create=True, size=8 * N)
        block.unlink()
        return np.ndarray(N, buffer=block.buf) * 2 + 1

    assert check(lambda: helper() + 1)


def test_two_mappings_of_one_file(path):
    def work(one, other):
        one += 1
        return other * 2

    np.zeros(N).tofile(path)
    one, other = (np.asarray(np.memmap(path, "f8")) for _ in range(2))
    result, runs = logged(work, one, other)
    assert (result == 2).all() and runs


def test_a_shuffle_by_any_name_keeps_every_row(grid):
    def work(a):
        a += 1
        mix(a)
        rows = list(a)
        random.Random(0).shuffle(rows)
        rows[0][:] = 0
        return a * 2

    def mix(a):
        np.random.default_rng(0).shuffle(a)

    assert check(work, grid)


def test_threads_with_disjoint_masks_lose_no_write():
    @pyws.fused
    def paint(a, labels, k):
        a[labels == k] = k + 1

    labels = np.random.default_rng(0).integers(0, 2, 2_000_000)
    for _ in range(5):
        a = np.zeros(labels.size)
        threads = [threading.Thread(target=paint, args=(a, labels, k)) for k in (0, 1)]
        [each.start() for each in threads], [each.join() for each in threads]
        assert np.array_equal(a, labels + 1)
    assert logged(paint, a, labels, 0)[1]


def test_a_signal_handler_never_sees_half_a_write():
    def step(a, b):
        a += np.sin(b) + np.cos(b)

    a, b, torn = np.zeros(2_000_000), np.full(2_000_000, 1e9), []
    former = signal.signal(signal.SIGVTALRM, lambda *_: torn.append((a[::10_000] != a[0]).any()))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002, 0.002)
    try:
        runs = logged(step, a, b)[1]
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, former)
    assert runs and torn and not any(torn)


@pytest.mark.parametrize("length", [1, 500, (500, 500)], ids=str)
def test_a_plain_array_may_be_refilled_before_the_read(grid, length):
    def work(a):
        buffer, results = np.empty(length), []
        for value in range(3):
            buffer[...] = value
            results.append(a * 2 + buffer)
        return results

    assert check(work, grid)


@pytest.mark.parametrize("take", [np.asarray, lambda a: np.asarray(memoryview(a)), lambda a: a.flat, np.ma.array])
def test_memory_that_was_handed_out_may_change(x, take):
    def work(a, b):
        before, taken = a + 1, take(a[5:])
        between = b + a
        taken[:10] = 0
        return before, between, a + 1

    assert check(work, x, x)


def test_aliased_arguments_small_and_listed_ones_too(x):
    def work(a, shifted, small, listed):
        before = shifted * 2
        a += 1
        middle = shifted * 2
        small[:] = 5
        late = a * 2
        listed[0][:] = 9
        return before, middle, late, a * 2

    def run(function, a, others):
        return function(a, a[1:], a[:4], others(a))

    for others in (lambda a: [a], lambda a: [np.ones(3)]):
        assert_same(run(pyws.fused(work), x.copy(), others), run(work, x.copy(), others))


def test_writes_that_overlap_their_reads(x, grid):
    def shift(a):
        a[2:] = a[:-2] * 3
        a[:-1] += a[1:] * a[1:]
        np.negative(a[::-1] + 1, out=a)

    def relax(u):
        for _ in range(5):
            change = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            u[1:-1, 1:-1] += 0.1 * change
            u[0], u[:, -1] = u[1], 0
            u += u.T * 0.01
            u -= u.mean(1, keepdims=True)
        return change

    assert check(shift, x) and check(relax, grid)


def test_numpy_functions_that_write_come_after_the_reads(x):
    def work(a):
        results = []
        for write in (lambda: np.copyto(a, a[::-1] + 1), a.sort, lambda: np.add.at(a, [0], 1), lambda: a.fill(2)):
            results.append(a * 2)
            write()
        return results

    def shuffles(a):
        np.random.default_rng(0).shuffle(a)

    assert operations_in(check(work, x)).count("multiply") == 4
    check(shuffles, x.reshape(500, 500))


def test_aliases_in_a_chain_or_behind_an_attribute(x):
    def chained(left, whole, right):
        np.asarray(left)
        doubled = right * 2
        np.asarray(whole)[:] = 0
        return doubled

    def behind(holder, a):
        doubled = a * 2
        holder.fields["u"] += 1
        return doubled

    expected, other = x * 2, x.copy()
    assert_same(pyws.fused(chained)(x[: N // 2], x, x[N // 2 :]), expected[N // 2 :].copy())
    assert_same(pyws.fused(behind)(types.SimpleNamespace(fields={"u": other}), other), expected)


@pytest.mark.parametrize(
    "use",
    [
        lambda a, n: a.reshape(n * 50),
        lambda a, n: a.reshape(5, 5, -1).transpose(n[[0, 0, 0]] - [9, 10, 8]),
        lambda a, n: np.roll(a, n[0, ...], 0),
        lambda a, n: np.pad(a, [n[:2], n[:2]]),
        lambda a, n: a.sum(axis=(n - 9)[0, ...]),
    ],
)
def test_a_parameter_may_be_the_result_of_recorded_work(grid, use):
    def work(a):
        integers = np.zeros(20_000, int)
        len(integers.data)
        integers += 10
        return use(a * 2, integers[:2])

    assert check(work, grid)
