"""What is read is checked, and what is loaded keeps no tie to the file."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pyws
from pyws._scopes.views import is_file_backed
from pyws._store import reader
from pyws._system.current import system
from tests.store.contents import damage, ramp, transferred, write
from tests.support import MIB, descriptor_count, in_forked_child, linux_layer_only, mapping_count

pytestmark = pytest.mark.usefixtures("without_syncs")


def saved(path, **arrays):
    (ws := pyws.Workspace()).arrays.update(arrays)
    ws.save(path)
    return ws


def test_a_flipped_bit_anywhere_is_an_error_or_changes_nothing(path):
    ws = saved(path, u=ramp(70_000, 1), small=ramp(5, 1))
    ws.state.update(view=ws.arrays["small"][1:], rng=np.random.default_rng(0))
    ws.save()
    whole, outcomes = path.read_bytes(), set()
    for place in range(0, len(whole), 997):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            back = pyws.load(path, mmap=place % 2)
            assert all(np.array_equal(back.arrays[name], ws.arrays[name]) for name in ws.arrays)
            outcomes.add("same")
        except pyws.StoreCorruptError:
            outcomes.add("error")
    assert outcomes == {"same", "error"}


def test_a_backup_that_was_copied_across_two_saves_never_loads_wrong(path):
    ws, copy, refused = saved(path, u=np.zeros(MIB // 2)), path.with_name("copy"), 0

    def step():
        ws.arrays["u"] += 1
        ws.attrs["step"] = ws.arrays["u"][0]
        ws.save()

    for _ in range(4):
        step()
        with open(path, "rb", 0) as source:
            copy.write_bytes(source.read(MIB) + (step() or step() or source.read()))
        try:
            back = pyws.load(copy)
            assert (back.arrays["u"] == back.attrs["step"]).all()
        except pyws.StoreCorruptError:
            refused += 1
    assert refused


def test_a_load_keeps_no_tie_to_the_file(path):
    saved(other := path.with_name("other"), u=np.full(10, 7.0))
    saved(path, u=np.ones(100_000))
    before = descriptor_count()
    u = pyws.load(path).arrays["u"]
    shutil.copy(other, path)
    assert (u.sum(), is_file_backed(u), descriptor_count()) == (100_000, False, before)


def test_a_small_array_keeps_nothing_else_of_its_load(path):
    saved(path, u=np.ones(500_000), score=np.ones(2))
    scores, before = [], mapping_count()
    for _ in range(20):
        ws = pyws.load(path)
        ws.arrays["u"] += 1
        ws.save()
        scores.append(ws.arrays["score"])
    assert (scores[0].base.nbytes, path.stat().st_size < 12 * MIB, mapping_count() - before < 15) == (16, True, True)


def test_mmap_maps_and_checks_unless_told_not_to(path):
    saved(path, u=np.full(100_000, 1.25))
    assert is_file_backed(pyws.load(path, mmap=True).arrays["u"])
    damage(path, np.full(2, 1.25).tobytes())
    for options in {"mmap": True}, {"verify": False}:
        with pytest.raises(pyws.StoreCorruptError, match="'u'"):
            pyws.load(path, **options)
    assert pyws.load(path, mmap=True, verify=False).arrays["u"][0] != 1.25


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_checkpoint_too_large_for_memory_is_copied_to_a_scratch_file(path, monkeypatch):
    sparse = np.zeros(MIB)
    sparse[-1] = 1
    saved(path, u=np.ones(MIB), sparse=sparse, small=np.ones(3))
    monkeypatch.setattr(system, "available_memory", lambda: 10 * MIB)
    u, sparse, small = pyws.load(path, temp_file_path=path.parent).arrays.values()
    path.write_bytes(b"")
    assert [pyws.workspace_of(each).config.policy_location.name for each in (u, sparse)] == ["MMAP"] * 2
    assert in_forked_child(lambda: u.fill(5) is None)()
    assert (u.sum(), sparse.sum(), pyws.is_attached(small)) == (MIB, 1, False)


@linux_layer_only("it reads control groups")
@pytest.mark.parametrize(
    ("member", "files"),
    [
        ("0::/job", {"job/memory.max": "1000\n", "job/memory.stat": "anon 300\nfile 600\nshmem 100\n"}),
        ("4:memory:/job", {"memory/memory.limit_in_bytes": "1000\n", "memory/memory.stat": "total_rss 400\n"}),
    ],
)
def test_the_available_memory_respects_a_control_group(tmp_path, monkeypatch, member, files):
    for name, text in {"member": member, **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    monkeypatch.setattr(system, "MEMBERSHIP", tmp_path / "member")
    assert system.available_memory() == 600


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_store_checks_an_array_at_first_use_unless_it_is_large(path, monkeypatch, mode):
    write(path, small=np.full(100, 1.25), large=np.full(100_000, 2.25))
    monkeypatch.setattr(reader, "LARGEST_CHECKED_AT_FIRST_USE", 1000)
    shutil.copy(path, path := path.with_name("copy"))
    for value in 1.25, 2.25:
        damage(path, np.full(2, value).tobytes())
    with pyws.open(path, mode, verify=False) as store:
        assert store["small"][0] != 1.25
    with pyws.open(path, mode) as store:
        for use in (lambda: store["small"], lambda: store.read("large", 0), lambda: store.read("large")):
            with pytest.raises(pyws.StoreCorruptError, match="checksum"):
                use()
        assert store["large"][0] != 2.25
        assert (store.read("large", slice(20_000, None)) == 2.25).all()


@pytest.mark.parametrize("rows", [5, slice(100, 103), slice(None, None, 500), slice(None, None, -500)], ids=str)
def test_reading_rows_costs_about_the_rows(path, no_locks, rows):  # without locks, reads are system calls
    write(path, "w", a=(array := np.arange(4.0 * MIB).reshape(1024, -1)))
    store, before = pyws.open(path), transferred("rchar")
    assert np.array_equal(store.read("a", rows), array[rows])
    assert transferred("rchar") - before < MIB


@given(data=st.data(), axes=st.permutations(range(3)), is_tied=st.booleans())
def test_read_gives_what_indexing_would(tmp_path, data, axes, is_tied):
    whole = ramp(120_000).reshape(40, 3, 1000)
    array = whole.transpose(axes)[::-1, 1:]
    saved(tmp_path / "read.pyws", a=array, **{"whole": whole} if is_tied else {})
    rows = data.draw(st.slices(len(array)) | st.integers(-len(array), len(array) - 1))
    found = pyws.open(tmp_path / "read.pyws").read("a", rows)
    assert np.array_equal(found, array[rows]) and found.flags.writeable


@given(array=hnp.arrays(hnp.nested_dtypes(max_leaves=3), hnp.array_shapes(min_dims=0, min_side=0)))
def test_read_gives_any_array_whole(tmp_path, array):
    write(tmp_path / "any.pyws", "w", a=array)
    found = pyws.open(tmp_path / "any.pyws").read("a")
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_read_refuses_what_is_no_row(path):
    write(path, a=ramp(3), scalar=1)
    for arguments, error in (
        (("b",), KeyError),
        (("a", 3), IndexError),
        (("a", [0]), TypeError),
        (("scalar", 0), IndexError),
    ):
        with pytest.raises(error):
            pyws.open(path).read(*arguments)
