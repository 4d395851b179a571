"""Mounts without working locks, containers, and handing stores to other processes."""

import contextlib
import errno
import os
import pickle
import shutil
import subprocess
import threading

import numpy as np
import pytest

import pyws
from pyws._cli import files
from pyws._system import mounts
from pyws._system.current import system
from tests.store.contents import contents_at, everything_at, ramp, write
from tests.support import linux_layer_only, on_thread, run_python, system_call


def test_without_locks_saves_replace_the_file_and_arrays_never_change(path, no_locks):
    ws, held = pyws.Workspace(), []
    for step in range(4):
        ws.arrays["u"] = np.full(50_000, step)
        ws.save(path, keep=2 if step < 3 else 1)
        held += [pyws.open(path)["u"], pyws.load(path).arrays["u"]]
        assert [each.number for each in pyws.history(path)] == [[1], [1, 2], [2, 3], [4]][step]
        assert len(everything_at(path)) == len(pyws.history(path))
    path.write_bytes(b"")  # as a writer on another host may
    assert [array[-1] for array in held] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert list(path.parent.iterdir()) == [path]


def test_without_locks_two_writers_each_leave_a_whole_file_and_the_rest_is_refused(path, no_locks):
    with pyws.open(path, "w") as first, pyws.open(path, "w") as second:
        first["a"], second["b"] = ramp(9), ramp(8)
        second.commit()
        assert list(contents_at(path)[0]) == list(second) == ["b"]
        with pytest.raises(OSError, match="no working locks"):
            second["c"] = ramp(1)
    assert list(contents_at(path)[0]) == ["a"]
    for in_place in (lambda: pyws.open(path, "a"), lambda: files.compact(path, False)):
        with pytest.raises(OSError, match="no working locks") as caught:
            in_place()
        assert caught.value.filename == str(path)


@linux_layer_only("it reads /proc/self/mountinfo")
@pytest.mark.parametrize(
    ("mount", "cause"),
    [
        ("nfs server:/x rw,vers=3,nolock,local_lock=all", "local_lock=all"),
        ("lustre 10.0.0.1@tcp:/x rw,localflock", "localflock"),
        ("fuse.sshfs host: rw", "fuse.sshfs"),
        ("fuse /disk rw", "fuse"),
        ("fuse.brand_new store rw", "fuse.brand_new"),
        ("virtiofs share rw", "virtiofs"),
        ("9p share rw", "9p"),
        ("lustre 10.0.0.1@tcp:/x rw,flock", None),
        ("xfs /dev/b rw", None),
        ("nfs4 server:/x rw,local_lock=none", None),
    ],
)
def test_locks_are_trusted_only_on_a_mount_where_they_are_known_to_work(tmp_path, monkeypatch, mount, cause):
    (table := tmp_path / "mountinfo").write_text(
        f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:77 / /x rw shared:1 - {mount}\n"
    )
    monkeypatch.setattr(system, "MOUNT_TABLE", table)
    assert mounts.why_locks_are_local.__wrapped__(os.makedev(0, 77)) == cause


def test_without_locks_a_save_notices_a_commit_that_came_while_it_wrote(path, no_locks, monkeypatch):
    ours, theirs = pyws.load(path, missing_ok=True), pyws.load(path, missing_ok=True)
    theirs.attrs["by"] = "them"

    def overtake(fd):
        monkeypatch.setattr(*system_call("fdatasync"), lambda fd: None)
        on_thread(theirs.save)

    monkeypatch.setattr(*system_call("fdatasync"), overtake)
    with pytest.raises(pyws.StoreConflictError):
        ours.save()
    assert (pyws.load(path).attrs["by"], list(path.parent.iterdir())) == ("them", [path])


@pytest.fixture
def two_hosts(tmp_path):
    """Two FUSE mounts of one folder, each with its own locks."""
    with contextlib.ExitStack() as stack:
        for name in "disk", "a", "b":
            (tmp_path / name).mkdir()
        for host in "a", "b":
            mount = ["bindfs", "--no-allow-other", "-o", "attr_timeout=0,entry_timeout=0", "disk", host]
            if not shutil.which("bindfs") or subprocess.run(mount, cwd=tmp_path).returncode:
                pytest.skip("needs bindfs, and the right to mount")
            stack.callback(subprocess.run, ["fusermount", "-u", "-z", host], cwd=tmp_path)
        mounts.why_locks_are_local.cache_clear()  # a device's number is reused
        stack.callback(mounts.why_locks_are_local.cache_clear)
        yield tmp_path / "a/run.pyws", tmp_path / "b/run.pyws"


@linux_layer_only("it reads the table of mounts")
def test_two_hosts_on_fuse_lose_no_commit(two_hosts):
    first, second = (pyws.load(path, missing_ok=True) for path in two_hosts)
    first.save()
    with pytest.raises(pyws.StoreConflictError):
        second.save()
    with pytest.raises(OSError, match=r"cannot change it in place.*fuse"):
        pyws.open(two_hosts[1], "a")


def test_compact_works_where_the_owner_is_unknown(path, monkeypatch):
    def unmapped(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    write(path, a=ramp(3))
    path.chmod(0o640)
    monkeypatch.setattr(os, "fchown", unmapped)
    assert (files.compact(path, False), path.stat().st_mode & 0o777) == (0, 0o640)


def test_a_writer_waits_for_the_lock_only_with_a_timeout(path):
    first = pyws.open(path, "a")
    with pytest.raises(pyws.StoreLockedError, match=r"waited 0\.02 s"):
        pyws.open(path, "a", timeout=0.02)
    threading.Timer(0.05, first.close).start()
    pyws.Workspace().save(path, timeout=60)
    with pytest.raises(ValueError, match="timeout"):
        pyws.open(path, "a", timeout=-1)


def test_a_reader_pickles_as_its_commit_while_it_stays_open(path):
    write(path, a=ramp(50_000))
    sender = pyws.open(path)
    message = pickle.dumps(sender)
    for step in range(1, 6):
        write(path, a=ramp(50_000, step))
    assert len(message) < 300
    assert (
        run_python("import pickle; print(pickle.loads(bytes.fromhex(sys.argv[1]))['a'][0])", message.hex()).stdout
        == "0\n"
    )
    sender.close()
    with pytest.raises(OSError, match="is gone"):
        pickle.loads(message)
    message = pickle.dumps(sender := pyws.open(path))
    path.unlink()
    write(path, a=ramp(1))
    with pytest.raises(OSError, match="another file"):
        pickle.loads(message)


def test_without_locks_a_finalizer_can_save_while_the_interpreter_shuts_down(path):
    code = """
        from pyws._store import pins
        pins.why_locks_are_local = "fuse".format
        class Saver:
            def __del__(self):
                self.ws.save(self.path)
        saver = Saver()
        saver.ws, saver.path = pyws.Workspace(), sys.argv[1]
        saver.ws.attrs["step"] = 1
    """
    assert (run_python(code, path).stderr, pyws.load(path).attrs["step"]) == ("", 1)
