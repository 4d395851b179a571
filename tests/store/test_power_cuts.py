"""A power cut, simulated at every change to a file or its directory."""

import contextlib
import itertools
import os
import random
import sys

import numpy as np
import pytest

import pyws
from pyws._cli import files
from pyws._store import writer
from pyws._store.file import File
from tests.store.contents import create, everything_at, ramp
from tests.support import ROOT, system_call

NOTHING = None

pytestmark = pytest.mark.filterwarnings("ignore:.*one of .* two")


def apply(image, offset, data):
    if data is None:
        del image[offset:]
    else:
        image.extend(bytes(max(0, offset - len(image))))
        image[offset : offset + len(data)] = data


class Inode:
    def __init__(self, durable=b""):
        self.durable, self.pending = bytes(durable), []

    def image(self, changes):
        image = bytearray(self.durable)
        for change in changes:
            apply(image, *change)
        return image


class Disk:
    """What is durable, what is only written, and what a power cut may make of the two."""

    def __init__(self, path, lost_sync=None):
        self.path, self.lost_sync, self.random = path, lost_sync, random.Random(0)
        self.names = {str(path): Inode(path.read_bytes())} if path.exists() else {}
        self.at_path = [self.names.get(str(path))]  # what the name durably leads to, then what it has since
        self.allowed, self.seen, self.acknowledged = [], set(), self.recover(self.at_path[0] and path.read_bytes())

    def name(self, path, inode):
        self.names[path] = inode
        if path == str(self.path):
            self.at_path.append(inode)
        self.cut_power()

    def torn(self, offset, data):
        if not data:
            return [(offset, data)]
        cuts = sorted({0, len(data), *self.random.choices(range(len(data)), k=3)})
        pieces = [(offset + start, data[start:stop]) for start, stop in itertools.pairwise(cuts)]
        # The file may also have grown without its data arriving.
        grown = [(offset + len(data), b"")] * self.random.randrange(2)
        return grown + [piece for piece in pieces if self.random.randrange(2)]

    def outcomes(self, pending):
        yield from ([], pending, pending[-1:], pending[:-1], pending[1:])
        for _ in range(5 * bool(pending)):
            kept = self.random.sample(pending, self.random.randint(1, len(pending)))
            yield [piece for change in kept for piece in (self.torn(*change) if self.random.randrange(2) else [change])]

    def recover(self, image):
        recovered = self.path.with_suffix(".recovered")
        recovered.unlink(missing_ok=True)
        recovered.write_bytes(image or b"")
        if not pyws.load(recovered, missing_ok=True).attrs:
            return NOTHING
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(pyws.StoreUnusableError):  # without locks
            patch.setattr(writer, "File", UnsyncedFile)
            pyws.open(recovered, "a").close()
        return everything_at(recovered)

    def cut_power(self):
        for inode in self.at_path:
            for image in [bytes(inode.image(each)) for each in self.outcomes(inode.pending)] if inode else [b""]:
                if hash(image) not in self.seen:
                    self.seen.add(hash(image))
                    self.allowed.append(self.recover(image))

    @contextlib.contextmanager
    def step(self):
        """Each cut inside must give the state before or the one after, and each cut after it the latter."""
        self.allowed = []
        yield
        before, self.acknowledged = self.acknowledged, everything_at(self.path)
        assert all(state in (before, self.acknowledged) for state in self.allowed)
        self.allowed, self.seen = [], set()
        self.cut_power()
        assert all(state == self.acknowledged for state in self.allowed)

    def file_class(disk):
        class SimulatedFile(File):
            def _open(self, path, flags):
                descriptor = super()._open(path, flags)
                if not disk.names.get(path):
                    disk.name(path, Inode())
                self.inode = disk.names[path]
                return descriptor

            def record(self, *change):
                self.inode.pending.append(change)
                disk.cut_power()

            def notice_other_writes(self):
                real, known = self.read(0, 1 << 24), self.inode.image(self.inode.pending)
                for offset in range(0, len(real), 512) if real != known else ():
                    if real[offset : offset + 512] != known[offset : offset + 512]:
                        assert self.has_created, "a change went past the File"
                        self.inode.pending.append((offset, real[offset : offset + 512]))

            has_created = False

            def reserve_zeros(self, offset, length):
                self.has_created = True
                super().reserve_zeros(offset, length)

            def write(self, offset, data):
                self.notice_other_writes()
                super().write(offset, data)
                self.record(offset, bytes(data))

            def truncate(self, size):
                super().truncate(size)
                self.record(size, None)

            def sync(self):
                self.notice_other_writes()
                disk.cut_power()
                is_slot = bool(self.inode.pending) and self.inode.pending[-1][0] == 4096
                caller = sys._getframe(1).f_code.co_name
                if disk.lost_sync != ("start" if caller == "_begin" else "slot" if is_slot else "data"):
                    self.inode.durable, self.inode.pending = self.inode.image(self.inode.pending), []

            def _rename(self, source, target):
                super()._rename(source, target)
                disk.name(target, disk.names.pop(source))

            def _unlink(self, path):
                super()._unlink(path)
                disk.name(path, None)

            def _sync_directory(self):
                if disk.lost_sync != "directory":
                    del disk.at_path[:-1]

        return SimulatedFile


class UnsyncedFile(File):
    def sync(self):
        pass


TRANSACTIONS = [
    lambda store: store.update(a=ramp(3000), b=ramp(10)),
    create,
    *[lambda store, n=n: store.append("log", ramp(100, n)) for n in range(4)],
    *[lambda store, n=n: store.update(a=ramp(3000, n)) for n in range(1, 4)],
    lambda store: store.pop("made"),
    lambda store: store.update(big=ramp(70_000), last=ramp(5000)),
    lambda store: store.write("big", slice(40_000, 40_010), 7),
    lambda store: store.append("big", ramp(9)),
    lambda store: store.__delitem__("big"),  # leaves a hole, into which `last` is moved
    create,
    lambda store: store.update(sparse=np.where(ramp(70_000) < 66_000, 0, 1).astype("i4")),
    lambda store: store.attrs.update(long="x" * 5000),  # the catalogue's second copy no longer fits in the header
    lambda store: store.clear(),
]


@pytest.fixture
def simulate(path, monkeypatch):
    def start(lost_sync=None):
        disk = Disk(path, lost_sync)
        monkeypatch.setattr(writer, "File", disk.file_class())
        return disk

    return start


def run_transactions(disk, reopen=False):
    with contextlib.ExitStack() as stack:
        store = None
        for number, transaction in enumerate(TRANSACTIONS):
            with disk.step():
                store = stack.enter_context(pyws.open(disk.path, "a")) if reopen or store is None else store
                transaction(store)
                store.attrs["step"] = number
                store.close() if reopen else store.commit()


@pytest.mark.parametrize("reopen", [False, True])
def test_a_power_cut_at_any_write_leaves_the_old_commit_or_the_new(simulate, reopen):
    run_transactions(simulate(), reopen)


@pytest.mark.parametrize("lost_sync", ["start", "data", "slot", "directory"])
def test_the_simulator_fails_without_any_one_kind_of_sync(simulate, lost_sync):
    with pytest.raises((AssertionError, pyws.StoreCorruptError)):
        run_transactions(simulate(lost_sync))


def save_step(ws, path, step, **options):
    ws.arrays.setdefault("u", ramp(70_000))[step * 20_000 % 70_000] = -step
    ws.attrs["step"], ws.state["nested"] = step, {1: [ramp(3, step), ws.arrays["u"][:4]]}
    return ws.save(path, **options)


def test_saves_with_history_an_upgrade_and_a_compaction_survive_a_power_cut(path, simulate):
    path.write_bytes((ROOT / "tests/fixtures/workspace-v1.pyws").read_bytes())
    disk, ws = simulate(), pyws.load(path)
    for step in range(4):
        with disk.step():
            future = save_step(ws, path, step, keep=2, wait=step % 2 == 0)
            assert future is None or future.result() is None
    with disk.step():
        files.compact(str(path), False)


def test_compressed_and_tagged_saves_survive_a_power_cut(path, simulate):
    pytest.importorskip("numcodecs")
    disk, ws = simulate(), pyws.Workspace()
    for step, options in enumerate([{"tag": "best"}, {"compress": True}, {}, {"tag": "best"}, {"compress": False}]):
        with disk.step():
            save_step(ws, path, step, **options)


def test_an_array_that_is_filled_across_commits_survives_a_power_cut(path, simulate):
    disk = simulate()
    with pyws.open(path, "a") as store:
        made = store.create("made", (4, 20_000), "i4")
        for row in range(4):
            with disk.step():
                made[row], store.attrs["step"] = row + 1, row
                store.commit() if row < 3 else store.close()
    assert pyws.open(path)["made"][:, 0].tolist() == [1, 2, 3, 4]


def test_a_save_on_a_mount_without_locks_survives_a_power_cut(path, simulate, no_locks):
    disk, ws = simulate(), pyws.Workspace()
    for step in range(1, 4):
        with disk.step():
            save_step(ws, path, step, keep=2)


@pytest.mark.parametrize("killed", ["first commit", "compaction"])
def test_the_next_writer_makes_up_for_a_kill_before_a_directory_sync(path, simulate, killed):
    disk, ws = simulate(), pyws.Workspace()
    if killed == "compaction":
        save_step(ws, path, 1)
    disk.lost_sync = "directory"
    files.compact(str(path), False) if killed == "compaction" else save_step(ws, path, 1)
    disk.lost_sync = None
    save_step(ws, path, 2)
    disk.allowed, disk.seen = [], set()
    disk.cut_power()
    assert all(state == everything_at(path) for state in disk.allowed)


def test_the_directory_that_is_synced_is_the_files(path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        *system_call("fsync"), lambda fd: synced.append(os.path.samestat(os.fstat(fd), path.parent.stat()))
    )
    with pyws.open(path, "x") as store:
        store["a"] = np.ones(1)
    assert synced == [True]
