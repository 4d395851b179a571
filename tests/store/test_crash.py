"""Real kills, and disks that are full or failing."""

import errno
import itertools
import os
import random
import signal
import time

import numpy as np
import pytest

import pyws
from tests.store.contents import contents, contents_at, create, ramp, write
from tests.support import MIB, native_memory, run_python, system_call


def commit_for_ever(path, acknowledge):
    with pyws.open(path, "a") as store:
        for step in itertools.count(store.attrs.get("step", 0) + 1):
            store["state"] = np.full(1 + step * 7919 % 30_000, step)
            store.create("made", 100, int)[:] = step
            store.append("log", [step])
            store.attrs["step"] = step
            store.commit()
            os.write(acknowledge, b"%12d" % step)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_two_hundred_kills_lose_no_acknowledged_commit(path):
    instants = random.Random(0)
    for _ in range(200):
        reader, acknowledge = os.pipe()
        if not (child := os.fork()):
            try:
                commit_for_ever(path, acknowledge)
            finally:
                os._exit(1)
        os.close(acknowledge)
        with open(reader, "rb") as acknowledgements:
            first = acknowledgements.read(12)
            time.sleep(instants.uniform(0, 0.006))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            acknowledged = int((first + acknowledgements.read())[-12:])
        with pyws.open(path) as store:
            store.verify()
            step = store.attrs["step"]
            assert step - acknowledged in (0, 1)
            assert set(store["state"]) == set(store["made"]) == {step}
            assert np.array_equal(store["log"], np.arange(1, step + 1))


def failing(monkeypatch, calls, number, after):
    """From call number `after` on, these system calls fail."""
    counter = itertools.count()
    for name in calls:

        def call(*arguments, real=getattr(*system_call(name))):  # noqa: B008
            if next(counter) >= after:
                raise OSError(number, os.strerror(number))
            return real(*arguments)

        monkeypatch.setattr(*system_call(name), call)


def test_a_full_disk_at_any_call_names_the_path_and_leaves_a_whole_commit(path):
    for after in itertools.count():
        write(path, "w", a=ramp(100), log=ramp(5))
        states = [contents_at(path)]
        with pytest.MonkeyPatch.context() as patch:
            failing(patch, ("pwrite", "posix_fallocate", "fdatasync"), errno.ENOSPC, after)
            try:
                with pyws.open(path, "a") as store:
                    store["a"] = ramp(600_000)
                    create(store)
                    store.append("log", ramp(9))
                    states.append(contents(store))
                break
            except OSError as error:
                assert (error.errno, error.filename) == (errno.ENOSPC, str(path))
                assert isinstance(error, pyws.OutOfMemoryError)
        assert contents_at(path) in states
    assert after > 8


@native_memory
def test_a_file_size_limit_is_an_exception_and_the_writer_goes_on(path):
    code = """
        limit(resource.RLIMIT_FSIZE, MIB)
        with pyws.open(sys.argv[1], "a") as store:
            for fail in (lambda: store.update(big=np.ones(MIB)), lambda: store.create("big", MIB)):
                try:
                    fail()
                except OSError as error:
                    print(error)
            store["small"] = np.ones(3)
    """
    assert run_python(code, path).stdout.count(str(path)) == 2
    assert list(contents_at(path)[0]) == ["small"]
    assert path.stat().st_size < MIB // 8


def test_after_a_failed_sync_the_handle_refuses_to_write(path):
    write(path, a=ramp(1))
    before = contents_at(path)
    with pytest.raises(OSError, match="sync failed"), pyws.open(path, "a") as store:
        store["a"] = ramp(2)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="Input/output"):
            failing(patch, ["fdatasync"], errno.EIO, 0)
            store.commit()
    assert contents_at(path) == before


@pytest.mark.parametrize("call", ["pwrite", "fdatasync", "fsync"])
def test_a_kill_during_the_first_save_never_looks_like_an_empty_save(tmp_path, call):
    code = """
        real, calls = getattr(*system_call(sys.argv[2])), iter(range(int(sys.argv[3]), -1, -1))
        setattr(*system_call(sys.argv[2]), lambda *arguments: real(*arguments) if next(calls) else os._exit(9))
        ws = pyws.Workspace()
        ws.arrays["u"] = np.ones(9)
        ws.save(sys.argv[1])
        os._exit(9)
    """
    for calls in range({"pwrite": 5, "fdatasync": 3, "fsync": 1}[call]):
        run_python(code, path := tmp_path / str(calls), call, calls, status=9)
        if not pyws.load(path, missing_ok=True).arrays:
            for use in (pyws.load, pyws.history, contents_at):
                with pytest.raises(pyws.StoreCorruptError, match=r"nothing was saved|empty"):
                    use(path)
        pyws.Workspace().save(path)
