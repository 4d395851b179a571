"""The macOS layer, on macOS or in a build with PYWS_SYSTEM=darwin."""

import errno
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pyws
from pyws._system import memory, mounts
from tests.store.contents import contents_at, write
from tests.support import ROOT, needs_linux, python_command

if memory.LAYER == "darwin":
    from pyws._system import apple

on_this_layer = pytest.mark.skipif(memory.LAYER != "darwin", reason="needs the macOS layer")


def failing_with(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_the_layer_is_the_one_that_was_asked_for():
    assert (os.environ.get("PYWS_SYSTEM") or sys.platform) == memory.LAYER


def test_an_unknown_layer_stops_the_build():
    if not (ROOT / "setup.py").exists():
        pytest.skip("needs the source")
    environment = os.environ | {"PYWS_SYSTEM": "macos"}
    done = subprocess.run([sys.executable, "setup.py"], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "darwin" in done.stderr) == (1, 1, True)


@on_this_layer
def test_every_sync_reaches_the_medium(path, monkeypatch):
    synced = []
    monkeypatch.setattr(apple, "full_sync", lambda fd: synced.append(os.fstat(fd).st_ino))
    monkeypatch.setattr(os, "fsync", failing_with(errno.EIO))
    write(path, a=[1])
    ws = pyws.Workspace(policy_location="MMAP", temp_file_path=(scratch := path.with_name("scratch")))
    assert synced == [each.stat().st_ino for each in (path, path, path, path.parent, scratch)]
    ws.destroy()


@on_this_layer
@pytest.mark.parametrize("number", ["ENOTSUP", "ENOTTY", "EINVAL"])
def test_fsync_serves_a_file_system_without_a_full_sync(path, monkeypatch, number):
    synced = []
    monkeypatch.setattr(apple, "full_sync", failing_with(getattr(errno, number)))
    monkeypatch.setattr(os, "fsync", synced.append)
    write(path, a=[1])
    assert len(synced) == 4


@on_this_layer
def test_a_full_sync_that_fails_is_not_covered_up_by_fsync(path, monkeypatch):
    write(path, a=[1])
    before = contents_at(path)
    monkeypatch.setattr(apple, "full_sync", failing_with(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        write(path, a=[2])
    assert contents_at(path) == before


@on_this_layer
def test_a_file_whose_name_the_kernel_cannot_tell_is_reopened_by_its_path(path, monkeypatch):
    monkeypatch.setattr(apple, "path_of", failing_with(errno.ENOENT))
    write(path, a=[1])
    assert pyws.open(path)["a"].tolist() == [1]


@on_this_layer
def test_a_writer_whose_file_is_deleted_gets_an_error_that_says_so(path):
    write(path, a=[1])
    with pyws.open(path, "a") as store:
        path.unlink()
        with pytest.raises(OSError, match="deleted while open") as caught:
            store.create("made", 10)
        store.rollback()
    assert caught.value.filename == str(path)


@on_this_layer
def test_on_a_network_mount_a_file_is_saved_whole_and_never_changed_in_place(path, monkeypatch, request):
    monkeypatch.setattr(apple, "remote_type", lambda device: "smbfs")
    mounts.why_locks_are_local.cache_clear()
    request.addfinalizer(mounts.why_locks_are_local.cache_clear)
    write(path, "w", a=np.arange(9))
    with pytest.raises(OSError, match="smbfs"):
        write(path, "a", b=[1])
    assert pyws.open(path)["a"].tolist() == list(range(9))


@on_this_layer
@needs_linux
def test_built_on_linux_it_makes_no_call_that_macos_lacks(tmp_path):
    if not shutil.which("strace") or subprocess.run(["strace", "true"], capture_output=True).returncode:
        pytest.skip("needs strace")
    code = """
        os.chdir(sys.argv[1])
        np._core.multiarray._set_madvise_hugepage(False)
        import threadpoolctl  # it looks for /proc only where the platform is Linux
        os.path.exists("START")
        with pyws.trace():
            for fields in ({}, {"policy_location": "MMAP", "temp_file_path": "."}):
                ws = pyws.Workspace(**fields)
                for _ in range(3):
                    arrays = [ws(np.ones)(MIB), ws(np.zeros)(8 * MIB), ws(np.ones)(MIB)][2:]
                    ws.trim()
        ws.arrays["a"] = pyws.fused(lambda x: 2 * x + 1)(arrays[0])
        pyws.get_affinity_manager().touch(ws.arrays["a"])
        pyws.get_affinity_manager().get_number_of_devices()
        ws.save("saved")
        with pyws.open("saved", "a") as store:
            store.create("made", MIB)
        os.path.exists("STOP")
    """
    calls = "trace=%file,%memory,fallocate,fdatasync,sync_file_range,sched_getaffinity,sched_setaffinity"
    command = ["strace", "--follow-forks", "-e", calls, "-o", tmp_path / "calls", *python_command(code, tmp_path)]
    subprocess.run(command, check=True, timeout=300)
    made = (tmp_path / "calls").read_text().partition("START")[2].partition("STOP")[0]
    made = re.sub(r"/proc/self/(fd/|statm)|fallocate\(\d+, FALLOC_FL_KEEP_SIZE", "", made)  # the stand-ins
    lacking = r"/proc/|/sys/(fs|devices/system/node)|O_TMPFILE|fallocate\(|fdatasync|sync_file|sched_|mbind|mempolicy"
    assert "MAP_FIXED|MAP_ANONYMOUS" in made and "PUNCH_HOLE" in made
    assert [line for line in made.splitlines() if re.search(rf"{lacking}|MADV_(?!RANDOM|DONTNEED)", line)] == []
