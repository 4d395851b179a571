"""One writer, many readers, and the reuse of space."""

import os

import numpy as np
import pytest

import pyws
from tests.store.contents import contents_at, write
from tests.support import MIB, in_forked_child, run_python, start_python

READER = """
    import select
    store, held, steps = pyws.open(sys.argv[1]), [], set()
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.002)[0]:
        store.refresh()
        steps.add(store.attrs["step"])
        held = held[:1] + held[1:][-3:] + [(store.attrs["step"], store["a"], store["b"])]
        assert all((a == step).all() and (b == -step).all() for step, a, b in held)
    print(len(steps))
"""


def commit_step(store, step):
    store.update(a=np.full(20_000, step), b=np.full(10_000 + step % 7 * 100, -step))
    store.attrs["step"] = step
    store.commit()


def test_readers_see_no_change_or_mixture_in_a_thousand_commits_and_then_space_is_reused(path):
    with pyws.open(path, "x") as store:
        commit_step(store, 0)
        readers = [start_python(READER, path) for _ in range(2)]
        for reader in readers:
            reader.stdout.readline()
        for step in range(1, 1001):
            commit_step(store, step)
        assert all(int(reader.communicate("\n")[0]) > 10 for reader in readers)
        for step in range(20):
            commit_step(store, step)
            assert path.stat().st_size <= 3 * 240_000


def test_the_file_stays_within_three_times_its_contents_whatever_the_sizes(path):
    rng = np.random.default_rng(0)
    with pyws.open(path, "x") as store:
        for _ in range(300):
            for name in rng.choice(list("abc"), 2):
                store[str(name)] = np.ones(int(np.exp(rng.uniform(8.5, 13))))
            store.commit()
            assert path.stat().st_size <= 3 * sum(array.nbytes for array in store.values())
        store.verify()


def test_an_array_kept_from_each_commit_pins_no_catalogues(path):
    kept = []
    with pyws.open(path, "x") as store:
        for number in range(300):
            store[str(number)] = np.ones(8)
            store.commit()
            kept.append(store[str(number)])
    assert path.stat().st_size < 150_000


def test_an_array_from_before_a_rollback_survives_in_reused_space(path):
    with pyws.open(path, "x") as store:
        for value in (1, 2):
            store["a"] = np.full(100_000, value)
            store.commit()
        store["b"] = np.full(100_000, 3)
        held = store["b"]
        store.rollback()
        store["c"] = np.full(100_000, 4)
    assert set(held) == {3}


def test_assigning_again_and_again_before_a_commit_reuses_space(path):
    with pyws.open(path, "x") as store:
        for _ in range(50):
            store["a"] = np.ones(MIB, np.uint8)
            assert path.stat().st_size < 3 * MIB


def test_an_array_survives_close_and_w_by_another_process(path):
    write(path, a=np.arange(100_000))
    with pyws.open(path) as store:
        array = store["a"]
    code = "for n in (1, 100_000, 100_000, 1):\n with pyws.open(sys.argv[1], 'w') as s: s['b'] = np.ones(n)"
    run_python(code, path)
    assert np.array_equal(array, np.arange(100_000))


def test_a_reader_stays_on_its_commit_until_it_refreshes(path):
    write(path, a=[1])
    with pyws.open(path) as reader, pyws.open(path, "a") as writer:
        writer["a"] = [2]
        reader.refresh()
        writer.commit()
        assert reader["a"].tolist() == [1]
        reader.refresh()
        assert reader["a"].tolist() == [2]


def test_a_second_writer_gets_a_clear_error_until_the_first_closes(path):
    with pyws.open(path, "a") as store:
        store["a"] = [1]
        held = store["a"], store.create("b", 3)
        for write_too in (
            lambda: pyws.open(path, "a"),
            lambda: pyws.open(path, "w"),
            lambda: pyws.Workspace().save(path),
        ):
            with pytest.raises(pyws.StoreLockedError, match=path.name):
                write_too()
        assert "StoreLockedError" in run_python("pyws.open(sys.argv[1], 'a')", path, status=1).stderr
    write(path, c=held[0])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_neither_writes_nor_keeps_the_writers_lock(path):
    go, signal = os.pipe()
    store = pyws.open(path, "a")
    made = store.create("made", 100_000)

    def child():
        os.read(go, 1)
        assert not made.any()
        made[:] = 9
        for use in (lambda: store.update(a=[1]), lambda: store["made"]):
            with pytest.raises(OSError, match="forked"):
                use()
        store.close()
        return True

    child_succeeded = in_forked_child(child)
    store.close()
    made = None
    write(path, "w", b=[2])
    os.write(signal, b"x")
    assert child_succeeded()
    assert list(contents_at(path)[0]) == ["b"]
    os.close(go)
    os.close(signal)
