"""Power cuts, simulated at every write, and real kills."""

import contextlib
import errno
import itertools
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pyws
from pyws._store import writer
from pyws._store.file import File
from tests.store.contents import contents, contents_at, write
from tests.support import MIB, native_memory, run_python

NOTHING = {}, {}


def apply(image, offset, data):
    if data is None:
        del image[offset:]
    else:
        image.extend(bytes(max(0, offset - len(image))))
        image[offset : offset + len(data)] = data


class Disk:
    """What is durable, what is only written, and what a power cut may make of the two."""

    def __init__(self, path, lost_sync=None):
        self.path, self.lost_sync = path, lost_sync
        self.durable, self.pending = bytearray(), []
        self.allowed = [NOTHING]
        self.random, self.images_checked = random.Random(0), 0

    def cached(self):
        image = bytearray(self.durable)
        for change in self.pending:
            apply(image, *change)
        return image

    def record(self, offset, data):
        self.pending.append((offset, data))
        self.cut_power()

    def notice_mapped_writes(self):
        real, known = self.path.read_bytes(), self.cached()
        for offset in range(0, len(real), 512):
            if real[offset : offset + 512] != known[offset : offset + 512]:
                self.pending.append((offset, real[offset : offset + 512]))

    def torn(self, offset, data):
        if data is None:
            return [(offset, data)]
        cuts = sorted({0, len(data), *self.random.choices(range(len(data)), k=3)})
        pieces = [(offset + start, data[start:stop]) for start, stop in itertools.pairwise(cuts)]
        # The file may also have grown without its data arriving.
        grown = [(offset + len(data), b"")] * self.random.randrange(2)
        return grown + [piece for piece in pieces if self.random.randrange(2)]

    def outcomes(self):
        yield from ([], self.pending, self.pending[-1:], self.pending[:-1], self.pending[1:])
        for _ in range(6 * bool(self.pending)):
            kept = self.random.sample(self.pending, self.random.randint(1, len(self.pending)))
            yield [piece for change in kept for piece in (self.torn(*change) if self.random.randrange(2) else [change])]

    def cut_power(self):
        for changes in self.outcomes():
            image = bytearray(self.durable)
            for change in changes:
                apply(image, *change)
            recovered = self.path.with_suffix(".recovered")
            recovered.write_bytes(image)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(writer, "File", UnsyncedFile)
                with pyws.open(recovered, "a") as store:
                    store.verify()
                    assert contents(store) in self.allowed
            self.images_checked += 1

    def file_class(disk):
        class SimulatedFile(File):
            def write(self, offset, data):
                disk.notice_mapped_writes()
                super().write(offset, data)
                disk.record(offset, bytes(data))

            def truncate(self, size):
                super().truncate(size)
                disk.record(size, None)

            def sync(self):
                disk.notice_mapped_writes()
                disk.cut_power()
                if sys._getframe(1).f_code.co_name != disk.lost_sync:
                    disk.durable, disk.pending = disk.cached(), []

        return SimulatedFile


class UnsyncedFile(File):
    def sync(self):
        pass


def ramp(length, start=0):
    return np.arange(start, start + length, dtype="i4")


def create(store):
    store.create("made", 700, "i4")[:] = ramp(700, 5)


TRANSACTIONS = [
    lambda store: store.update(a=ramp(3000), b=ramp(10)),
    create,
    *[lambda store, n=n: store.append("log", ramp(100, n)) for n in range(4)],
    lambda store: store.attrs.update(step=1),
    *[lambda store, n=n: store.update(a=ramp(3000, n)) for n in range(1, 5)],
    lambda store: store.pop("made"),
    lambda store: store.update(big=ramp(30_000), last=ramp(5000)),
    lambda store: store.__delitem__("big"),  # leaves a hole, into which `last` is moved
    create,
    lambda store: store.clear(),
]


def simulate(path, monkeypatch, lost_sync=None, reopen=False):
    disk = Disk(path, lost_sync)
    monkeypatch.setattr(writer, "File", disk.file_class())
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(pyws.open(path, "x"))
        for transaction in TRANSACTIONS:
            transaction(store)
            disk.allowed.append(contents(store))
            store.commit()
            del disk.allowed[0]
            disk.cut_power()
            if reopen:
                store.close()
                store = stack.enter_context(pyws.open(path, "a"))
    return disk


@pytest.mark.parametrize("reopen", [False, True])
def test_a_power_cut_at_any_write_leaves_the_old_commit_or_the_new(path, monkeypatch, reopen):
    assert simulate(path, monkeypatch, reopen=reopen).images_checked > 800


@pytest.mark.parametrize("lost_sync", ["commit", "_write_slot", "__init__"])
def test_the_simulator_fails_without_any_one_sync(path, monkeypatch, lost_sync):
    with pytest.raises((AssertionError, pyws.StoreCorruptError)):
        simulate(path, monkeypatch, lost_sync)


def test_a_new_file_has_its_directory_synced(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(Path(os.readlink(f"/proc/self/fd/{fd}"))))
    write(path, a=ramp(1))
    assert synced == [path.parent]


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

        def call(*arguments, real=getattr(os, name)):  # noqa: B008
            if next(counter) >= after:
                raise OSError(number, os.strerror(number))
            return real(*arguments)

        monkeypatch.setattr(os, name, call)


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
