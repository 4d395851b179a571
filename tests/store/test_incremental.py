"""Saves that write only what changed, keep history, and finish in the background."""

import errno
import threading
import time

import numpy as np
import pytest

import pyws
from pyws._cli import files
from tests.store.contents import damage, everything_at, transferred, write
from tests.support import KIB, MIB, mapping_count, run_python, system_call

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
        back = pyws.load(path, verify=True)
        assert np.array_equal(back.arrays["u"], ws.arrays["u"]) and not back.arrays["u"].flags.owndata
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
            before, back = mapping_count(), pyws.load(path, verify=True).arrays["u"]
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
        pyws.load(path, verify=True)
    with pytest.raises(pyws.StoreCorruptError, match="'u'"):
        pyws.load(path, mmap=False)
    assert pyws.load(path, version=2, verify=True).attrs["mark"] == "mark 2"
    path.write_bytes(path.read_bytes().replace(b"mark 1", b"mark ?"))
    ws.save()
    assert [each.number for each in pyws.history(path)] == [2, 3, 4]


def test_without_mmap_no_tie_to_the_file_is_left(path, ws):
    ws().save()
    u = pyws.load(path, mmap=False).arrays["u"]
    path.write_bytes(b"")
    u[0] = 1
    assert u[-1] == 2 * MIB - 1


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
