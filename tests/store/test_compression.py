"""`save(compress=True)`."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyws
from pyws._cli import files
from pyws._store import compression
from pyws._store.format import BLOCK
from tests.store.contents import everything_at, transferred
from tests.support import KIB, MIB, run_python

pytest.importorskip("numcodecs")

pytestmark = pytest.mark.usefixtures("without_syncs")


def counts(nbytes):
    return np.random.default_rng(0).poisson(3, nbytes // 8)


def saved(path, **arrays):
    (ws := pyws.Workspace()).arrays.update(arrays)
    ws.save(path, compress=True)
    return ws


def test_it_is_smaller_and_reads_back_every_way(path):
    arrays = {"u": counts(8 * MIB), "F": np.asfortranarray(counts(MIB).reshape(256, -1)), "one": counts(9000)}
    saved(path, **arrays, tiny=[1.5])
    assert path.stat().st_size < MIB
    store = pyws.open(path)
    for name, array in arrays.items():
        loads = [pyws.load(path, mmap=mmap).arrays[name] for mmap in (False, True)]
        assert all(np.array_equal(each, array) for each in (*loads, store[name], store.read(name)))
        assert np.array_equal(store.read(name, slice(5, None, 7)), array[5::7])
    store.verify()


def test_saves_stay_incremental_and_the_file_remembers_the_choice(path):
    saved(path, u=counts(16 * MIB))
    ws = pyws.load(path)
    ws.arrays["u"][1_000_000] = -1
    before = transferred()
    ws.save(keep=2)
    assert transferred() - before < 32 * KIB
    assert [pyws.load(path, version=each).arrays["u"].min() for each in (1, 2)] == [0, -1]
    ws.save(compress=False)
    assert pyws.open(path)["u"].tobytes() in path.read_bytes()


def test_blocks_of_zeros_take_no_space(path):
    (array := np.zeros(4 * MIB))[::MIB] = 1
    saved(path, u=array)
    assert (path.stat().st_size < 20 * KIB, np.array_equal(pyws.load(path).arrays["u"], array)) == (True, True)


def test_a_store_can_change_a_compressed_array(path):
    saved(path, u=(array := counts(MIB)), log=array.copy())
    with pyws.open(path, "a") as store:
        store.write("u", slice(20_000, 20_003), 99)
        store.append("log", [7])
        store.create("made", 20_000)[:] = 1
    store, changed = pyws.open(path), np.where(np.isin(np.arange(len(array)), range(20_000, 20_003)), 99, array)
    assert np.array_equal(store["u"], changed) and np.array_equal(store["log"], [*array, 7]) and store["made"].all()


CHANGES = st.tuples(
    st.integers(0, 11), st.integers(1, 9), st.integers(0, 2), st.sampled_from([None, None, True, False])
)


@given(changes=st.lists(CHANGES, max_size=6), length=st.integers(1, 12 * BLOCK // 8))
def test_every_version_stays_as_it_was_saved_through_any_changes(tmp_path_factory, changes, length):
    ws = saved(path := tmp_path_factory.mktemp("compressed") / "a.pyws", u=np.arange(length))
    expected = [ws.arrays["u"].tobytes()]
    for block, count, value, compress in changes:
        ws.arrays["u"][block * BLOCK // 8 :][: count * BLOCK // 8] = value
        ws.arrays["u"] = np.resize(ws.arrays["u"], length + value * count * 3000)
        ws.save(keep=3, compress=compress)
        expected.append(ws.arrays["u"].tobytes())
    for _ in range(2):
        assert [arrays["u"] for arrays, _, _ in everything_at(path)] == expected[-3:]
        files.compact(path, False)


def test_a_flipped_bit_is_an_error_or_changes_nothing_and_a_save_mends_it(path):
    ws = saved(path, u=(array := counts(3 * BLOCK)))
    whole, errors, choose = path.read_bytes(), 0, random.Random(0).randrange
    for place in [*range(8192, 8192 + 48), *(choose(8192, len(whole)) for _ in range(150))]:
        path.unlink()
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << choose(8)]) + whole[place + 1 :])
        try:
            assert np.array_equal(pyws.load(path).arrays["u"], array)
        except pyws.StoreCorruptError:
            errors += 1
            ws.save()
            assert np.array_equal(pyws.load(path).arrays["u"], array)
    assert errors > 100


@given(place=st.integers(0, 63), data=st.binary(min_size=1, max_size=4))
def test_a_crafted_frame_writes_nothing_outside_its_block(place, data):
    frame, room = bytearray(compression.compress(counts(8 * KIB).data.cast("B"), 8)), bytearray(24 * KIB)
    frame[place : place + len(data)] = data
    compression.decompress(memoryview(frame), memoryview(room)[8 * KIB : 16 * KIB])
    assert not any(room[: 8 * KIB] + room[16 * KIB :])


def test_without_the_extra_the_error_names_it_and_nothing_is_lost(path):
    saved(path, u=counts(MIB))
    before = path.read_bytes()
    code = """
        from pyws._cli import main
        sys.modules["numcodecs"], path = None, sys.argv[1]
        for act in lambda: pyws.load(path), lambda: pyws.Workspace().save(path, compress=True):
            try:
                act()
            except ModuleNotFoundError as error:
                print(error)
        sys.argv[1:] = "verify", path
        sys.exit(main())
    """
    done = run_python(code, path, status=1)
    assert (done.stdout + done.stderr).count("pyws-numpy[compress]") == 3 and "Traceback" not in done.stderr
    assert path.read_bytes() == before


def test_a_finalizer_can_save_to_a_compressed_file_that_it_never_read(path):
    saved(path, u=counts(MIB))
    code = """
        class Saver:
            def __init__(self):
                self.ws, self.path = pyws.Workspace(), sys.argv[1]
                self.ws.arrays["u"] = np.arange(100_000)
            def __del__(self):
                self.ws.save(self.path)
        saver = Saver()
    """
    assert run_python(code, path).stderr == ""
    assert pyws.load(path).arrays["u"][-1] == 99_999
