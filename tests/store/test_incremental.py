"""Saves that write only what changed, keep history, and finish in the background."""

import contextlib
import cProfile
import errno
import os
import threading
import time

import numpy as np
import pytest

import pyws
from pyws._cli import files
from pyws._store import known
from tests.store.contents import damage, everything_at, transferred, write
from tests.support import FIRST_SEED, KIB, MIB, mapping_count, run_python, system_call

pytestmark = pytest.mark.usefixtures("without_syncs")


def written_by(act):
    before = transferred()
    act()
    return transferred() - before


@pytest.fixture
def ws(path):
    def make():
        ws = pyws.load(path, missing_ok=True)
        ws.arrays["u"] = np.arange(2.0 * MIB)
        return ws

    return make


def test_only_changed_blocks_are_written_before_and_after_a_load(path, ws):
    ws = ws()
    ws.state["nested"] = {"strided": np.arange(2.0 * MIB)[::2]}
    ws.save()
    for step in range(4):
        assert written_by(ws.save) < 4 * KIB
        ws.arrays["u"][[step, MIB + step]] = ws.state["nested"]["strided"][-1] = -step - 1
        assert written_by(ws.save) < 400 * KIB
        back = pyws.load(path, mmap=step == 3)
        assert np.array_equal(back.arrays["u"], ws.arrays["u"])
        ws = back if step % 2 else ws
    changed = np.array(ws.arrays["u"])
    changed[5] = 0
    assert written_by(lambda: write(path, u=changed)) < 150 * KIB
    with pyws.open(path, "a") as store:
        assert (
            written_by(lambda: (store.write("u", slice(9, 99), 0), store.append("u", [1]), store.commit())) < 150 * KIB
        )


def test_a_full_change_after_a_load_is_written_once(path, ws):
    ws().save()
    ws = pyws.load(path)
    for _ in range(4):
        ws.arrays["u"] += 1
        assert written_by(ws.save) < 17 * MIB


@pytest.mark.parametrize("where", [np.float64(123_456).tobytes(), b"small"])
def test_a_save_mends_damage_in_blocks_that_did_not_change(path, ws, where):
    ws = ws()
    ws.arrays["s"] = np.frombuffer(b"small", "u1")
    ws.save()
    time.sleep(0.02)  # the clock of file times may tick slowly
    damage(path, where)
    assert written_by(ws.save) < 150 * KIB
    pyws.open(path).verify()


@pytest.mark.slow
def test_scattered_changes_keep_mappings_and_the_file_bounded(path, monkeypatch):
    monkeypatch.setattr("pyws._store.transaction.MOST_PIECES", 16)
    rng, ws = np.random.default_rng(0), pyws.Workspace()
    ws.arrays["u"] = u = np.zeros(MIB)
    for step in range(2000):
        u[rng.integers(0, MIB, 3)] = step
        ws.save(path, keep=2)
        assert path.stat().st_size < 3 * 2 * u.nbytes
        if step % 100 == 0:
            before, back = mapping_count(), pyws.load(path, mmap=True).arrays["u"]
            assert mapping_count() - before < 24 and np.array_equal(back, u)
            del back  # or it would be a third version to keep


def test_a_file_keeps_its_last_saves_and_remembers_how_many(path, ws, capsys):
    ws, started = ws(), time.time()
    for step in range(1, 7):
        ws.arrays["u"][0] = ws.attrs["step"] = step
        ws.save(keep=3 if step == 2 else None)
    versions = pyws.history(path)
    assert [(each.number, each.attrs) for each in versions] == [(n, {"step": n}) for n in (4, 5, 6)]
    assert started <= versions[0].time <= versions[2].time <= time.time()
    assert [pyws.load(path, version=n).arrays["u"][0] for n in (-3, 5, -1)] == [4, 5, 6]
    assert path.stat().st_size < 17 * MIB
    for missing in (3, 0, -4):
        with pytest.raises(IndexError, match="versions 4 to 6"):
            pyws.load(path, version=missing)
    before = everything_at(path)
    files.compact(path, False)
    files.ls(path, False)
    assert (everything_at(path), "{'step': 4}" in capsys.readouterr().out) == (before, True)
    with pytest.raises(ValueError, match="keep"):
        ws.save(keep=0)
    ws.save(keep=1)
    assert [each.number for each in pyws.history(path)] == [7]


def test_verify_names_the_newest_whole_version_and_damaged_history_costs_only_itself(path):
    ws = pyws.Workspace()
    for step in range(1, 4):
        ws.arrays["u"], ws.attrs["mark"] = np.full(9, 0x1122334455667700 + step), f"mark {step}"
        ws.save(path, keep=5)
    damage(path, b"\x03\x77\x66")
    with pytest.raises(pyws.StoreCorruptError, match=r"'u'.*version=2"):
        pyws.load(path)
    with pytest.raises(pyws.StoreCorruptError, match=r"'u'.*version=2"):
        pyws.load(path, mmap=True)
    assert pyws.load(path, version=2, verify=True).attrs["mark"] == "mark 2"
    path.write_bytes(path.read_bytes().replace(b"mark 1", b"mark ?"))
    ws.save()
    assert [each.number for each in pyws.history(path)] == [2, 3, 4]


def test_going_back_evicts_the_abandoned_versions_first(path):
    ws = pyws.Workspace()
    for _ in range(3):
        ws.save(path, keep=3)
    ws, kept = pyws.load(path, version=1), []
    for _ in range(3):
        ws.save()
        kept.append([each.number for each in pyws.history(path)])
        ws = pyws.load(path)
    assert kept == [[1, 3, 4], [1, 4, 5], [4, 5, 6]]


@pytest.mark.parametrize("seed", range(10))
def test_every_kept_version_stays_as_it_was_saved_whichever_others_go(path, seed):
    rng, ws, saved = np.random.default_rng(FIRST_SEED + seed), pyws.Workspace(), {}
    ws.arrays.update(u=np.zeros(80_000), small=np.ones(3))
    for number in range(1, 40):
        start = rng.integers(80_000)
        ws.arrays["u"][start : start + rng.choice([1, 40_000])] = rng.choice([0, number])
        ws.save(path, keep=int(rng.integers(2, 7)))
        saved[number], numbers = ws.arrays["u"].copy(), [each.number for each in pyws.history(path)]
        assert all(np.array_equal(pyws.load(path, version=each).arrays["u"], saved[each]) for each in numbers)
        if rng.random() < 0.3:
            known._by_stamp.clear()  # as in a new process
            ws = pyws.load(path, version=rng.choice(numbers))


@pytest.mark.parametrize("padding", [0, 5000], ids=["second copy in the header", "second copy behind it"])
def test_a_lost_sector_costs_only_the_versions_that_use_it(path, padding):
    ws = pyws.Workspace()
    for step in range(1, 5):
        ws.arrays["u"], ws.attrs["padding"] = np.full(2000, step), "x" * padding
        ws.save(path, keep=6)
    whole = path.read_bytes()
    for start in range(0, len(whole), 4096):
        path.write_bytes(whole[:start] + bytes(len(whole[start : start + 4096])) + whole[start + 4096 :])
        known._by_stamp.clear()
        loadable = []
        for step in range(1, 5):
            with contextlib.suppress(pyws.StoreCorruptError):
                assert (pyws.load(path, version=step).arrays["u"] == step).all()
                loadable.append(step)
        assert len(loadable) >= (4 if start < 8192 else 2)
        ws.save()
        ws.save()
        assert [pyws.load(path, version=step).arrays["u"][0] for step in [*loadable, 6]] == [*loadable, 4]
        path.write_bytes(whole)
        ws = pyws.load(path)


def test_a_file_that_is_cut_short_keeps_its_earlier_versions(path):
    ws = pyws.Workspace()
    for step in range(1, 4):
        ws.arrays["u"] = np.full(50_000, step)
        ws.save(path, keep=5)
    os.truncate(path, 1_000_000)
    with pytest.raises(pyws.StoreCorruptError, match="version=2"):
        pyws.load(path)
    with pytest.raises(pyws.StoreCorruptError, match="truncated"):
        pyws.open(path, "a")
    pyws.load(path, version=1).save()
    assert [pyws.load(path, version=each.number).arrays["u"][0] for each in pyws.history(path)][::2] == [1, 1]


def calls_made_by(act):
    with cProfile.Profile() as profile:
        act()
    return sum(entry.callcount for entry in profile.getstats())


def test_the_work_of_a_save_does_not_grow_with_the_versions_kept(path):
    ws, calls = pyws.Workspace(), []
    ws.arrays.update({f"a{index}": np.ones(8) for index in range(20)})
    for step in range(300):
        ws.arrays["a0"][0] = step
        calls.append(calls_made_by(lambda: ws.save(path, keep=200)))
    assert np.median(calls[190:200]) < 1.2 * np.median(calls[15:25]) > np.median(calls[-10:]) / 1.3


def test_the_work_of_a_save_follows_the_number_of_partly_changed_arrays(tmp_path):
    def calls(count):
        ws = pyws.Workspace()
        ws.arrays.update({f"a{index}": np.full(17_000, 1 + index) for index in range(count)})
        ws.save(tmp_path / str(count))
        for array in ws.arrays.values():
            array[-1] += 1
        return calls_made_by(ws.save) + calls_made_by(ws.save)

    assert calls(300) < 11 * calls(30)


def test_blocks_of_zeros_take_no_space_and_read_back_every_way(path):
    ws = pyws.Workspace()
    ws.arrays.update(empty=np.zeros(4 * MIB), sparse=np.zeros(4 * MIB), small=np.zeros(1000))
    ws.arrays["sparse"][MIB] = 1
    ws.save(path)
    assert path.stat().st_size < 300 * KIB
    store = pyws.open(path)
    for arrays in pyws.load(path).arrays, pyws.load(path, mmap=True).arrays, store, {n: store.read(n) for n in store}:
        assert [np.flatnonzero(array).tolist() for array in arrays.values()] == [[], [MIB], []]
    with pyws.open(path, "a") as store:
        store.write("empty", 5, 1)
        store.append("sparse", [1])
        store.append("small", [1])
    assert [np.flatnonzero(array).tolist() for array in pyws.open(path).values()] == [[5], [MIB, 4 * MIB], [1000]]


def test_a_save_that_does_not_wait_holds_the_state_of_its_call_and_keeps_its_order(path, ws, monkeypatch):
    ws, disk = ws(), threading.Semaphore(0)
    ws.save(keep=9)
    monkeypatch.setattr(*system_call("fdatasync"), lambda fd: disk.acquire(timeout=60))
    futures = []
    for step in range(1, 4):
        ws.arrays["u"][0], ws.attrs["list"] = step, [step]
        futures.append(ws.save(wait=False))
        ws.arrays["u"][0] = ws.attrs["list"][0] = -1
        assert not futures[-1].done()
        disk.release(2)
    assert [future.result() for future in futures] == [None] * 3
    assert [(pyws.load(path, version=n).arrays["u"][0], pyws.history(path)[n].attrs) for n in (-3, -2, -1)] == [
        (step, {"list": [step]}) for step in (1, 2, 3)
    ]


@pytest.mark.parametrize("call", ["pwrite", "fdatasync"])
def test_a_failure_in_the_background_warns_and_is_in_the_future(path, ws, monkeypatch, call):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    (ws := ws()).save()
    monkeypatch.setattr(*system_call(call), fail)
    with pytest.warns(RuntimeWarning, match="failed"):
        future = ws.save(wait=False)
        [thread.join() for thread in threading.enumerate() if thread.name == "pyws save"]
    assert future.exception().filename == str(path)


@pytest.mark.filterwarnings("ignore:.*failed")
@pytest.mark.parametrize("wait", [True, False])
def test_a_failure_that_nobody_read_is_raised_by_the_next_save_after_its_work(path, ws, monkeypatch, wait):
    def fail(*_):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    (ws := ws()).save()
    monkeypatch.setattr(*system_call("fdatasync"), fail)
    ws.save(wait=False)
    ws.attrs["later"] = True
    with pytest.raises(OSError, match="Input/output"):
        ws.save(wait=wait)
    assert pyws.load(path).attrs["later"]
    ws.save()


@pytest.mark.parametrize(("then", "status"), [("", 1), (".exception()", 0)])
def test_a_failure_that_nobody_read_fails_the_exit(path, then, status):
    code = f"""
        limit(resource.RLIMIT_FSIZE, MIB)
        ws = pyws.Workspace()
        ws.arrays["u"] = np.ones(MIB)
        ws.save(sys.argv[1], wait=False){then}
        print("flushed", end="")
    """
    done = run_python(code, path, status=status)
    assert (done.stdout, "exiting with status 1" in done.stderr) == ("flushed", bool(status))


@pytest.mark.parametrize("length", [10, MIB], ids=["it fits", "it fails"])
def test_a_failure_that_nobody_read_fails_the_exit_of_a_forked_worker(path, length):
    code = """
        import multiprocessing
        def work():
            limit(resource.RLIMIT_FSIZE, MIB)
            (ws := pyws.Workspace()).arrays["u"] = np.ones(int(sys.argv[2]))
            ws.save(sys.argv[1], wait=False)
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        print(worker.exitcode)
    """
    assert int(run_python(code, path, length).stdout) == (length == MIB)


def test_a_finalizer_can_save_a_workspace_that_was_finalized_before_it(path):
    code = """
        import gc
        class Run:
            def __del__(self):
                self.ws.save(sys.argv[1])
        ws = pyws.Workspace()  # the older object is finalized first
        ws.arrays["u"], run = np.ones(5), Run()
        run.ws, run.cycle = ws, run
        del ws, run
        gc.collect()
    """
    assert run_python(code, path).stderr == ""
    assert pyws.load(path).arrays["u"].sum() == 5


@pytest.mark.parametrize("wait", [True, False])
def test_a_finalizer_can_save_while_the_interpreter_shuts_down(path, wait):
    code = f"""
        class Run:
            def __del__(self):
                assert sys.is_finalizing()
                self.ws.save(self.path, wait={wait})
        run = Run()
        run.ws, run.path = pyws.Workspace(), sys.argv[1]
        run.ws.state.update(u=(u := np.ones(3 * MIB)), view=u[1:], rng=np.random.default_rng(0), masked=np.ma.ones(2))
    """
    assert run_python(code, path).stderr == ""
    assert pyws.load(path).state["view"].sum() == 3 * MIB - 1


@pytest.mark.parametrize("when", ["save()", "import atexit; atexit.register(save)"])
def test_the_interpreter_waits_for_a_save(path, when):
    code = f"""
        import time
        setattr(*system_call("fdatasync"), lambda fd: time.sleep(0.1))
        ws = pyws.Workspace()
        ws.attrs["done"] = True
        save = lambda: ws.save(sys.argv[1], wait=False)
        {when}
    """
    run_python(code, path)
    assert pyws.load(path).attrs["done"]
