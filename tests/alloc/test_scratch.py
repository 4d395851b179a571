import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import pyws
from pyws._alloc import scratch
from pyws._system.memory import FOLIO_SIZE, PAGE_SIZE, is_in_ram
from tests.support import (
    KIB,
    MIB,
    ROOT,
    descriptor_count,
    filled,
    linux_layer_only,
    native_memory,
    needs_linux,
    proc_file,
    run_python,
    start_python,
)


def in_file(path, **fields):
    return pyws.Workspace(policy_location="MMAP", temp_file_path=path, **fields)


@native_memory
@needs_linux
def test_four_gibibytes_of_temporaries_fit_under_a_data_limit_only_in_a_file(tmp_path):
    code = """
        reserved = GIB if "t" in sys.abiflags else 0  # by a free-threaded interpreter, as it starts
        limit(resource.RLIMIT_DATA, 512 * MIB + reserved)
        def compute():
            a = np.full(GIB // 8, 2.0)
            b, c, d = a + 1, a * 4, a - 1
            return np.dot(b, c) + d.sum()
        try:
            compute()
        except MemoryError:
            with pyws.workspace(policy_location="MMAP", temp_file_path=sys.argv[1]) as ws:
                print(compute() / (GIB // 8), ws.stats.peak_bytes // GIB)
    """
    assert run_python(code, tmp_path).stdout.split() == ["25.0", "4"]


def test_a_kill_leaves_no_unnamed_scratch_and_named_scratch_is_taken_over(tmp_path):
    code = """
        kept = [pyws.Workspace(policy_location="MMAP", temp_file_path=path) for path in sys.argv[1:]]
        arrays = [ws(np.ones)(MIB) for ws in kept]
        print(flush=True)
        input()
    """
    named = tmp_path / "named"
    with start_python(code, tmp_path, named) as process:
        process.stdout.readline()
        with pytest.raises(pyws.StoreLockedError, match="named"):
            in_file(named)
        process.kill()
    assert list(tmp_path.iterdir()) == [named]
    assert not in_file(named).zeros(MIB).any()
    assert list(tmp_path.iterdir()) == []


def test_named_scratch_holds_the_arrays_and_goes_with_its_workspace(path):
    path.touch()
    descriptors = descriptor_count()
    ws = in_file(path)
    array = ws(filled)(MIB, 0xA5)
    assert b"\xa5" * MIB in path.read_bytes()
    ws.destroy()
    assert (path.exists(), set(array)) == (False, {0xA5})
    del ws, array
    assert descriptor_count() == descriptors


def test_named_scratch_is_removed_at_exit_but_not_by_a_forked_child(path):
    code = """
        ws = pyws.workspace(policy_location="MMAP", temp_file_path=sys.argv[1])
        if os.fork():
            os.wait()
            assert os.path.exists(sys.argv[1])
    """
    run_python(code, path)
    assert not path.exists()


def test_a_workspace_can_be_replaced_by_one_in_the_same_file(path):
    made = [pyws.workspace(policy_location="MMAP", temp_file_path=path, replace=True) for _ in range(2)]
    assert (made[0] is not made[1], path.exists()) == (True, True)


def test_any_other_file_is_refused_and_left_as_it_was(path):
    path.write_text("thesis")
    for unusable in (path, path / "below", path.parent / "missing/file", f"{path.parent}/missing/", os.devnull):
        with pytest.raises(pyws.ConfigurationError, match="temp_file_path"):
            in_file(unusable)
    assert (path.read_text(), list(path.parent.iterdir())) == ("thesis", [path])


def test_disk_space_is_reserved_before_it_is_handed_out_and_again_after_a_trim(path):
    ws = in_file(path)
    for _ in range(2):
        array, pin = ws.empty(32 * MIB, np.uint8), ws.empty(MIB, np.uint8)
        assert path.stat().st_blocks * 512 >= 33 * MIB
        del array
        ws.trim()
        # A folio that is in use has no hole. Where a folio is a page, the mark's and the padding's pages are more.
        assert path.stat().st_blocks * 512 < pin.nbytes + max(FOLIO_SIZE, 4 * PAGE_SIZE)


def test_a_file_that_cannot_grow_is_a_memory_error_that_names_the_place(tmp_path):
    code = """
        limit(resource.RLIMIT_FSIZE, 16 * MIB)
        ws = pyws.workspace(policy_location="MMAP", temp_file_path=sys.argv[1])
        try:
            with ws:
                np.ones(4 * MIB)
        except MemoryError as error:
            print(error.__notes__)
        assert ws(np.ones)(MIB).sum() == MIB
    """
    assert str(tmp_path) in run_python(code, tmp_path).stdout


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ws = in_file("~/scratch")
    assert [each.name for each in tmp_path.iterdir()] == ["scratch"]
    ws.destroy()


@pytest.fixture
def temporary_directory_in_ram(monkeypatch):
    if not is_in_ram("/dev/shm"):
        pytest.skip("needs a tmpfs that the system layer knows")
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")


def test_default_scratch_passes_over_ram_for_a_disk(temporary_directory_in_ram, monkeypatch):
    monkeypatch.setattr(scratch, "_OTHER_DIRECTORIES", ("/dev/shm", "/missing", __file__, str(ROOT)))
    if is_in_ram(str(ROOT)):
        pytest.skip("needs the tests to be on a disk")
    ws = in_file(None)
    assert ws(np.ones)(MIB).all() and os.path.samefile(ws._pool.heap.place, ROOT)
    assert in_file("/dev/shm")._pool.heap.place == os.path.realpath("/dev/shm")
    ws.destroy()


def test_default_scratch_warns_where_there_is_no_disk(temporary_directory_in_ram, monkeypatch):
    monkeypatch.setattr(scratch, "_OTHER_DIRECTORIES", ())
    with pytest.warns(RuntimeWarning, match="will take RAM in '/dev/shm'"):
        assert in_file(None)(np.ones)(MIB).all()


def test_a_large_spill_to_ram_warns_at_once_and_once(tmp_path):
    ws = pyws.Workspace(pyws.WorkspaceConfiguration(policy_location="MMAP", temp_file_path=tmp_path))
    ws(np.ones)(10)
    with ws, pytest.warns(RuntimeWarning, match="512.0 MiB to RAM") as caught:
        for _ in range(2):
            np.empty(512 * MIB, np.uint8)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("touches", [1, 30, 5000])
def test_barely_touched_zeros_are_zero_again_in_every_cycle(tmp_path, touches):
    ws, rng = in_file(tmp_path), np.random.default_rng(0)
    places = rng.integers(0, 40 * MIB, touches)
    for cycle in range(20):
        array = ws(np.zeros)(40 * MIB, np.uint8)
        assert not array[places].any() and (cycle < 19 or not array.any())
        if cycle % 9 == 0:
            places = rng.integers(0, array.size, touches)
        array[places] = 1
        del array
    assert ws._pool.is_sound()


def test_running_out_of_descriptors_names_the_limit(tmp_path):
    code = """
        pyws.Workspace(policy_location="MMAP").destroy()
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 100))
        try:
            pyws.Workspace(policy_location="MMAP", temp_file_path=sys.argv[1])
        except pyws.OutOfMemoryError as error:
            print(error)
    """
    assert "ulimit -n" in run_python(code, tmp_path).stdout


@native_memory
@linux_layer_only("macOS does not limit their number")
def test_running_out_of_mappings_names_the_limit():
    if int(Path("/proc/sys/vm/max_map_count").read_text()) > 1 << 21:
        pytest.skip("too many mappings to use up")
    code = """
        import ctypes
        ws, libc = pyws.Workspace(), ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_ssize_t
        kept = [bytes(size) for size in [*range(1, 600), 30_000, 60_000] for _ in range(40)]
        reserve, kept = kept[::2], kept[1::2]  # freed between the others, to give Python room to word the error
        access = 0
        while libc.mmap(None, 4096, access, 0x22, -1, 0) != -1:
            access ^= 1
        del reserve
        try:
            ws.empty(8 * MIB)
        except MemoryError as error:
            os.write(1, str(error).encode())
            os._exit(0)  # the interpreter may need another mapping to shut down
    """
    assert "vm.max_map_count" in run_python(code).stdout


def test_a_file_grows_in_few_steps_and_a_trim_gives_back_what_was_reserved_ahead(path):
    ws, arrays, lengths = in_file(path), [], set()
    for _ in range(4000):
        arrays.append(ws.empty(16 * KIB, np.uint8))
        lengths.add(path.stat().st_size)
    needed = ws._pool.heap.backed_bytes
    assert len(lengths) < 200 and needed <= path.stat().st_blocks * 512 < 1.1 * needed + 2 * FOLIO_SIZE
    ws.trim()
    assert path.stat().st_size <= needed + FOLIO_SIZE


def test_an_array_that_only_just_fits_in_the_file_is_not_refused(tmp_path):
    code = """
        from pyws._system.memory import FOLIO_SIZE
        limit(resource.RLIMIT_FSIZE, 202 * MIB + FOLIO_SIZE)  # its size class and padding, and no more
        array = pyws.workspace(policy_location="MMAP", temp_file_path=sys.argv[1]).empty(200 * MIB, "u1")
        array[-1] = 1
    """
    run_python(code, tmp_path)


@linux_layer_only("macOS has no huge pages")
def test_a_file_gets_no_huge_pages_as_each_fault_would_read_megabytes(path):
    array = in_file(path)(filled)(16 * MIB)
    mappings = re.findall(rf"{path.name}.*?VmFlags:([^\n]*)", proc_file("smaps").read_text(), re.DOTALL)
    assert array.all() and mappings and not any("hg" in flags.split() for flags in mappings)
