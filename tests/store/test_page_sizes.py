"""A file that was written with one page size is at home with any other."""

import shutil
import subprocess
import textwrap

import numpy as np
import pytest

import pyws
from tests.support import ROOT

TOOLS = """
from pyws._cli import files
from pyws._scopes.views import is_file_backed
path = sys.argv[1]
def written():
    return next(int(line.split()[1]) for line in open("/proc/self/io") if line.startswith("wchar"))
def copied():
    store = pyws.open(path)
    store.verify()
    return [name for name, array in store.items() if not is_file_backed(array)]
def change(*names):
    ws = pyws.load(path, verify=True)
    for name in names:
        ws.arrays[name][40_000] += 1
    before = written()
    ws.save()
    assert written() - before < len(names) * 140 * KIB
"""
FIRST_SAVE = """
ws = pyws.Workspace()
ws.arrays.update(tiny=np.arange(5), medium=np.arange(100_001), large=np.arange(MIB + 1))
ws.save(path)
"""


@pytest.fixture
def run(run_with_pages, path):
    return lambda kibibytes, code: run_with_pages(kibibytes, TOOLS + textwrap.dedent(code), path)


def changes_in(path):
    arrays = pyws.load(path, verify=True).arrays
    return {name: int(np.abs(array - np.arange(array.size)).sum()) for name, array in arrays.items()}


@pytest.mark.parametrize("sizes", [(4, 16, 64, 4), (64, 4, 16, 64)], ids=str)
def test_saves_stay_incremental_and_large_arrays_mapped_from_one_page_size_to_the_next(run, path, sizes):
    run(sizes[0], FIRST_SAVE + 'change("medium", "large")')
    for size in sizes[1:]:
        run(size, 'assert "large" not in copied(); change("medium", "large"); assert "large" not in copied()')
    assert changes_in(path) == {"tiny": 0, "medium": 4, "large": 4}


def test_an_array_that_grew_large_with_small_pages_is_mapped_with_large_ones(run, path):
    code = """
        with pyws.open(path, "x") as store:
            for start in range(0, MIB, 32 * KIB):
                store.append("appended", np.arange(start, start + 32 * KIB))
                store["assigned"] = np.arange(start + 32 * KIB)
                store.commit()
    """
    run(4, code)
    run(64, "assert copied() == []")
    assert changes_in(path) == {"appended": 0, "assigned": 0}


def test_pieces_on_smaller_pages_are_copied_until_a_compaction_aligns_them_for_all(run, path):
    as_earlier_releases_did = "from pyws._store import alignment; alignment.LARGEST_PAGE = 4 * KIB"
    run(4, as_earlier_releases_did + FIRST_SAVE + 'change("medium", "large")')
    run(64, 'assert copied() == ["medium", "large"]; change("large"); files.compact(path, False); assert not copied()')
    run(4, 'change("medium", "large"); assert not copied()')
    assert changes_in(path) == {"tiny": 0, "medium": 2, "large": 3}


@pytest.mark.parametrize("size", [16, 64])
@pytest.mark.parametrize("version", [1, 2])
def test_the_fixtures_open_and_take_changes(run, path, size, version):
    shutil.copy(ROOT / f"tests/fixtures/workspace-v{version}.pyws", path)
    before = {name: array.tobytes() for name, array in pyws.load(path, mmap=False).arrays.items()}
    code = """
        with pyws.open(path, "a") as store:
            store.create("made", 9000, int)[:] = np.arange(9000)
            store.append("made", [9000])
        assert set(copied()) <= {"u"}
    """
    run(size, code)
    arrays = pyws.load(path, verify=True).arrays
    assert np.array_equal(arrays.pop("made"), np.arange(9001))
    assert {name: array.tobytes() for name, array in arrays.items()} == before


@pytest.mark.parametrize("size", [4, 64])
def test_no_hole_shares_a_folio_with_an_array_that_is_being_filled(run, size, tmp_path):
    """A write to it would need disk space for the hole, and without that it is a SIGBUS."""
    (probe := tmp_path / "probe").touch()
    if subprocess.run(["fallocate", "--length", "1", probe], capture_output=True).returncode:
        pytest.skip("this file system cannot reserve a hole without writing to it")
    code = """
        def holes():
            return os.stat(path).st_size - os.stat(path).st_blocks * 512
        with pyws.open(path, "x") as store:
            for name in ("before", "made", "after", "last"):
                if name == "made":
                    made = store.create(name, 130 * KIB, "u1")
                else:
                    store.append(name, np.ones(1, "u1"))
                    store.append(name, np.ones(60 * KIB, "u1"))  # with as much slack, which is not written
                assert name == "before" or holes() <= 0, name
    """
    run(size, code)
