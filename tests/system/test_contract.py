"""What every system layer promises."""

import contextlib
import ctypes
import errno
import os
import re
import threading
import time

import numpy as np
import pytest

import pyws
from pyws._system import clock, files, limits, locks, memory
from pyws._system.mapping import Descriptor, Mapping
from tests.store.contents import write
from tests.support import MIB, ROOT, address, descriptor_count, filled, in_forked_child, native_memory

PAGE = memory.PAGE_SIZE


@pytest.fixture
def file(path):
    path.write_bytes(b"\1" * 2 * PAGE)
    with contextlib.closing(Descriptor(os.open(path, os.O_RDWR))) as file:
        yield file


def locking(file, path, byte):
    other = files.reopen(file.fd, str(path), os.O_RDWR)
    locks.lock_shared(other.fd, byte, byte + 1)
    return other


def locked_bytes(file):
    return [byte for byte in range(10) if locks.is_locked(file.fd, byte, byte + 1)]


@native_memory  # it reads a freed block, which AddressSanitizer forbids
def test_purged_pages_read_as_zero_and_their_neighbours_stay():
    ws = pyws.Workspace()
    arrays = [ws(filled)(MIB + 100, value) for value in (1, 2, 3)]
    inside = address(arrays.pop(1)) + PAGE
    ws.trim()
    assert ctypes.string_at(inside, MIB - 2 * PAGE) == bytes(MIB - 2 * PAGE)
    assert [set(array) for array in arrays] == [{1}, {3}]


@native_memory
def test_the_resident_size_follows_touches_and_purges():
    ws, before = pyws.Workspace(), limits.resident_bytes()
    array = ws(filled)(64 * MIB)
    assert 60 * MIB < limits.resident_bytes() - before < 72 * MIB
    del array
    ws.trim()
    assert limits.resident_bytes() - before < 8 * MIB
    assert before + 60 * MIB < limits.peak_resident_bytes() < 1000 * before


@pytest.mark.parametrize("lets_go", ["closes", "drops"])
def test_a_lock_lasts_as_long_as_the_last_mapping_of_its_description(file, path, lets_go):
    before, other = descriptor_count(), locking(file, path, 5)
    mappings = [Mapping.of_file(other, 0, PAGE).part(1, 1), Mapping.of_pieces(other, [(PAGE, PAGE), (0, 9)], None)]
    if lets_go == "closes":
        other.close()
    del other
    while mappings:
        assert locked_bytes(file) == [5]
        mappings.pop()
    assert (locked_bytes(file), descriptor_count()) == ([], before)


def test_a_descriptor_outlives_its_mappings(file):
    Mapping.of_file(file, 0, PAGE)
    assert os.pread(file.fd, 1, 0) == b"\1"


def test_a_mapping_that_is_made_private_holds_the_new_locks_alone(file, path):
    mapping = Mapping.of_file(locking(file, path, 5), 0, PAGE, writable=True)
    mapping.make_private(locking(file, path, 7))
    assert locked_bytes(file) == [7]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_childs_mapping_keeps_the_lock(file, path):
    mapping, (go, signal) = Mapping.of_file(locking(file, path, 5), 0, PAGE), os.pipe()
    child_succeeded = in_forked_child(lambda: os.read(go, 1))
    del mapping
    meanwhile = locked_bytes(file)
    os.write(signal, b"x")
    assert (meanwhile, child_succeeded(), locked_bytes(file)) == ([5], True, [])
    os.close(go)
    os.close(signal)


def test_a_renamed_file_is_reopened_and_not_the_one_that_took_its_name(file, path):
    path.rename(path.with_name("moved"))
    path.write_bytes(b"another")
    other = locking(file, path, 3)
    assert (os.pread(other.fd, 1, 0), locked_bytes(file)) == (b"\1", [3])


def test_a_reader_opens_a_file_that_is_replaced_at_that_moment(path, monkeypatch):
    write(path, a=[1])
    write(newer := path.with_name("newer"), a=[2])

    def replace_first(*arguments, real=files.reopen):
        with contextlib.suppress(FileNotFoundError):
            newer.replace(path)
        return real(*arguments)

    monkeypatch.setattr(files, "reopen", replace_first)
    with pyws.open(path) as store:
        assert store["a"].tolist() in ([1], [2]) and not newer.exists()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_cannot_write_to_its_parents_array_in_a_deleted_store(path):
    write(path, a=[1])
    with pyws.open(path, "a") as store:
        made = store.create("made", 1000)
        path.unlink()
        assert in_forked_child(lambda: made.fill(9) is None)()
        assert not made.any()
        store.rollback()


@pytest.mark.parametrize("start", [PAGE, 2 * PAGE, 3 * PAGE, 8 * MIB], ids=["inside", "end", "near", "far"])
@pytest.mark.parametrize("has_holes", [False, True])
def test_reserving_gives_disk_space_and_changes_no_byte(file, path, start, has_holes):
    if has_holes:
        os.ftruncate(file.fd, 64 * MIB)
        start += 64 * MIB - 2 * PAGE
    before = path.stat().st_blocks
    files.reserve(file.fd, start, 5 * MIB)
    data = np.fromfile(path, np.uint8)
    assert (data.size, data[: 2 * PAGE].all(), data[2 * PAGE :].any()) == (start + 5 * MIB, True, False)
    assert 5 * MIB - PAGE <= (path.stat().st_blocks - before) * 512 < 6 * MIB


def test_reserving_more_than_the_disk_fails_at_once(file, path):
    with pytest.raises(OSError) as caught:
        files.reserve(file.fd, 2 * PAGE, 1 << 60)
    assert (caught.value.errno in (errno.ENOSPC, errno.EFBIG), path.stat().st_size) == (True, 2 * PAGE)


def test_an_unnamed_file_leaves_nothing_in_its_directory(tmp_path):
    with files.unnamed_file(str(tmp_path)) as file:
        assert (os.pwrite(file.fileno(), b"x", 0), list(tmp_path.iterdir())) == (1, [])


def test_a_thread_is_counted_until_it_has_ended():
    (thread := threading.Thread(target=(go := threading.Event()).wait)).start()
    was_counted, deadline = clock.is_thread_counted(thread.native_id), time.monotonic() + 20
    go.set()
    while clock.is_thread_counted(thread.native_id):
        assert time.monotonic() < deadline
    assert was_counted


def test_only_a_layers_own_files_name_what_the_other_system_lacks():
    unportable = re.compile(
        r"\bf(data)?sync\(|fallocate|O_TMPFILE|mremap|sched_[gs]etaffinity|/proc/|/dev/shm|fcntl\.F_OFD"
        r"|MADV_(?!RANDOM|DONTNEED)|_COARSE|\bsyscall\(|\bmmap\(|\bmunmap\("
    )
    sources = [path for path in (ROOT / "pyws").rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".h")]
    if not sources:
        pytest.skip("needs the source")
    found = {path.stem for path in sources if unportable.search(path.read_text())}
    assert found == {"linux", "darwin", "apple", "apple_stand_ins", "numa"}  # the last only if the layer has NUMA
