import collections
import datetime
import io
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pyws
from tests.store.contents import contents, contents_at, transferred, write
from tests.support import FIRST_SEED, MIB, descriptor_count, mapping_count

PADDED = np.dtype({"names": ["a", "b"], "formats": ["u1", (">f8", (2, 3))], "offsets": [1, 16], "itemsize": 80})
ARRAYS = {
    "0-d": np.array(3.5),
    "empty": np.empty((2, 0, 2), "i2"),
    "fortran": np.asfortranarray(np.arange(12).reshape(3, 4)),
    "strided": np.arange(3_000_000).reshape(2, 3, -1)[::-1, :, ::2],
    "long rows": np.arange(6_000_000).reshape(2, -1)[:, ::2],
    "broadcast": np.broadcast_to(np.arange(3), (5, 3)),
    "big-endian": np.arange(5, dtype=">c16"),
    "long double": np.arange(3, dtype=np.longdouble),
    "dates": np.array(["2020-01-01", "NaT"], "M8[15m]"),
    "durations": np.array([1, 2], ">m8[us]"),
    "text": np.array(["ä", "long"]),
    "padded": np.frombuffer(bytes(range(240)), PADDED),
    "aligned": np.ones(2, np.dtype([("a", "u1"), ("b", [("c", "f8")])], align=True)),
    "titled": np.ones(2, [(("title", "name"), "f4")]),
    "union": np.arange(3, dtype="<i4").view(("<i4", [("low", "<i2"), ("high", "<i2")])),
    "no fields": np.zeros(3, []),
    "metadata": np.ones(2, np.dtype("i1", metadata={"enum": {"red": 1}})),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_an_array_round_trips_exactly(path, array):
    write(path, a=array)
    with pyws.open(path) as store:
        store.verify()
        back = store["a"]
    assert (repr(back.dtype), back.dtype.metadata, back.shape) == (repr(array.dtype), array.dtype.metadata, array.shape)
    assert back.view(f"V{back.itemsize}").tobytes() == array.view(f"V{array.itemsize}").tobytes()
    assert back.flags.f_contiguous or not array.flags.f_contiguous
    assert back.flags.aligned
    with pytest.raises(ValueError, match="WRITEABLE"):
        back.flags.writeable = True


@given(
    array=hnp.arrays(hnp.nested_dtypes(max_leaves=4), hnp.array_shapes(min_dims=0, min_side=0)),
    name=st.text(st.characters()),
)
def test_any_dtype_and_any_name_round_trip(tmp_path, array, name):
    write(tmp_path / "any.pyws", "w", **{"_" + name: array})
    assert contents_at(tmp_path / "any.pyws") == ({"_" + name: (array.dtype, array.shape, array.tobytes())}, {})


def test_names_are_never_paths(path):
    names = ['\n"end":', "end", "", "../up", "/etc/x", "a\0b", "\ud83d\ude00", "😀", "é", "e\u0301", "x" * 4096]
    with pyws.open(path, "x") as store:
        store.update({name: [number] for number, name in enumerate(names)})
    assert list(contents_at(path)[0]) == names
    assert [pyws.open(path)[name].tolist() for name in names] == [[number] for number in range(len(names))]
    assert list(path.parent.iterdir()) == [path]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


REFUSED = [
    ("a", np.array([None]), TypeError, "'a'.*object"),
    ("a", np.zeros(1, [("x", object)]), TypeError, "object"),
    ("a", np.ma.masked_array([1]), TypeError, "MaskedArray"),
    ("a", type("Table", (list,), {"columns": ["x"]})([[1]]), TypeError, "Table would lose its columns"),
    ("a", {"x": 1}, TypeError, "dict object"),
    *[
        ("a", inexact, TypeError, "'a'.*exactly")
        for inexact in (
            [2**53 + 1, 0.5],
            [[-1], [2**63 + 1]],
            [np.array([2**53 + 1]), np.array([0.5])],
            [np.int64(2**53 + 1), 1j],
            [1, "a"],
            [b"a", "a"],
            b"ends in zero\0",
            [np.ma.masked_array([1], [True])],
        )
    ],
    (1, np.ones(1), TypeError, "must be a str"),
    ("x" * 4097, np.ones(1), ValueError, "limit of 4096"),
]
if hasattr(np.dtypes, "StringDType"):
    REFUSED.append(("a", np.array(["x"], "T"), TypeError, "StringDType"))


@pytest.mark.parametrize(("name", "array", "error", "cause"), REFUSED, ids=lambda value: str(value)[:20])
def test_what_cannot_be_stored_is_refused_by_name(path, name, array, error, cause):
    with pyws.open(path, "x") as store:
        for put in (store.__setitem__, store.append, pyws.Workspace().arrays.__setitem__):
            with pytest.raises(error, match=cause):
                put(name, array)
        assert len(store) == 0


@pytest.mark.parametrize(
    "values",
    [
        [1, 0.5, True],
        [[np.nan, 2**53]],
        range(3),
        ["a", "bc"],
        [np.float32(0.1), 1.0],
        [np.ones(2, "i1"), (1.5, 2)],
        2**63,
    ],
)
def test_values_that_convert_exactly_are_stored(path, values):
    write(path, a=values)
    assert pyws.open(path)["a"].tobytes() == np.asarray(values).tobytes()


def test_a_pandas_column_is_exact_or_refused(path):
    series = pytest.importorskip("pandas").array
    for dtype in ("Int64", "category"):
        with pytest.raises(TypeError, match="exactly"):
            write(path, a=series([2**53 + 1, None], dtype="Int64").astype(dtype))
    write(path, a=series([2**53 + 1], dtype="Int64"), b=series([0.5, None], dtype="Float64"), c=series([1.5]))
    assert pyws.open(path)["a"].tolist() == [2**53 + 1]


def test_the_dtypes_of_ml_dtypes_round_trip(path):
    module = pytest.importorskip("ml_dtypes")
    for name in ("bfloat16", "float8_e5m2", "float8_e4m3fn", "int4", "float4_e2m1fn"):
        array = np.arange(6).astype(getattr(module, name)).reshape(2, 3)[:, ::2]
        write(path, "w", a=array, record=np.zeros(2, [("x", array.dtype)]))
        with pyws.open(path, "a") as store:
            store.append("a", array)
        back = pyws.load(path, verify=True).arrays
        assert (back["a"].dtype, back["record"].dtype["x"]) == (array.dtype, array.dtype)
        assert back["a"].tobytes() == 2 * array.tobytes()


@pytest.mark.parametrize("start", ["assigned", "fortran", "created"])
@pytest.mark.parametrize("shape", [(40, 3), (40, 5000), (6, 70_000)], ids=str)
def test_write_replaces_rows_as_an_assignment_would(path, start, shape):
    rng, expected = np.random.default_rng(0), np.zeros(shape)
    with pyws.open(path, "x") as store:
        store.create("a", shape) if start == "created" else store.update(
            a=expected.copy(start[0].upper().replace("A", "C"))
        )
        for number, rows in enumerate(
            [slice(1, 3), -1, slice(None, None, 5), slice(5, 1, -2), slice(3, 3), slice(None)] * 2
        ):
            before = store["a"], expected.copy()
            expected[rows] = values = rng.random(expected[rows].shape) if number % 4 else number
            store.write("a", rows, values)
            assert np.array_equal(store["a"], expected)
            assert start == "created" or np.array_equal(*before)
            if number > 5:
                store.commit()
        for arguments, error in (
            (("b", 0, 1), KeyError),
            (("a", 99, 1), IndexError),
            (("a", [0], 1), TypeError),
            (("a", 0, 1j), TypeError),
            (("a", 0, [1, 2]), ValueError),
        ):
            with pytest.raises(error):
                store.write(*arguments)
    assert contents_at(path)[0]["a"][2] == expected.tobytes()


def test_attrs_hold_json_values_and_notice_changes_within_them(path):
    with pyws.open(path, "x") as store:
        store.attrs.update(n=np.int32(3), big=2**100, loss=float("inf"), deep=nested(64), history=[], pair=(1, "x"))
        store.commit()
        store.attrs["history"].append(np.float32(0.5))
        for bad in (object(), {1: 2}, np.ones(10_000), b"x", nested(65)):
            with pytest.raises((TypeError, ValueError), match="'bad'"):
                store.attrs["bad"] = bad
    expected = {"n": 3, "big": 2**100, "loss": float("inf"), "deep": nested(64), "history": [0.5], "pair": [1, "x"]}
    assert contents_at(path) == ({}, expected)


def test_attrs_take_numpys_strings_and_small_arrays_as_hdf5_gives_them(path):
    given = {
        "text": (np.str_("é"), "é"),
        "bytes": (np.bytes_("é".encode()), "é"),
        "latin": (np.bytes_(b"\xb0C"), "\udcb0C"),
        "texts": (np.array([b"a", b"bc"]), ["a", "bc"]),
        "of any length": (np.array(["a", b"bc"], object), ["a", "bc"]),
        "matrix": (np.eye(2, dtype=">f4"), [[1.0, 0.0], [0.0, 1.0]]),
        "no axes": (np.array(2**64 - 1, "u8"), 2**64 - 1),
        "record": (np.array([(1, b"m")], "i1,S1")[0], [1, "m"]),
        "empty": (np.ones(0), []),
    }
    ws, expected = pyws.Workspace(), {name: after for name, (_, after) in given.items()}
    ws.attrs.update({name: before for name, (before, _) in given.items()})
    ws.save(path)
    assert repr(dict(ws.attrs)) == repr(dict(pyws.load(path).attrs)) == repr(expected)
    for inexact in np.ones(1, "c8"), np.ones(1, "M8[ns]"), np.ma.ones(1):
        with pytest.raises(TypeError, match="'bad'"):
            ws.attrs["bad"] = inexact


def test_modes(path):
    with pytest.raises(FileNotFoundError):
        pyws.open(path)
    with pytest.raises(ValueError, match="mode"):
        pyws.open(path, "r+")
    write(path, "x", a=[1])
    with pytest.raises(FileExistsError):
        pyws.open(path, "x")
    write(path, "a", b=[2])
    with pyws.open(path) as store:
        assert (list(store), "c" in store, store.get("c")) == (["a", "b"], False, None)
        for change in (lambda: store.update(c=[3]), lambda: store.attrs.update(c=3), store.commit, store.popitem):
            with pytest.raises(io.UnsupportedOperation, match="reading"):
                change()
    with pytest.raises(ValueError, match="closed"):
        store["a"]
    write(path, "w", c=[3])
    assert list(contents_at(path)[0]) == ["c"]


@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_exception_rolls_back_and_a_bare_close_commits(path, mode):
    write(path, a=[1])
    before = contents_at(path)
    with pytest.raises(KeyError), pyws.open(path, mode) as store:
        store["a"] = np.ones(MIB)
        store.attrs["x"] = 1
        del store["missing"]
    assert contents_at(path) == before
    assert path.stat().st_size < MIB
    store = pyws.open(path, mode)
    store["a"] = [2]
    store.close()
    store.close()
    assert pyws.open(path)["a"].tolist() == [2]


def test_a_store_that_is_dropped_with_staged_work_says_so(path):
    store = pyws.open(path, "a")
    store["a"] = [1]
    with pytest.warns(RuntimeWarning, match="never committed"):
        del store
    write(path, b=[2])


def test_w_replaces_a_foreign_file_only_when_it_commits(path):
    path.write_text("notes")
    path.chmod(0o600)
    with pytest.raises(KeyError), pyws.open(path, "w") as store:
        raise KeyError
    assert (path.read_text(), list(path.parent.iterdir())) == ("notes", [path])
    with pyws.open(path, "w") as store:
        store["a"] = [1]
        store.commit()
        store["b"] = [2]
    assert (list(contents_at(path)[0]), path.stat().st_mode & 0o777) == (["a", "b"], 0o600)


def test_bytes_are_taken_at_the_assignment(path):
    source = np.zeros(3)
    with pyws.open(path, "x") as store:
        store["a"] = source
        source += 1
    assert not pyws.open(path)["a"].any()


@pytest.mark.parametrize("length", [1000, 40_000])
def test_each_commit_saves_the_writes_to_a_created_array_until_it_is_closed(path, length):
    readers = []
    with pyws.open(path, "w") as store:
        made = store.create("made", (4, length))
        for row in range(4):
            made[row] = 1
            store.commit()
            readers.append(pyws.open(path))
        made[0] = 2
        view = made[1]
    with pytest.raises(ValueError, match="read-only"):
        made[0] = 3
    view[:] = 3
    assert [reader["made"].sum() / length for reader in readers] == [1, 2, 3, 4]
    assert pyws.open(path).read("made")[:, 0].tolist() == [2, 1, 1, 1]


def test_a_commit_writes_only_the_changed_blocks_of_a_created_array_and_the_last_none(path):
    with pyws.open(path, "w") as store:
        made = store.create("made", (16, MIB), "u1")
        made[:] = 1
        store.commit()
        made[3, 0], before = 2, transferred()
        store.commit()
        made[:] = 3
    assert transferred() - before < MIB / 4
    assert contents_at(path)[0]["made"][2] == bytes([3]) * 16 * MIB


def test_a_rollback_forgets_the_writes_to_a_created_array_and_ends_them(path):
    with pyws.open(path, "w") as store:
        made = store.create("made", 3)
        made[0] = 1
        store.commit()
        made[1] = 1
        store.rollback()
        assert not made.flags.writeable
    assert pyws.open(path)["made"].tolist() == [1, 0, 0]


def test_setdefault_returns_what_is_stored(path):
    with pyws.open(path, "w") as store:
        for loss in (1, 2, 3):
            store.attrs.setdefault("losses", []).append(loss)
        stored = store.setdefault("a", [1, 2])
        assert (stored.tolist(), stored.flags.writeable) == ([1, 2], False)
    (ws := pyws.Workspace()).arrays.setdefault("counts", [0, 0])[0] += 5
    assert (pyws.open(path).attrs["losses"], ws.arrays["counts"].tolist()) == ([1, 2, 3], [5, 0])


@pytest.mark.parametrize(("module", "kind"), [("pandas", "Series"), ("pandas", "DataFrame"), ("xarray", "DataArray")])
def test_what_has_labels_is_refused_with_advice(path, module, kind):
    labelled = getattr(pytest.importorskip(module), kind)([1.0, 2.0])
    with pyws.open(path, "w") as store:
        store["log"] = np.ones(2)
        for put in (store.__setitem__, store.append, pyws.Workspace().arrays.__setitem__):
            for value in (labelled, [labelled]):
                with pytest.raises(TypeError, match=r"would lose its.*state"):
                    put("log", value)


def test_a_created_array_is_zero_and_fills_in_place(path):
    for _ in range(3):
        write(path, made=np.full(10_000, 7))
    with pyws.open(path, "a") as store:
        made = store.create("made", (100, 100), int)
        assert not made.any()
        made[:] = 1
        assert store["made"].sum() == 10_000
        assert store.create("subarray", 2, ("f4", (3,))).shape == (2, 3)
        assert store.create("empty", (0, 3)).shape == (0, 3)
        with pytest.raises(ValueError, match="negative"):
            store.create("bad", -1)
    assert contents_at(path)[0]["made"][2] == np.ones(10_000, int).tobytes()


@pytest.mark.parametrize("start", [None, np.asfortranarray(np.ones((2, 3))), np.ones((0, 3)), "created"], ids=str)
def test_appends_add_up_across_commits_and_reopening(path, start):
    rng, expected = np.random.default_rng(0), np.empty((0, 3))
    with pyws.open(path, "x") as store:
        if isinstance(start, str):
            expected = store.create("log", (2, 3)).copy()
        elif start is not None:
            store["log"] = expected = start
    for _ in range(4):
        with pyws.open(path, "a") as store:
            for count in (0, 1, 30_000, 7):
                rows = rng.random((3, count)).T
                store.append("log", rows)
                expected = np.concatenate([expected, rows])
                if count:
                    store.commit()
    assert contents_at(path)[0]["log"] == (expected.dtype, expected.shape, expected.tobytes())


def test_a_created_array_can_be_filled_after_an_append_and_after_a_refused_create(path):
    with pyws.open(path, "x") as store:
        made = store.create("a", 3)
        store.append("a", [8])
        store.append("a", [9])
        with pytest.raises(pyws.OutOfMemoryError):
            store.create("too large", 2**60, "u1")
        made[:] = 1
    assert contents_at(path)[0]["a"][2] == np.array([1.0, 1, 1, 8, 9]).tobytes()


def test_an_append_must_fit(path):
    with pyws.open(path, "x") as store:
        store.update(log=np.zeros((1, 2)), scalar=1)
        store.append("log", [[1, 2]])
        for name, rows in (("log", np.zeros(2)), ("log", np.zeros((1, 3))), ("log", 1.0), ("scalar", [1])):
            with pytest.raises(ValueError, match="cannot append"):
                store.append(name, rows)
        assert store["log"].tolist() == [[0, 0], [1, 2]]


POINT = [("x", "f8"), ("y", "i1")]


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [
        ("u1", [255, True]),
        ("f4", [1, 0.1, np.inf, np.nan]),
        ("f8", np.array([2**53], "i8")),
        ("c16", np.array([-3], "i4")),
        ("i8", np.array([255], "u1")),
        (">i4", np.array([1], "<i4")),
        ("U3", ["abc", ""]),
        ("M8[ns]", np.array(["2020-01-01", "NaT"], "M8[D]")),
        (POINT, [(0.5, 1), np.array((2, 3), POINT)[()]]),
        (POINT, np.array([(0.5, 1)], [("x", "f4"), ("y", "?")])),
        ([("at", POINT), ("pair", "u1", 2)], [((0.5, 1), [2, 3])]),
        (POINT, []),
        (POINT, collections.deque([(1, 2)])),
        ("i4", range(3)),
        (ARRAYS["union"].dtype, [70_000]),
        ("u8", [2**63 + 5, 7]),
        ("f8", [10**20]),
        ("M8[s]", [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12), "2020-01-02", "NaT"]),
        ("m8[ms]", [5, datetime.timedelta(seconds=1), np.timedelta64(1, "s")]),
        ([("name", "S5"), ("flag", "?"), ("raw", "V2")], [("abc", 1, b"ab")]),
    ],
)
def test_rows_that_keep_their_values_are_appended(path, dtype, rows):
    with pyws.open(path, "x") as store:
        store["a"] = np.zeros(0, dtype)
        store.append("a", rows)
        assert store["a"].tobytes() == np.array(rows, dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [
        *[("u1", [value]) for value in (256, -1, 0.5, "1")],
        ("f4", [1e300]),
        ("f8", [1j]),
        ("f8", [2**53 + 1]),
        ("f4", np.zeros(1, "f8")),
        ("f8", np.array([2**53 + 1], "i8")),
        ("U3", ["abcd"]),
        ("U30", np.zeros(1, "i1")),
        ("M8[ns]", np.array(["3000-01-01"], "M8[D]")),
        ("M8[ns]", [np.datetime64("3000-01-01"), np.datetime64("2020-01-01", "ns")]),
        ("M8[D]", ["2020-01-01T12"]),
        ("m8[s]", [0.5]),
        ("f4", [np.array(2**24 + 1)]),
        ("f8", ["1"]),
        ("i4", [np.nan]),
        ("?", [2]),
        ("U3", [1]),
        ("S2", ["abc"]),
        (POINT, [7, 8]),
        (POINT, [(1, 1.5)]),
        (POINT, [(1, 2, 3)]),
        (POINT, np.zeros(1, [("y", "f8"), ("x", "i1")])),
        ([("at", [("name", "U2")])], [(("abc",),)]),
    ],
)
def test_rows_that_would_change_are_refused(path, dtype, rows):
    with pyws.open(path, "x") as store:
        store["a"] = np.zeros(0, dtype)
        with pytest.raises(TypeError, match=r"'a'.*convert them first"):
            store.append("a", rows)
        assert len(store["a"]) == 0


@pytest.mark.parametrize(("later", "expected"), [({}, ["old"]), ({"new": [1]}, ["new"])])
def test_a_rollback_in_mode_w_neither_loses_the_old_contents_nor_mixes_them_in(path, later, expected):
    write(path, old=[1])
    with pyws.open(path, "w") as store:
        store["dropped"] = [1]
        store.rollback()
        assert list(store) == []
        store.update(later)
    assert list(pyws.open(path)) == expected


def test_a_store_says_how_to_send_it_to_another_process(path):
    with pyws.open(path, "x") as store, pytest.raises(TypeError, match="pass its path"):
        pickle.dumps(store)


def test_appends_write_and_read_in_proportion_to_their_rows(path):
    with pyws.open(path, "x") as store:
        before = transferred(("rchar", "wchar"))
        for _ in range(2000):
            store.append("log", np.ones((1, 512)))
        assert transferred(("rchar", "wchar")) - before < 6 * store["log"].nbytes


def test_saving_a_strided_array_takes_little_memory_and_none_of_a_budget(path):
    array = np.zeros((4000, 4000))[::-1, ::2]
    pyws.open(path, "x").close()
    tracemalloc.start()
    with pyws.Workspace(max_size=1024, policy_spill="FAIL"):
        write(path, a=array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * MIB


def test_a_hundred_thousand_arrays_take_few_mappings_and_descriptors(path):
    before = mapping_count() + descriptor_count()
    with pyws.open(path, "x") as store:
        held = [store.create(f"made{n}", 1, "i4") for n in range(5000)]
        for n in range(95_000):
            store[str(n)] = held[0]
            held += [store[str(n)]] if n % 10 == 0 else []
    held += pyws.open(path).values()
    assert len(held) > 100_000
    assert mapping_count() + descriptor_count() - before < 300


def test_a_store_shows_a_table_in_which_names_stay_text(path):
    with pyws.open(path, "x") as store:
        store["<script>"] = np.ones((2, 3), "f4")
        store.attrs["<i>"] = "<b>"
        html = store._repr_html_()
    assert "<td>&lt;script&gt;</td><td>float32</td><td>(2, 3)</td>" in html
    assert "<b>" not in html
    assert "closed" in repr(store)


OPERATIONS = ["put", "commit", "hold"] * 3 + [
    "poke",
    "write",
    "append",
    "create",
    "delete",
    "let go",
    "let go",
    "rollback",
    "reopen",
]


@pytest.mark.parametrize("seed", range(40))
def test_any_sequence_matches_a_dict_and_held_arrays_never_change(tmp_path_factory, seed, without_syncs):
    choose = random.Random(FIRST_SEED + seed).choice
    program = [(choose(OPERATIONS), choose("abc"), choose([0, 1, 600, 5000, 30_000, 50_000])) for _ in range(150)]
    path = tmp_path_factory.mktemp("model") / "model.pyws"
    store, staged, committed, held = pyws.open(path, "x"), {}, {}, []
    created = set()  # a write would show in these
    for serial, (operation, name, length) in enumerate(program, 1):
        rows = np.full(length, serial)
        if operation == "put":
            store[name] = staged[name] = rows
        elif operation == "append":
            store.append(name, rows)
            staged[name] = np.concatenate([staged.get(name, rows[:0]), rows])
        elif operation == "create":
            made = store.create(name, length, int)
            made += serial
            created.add(name)
            staged[name] = rows
            held += [(made, rows)] * (serial % 2)
            del made
        elif operation in ("poke", "write") and len(staged.get(name, ())):
            staged[name] = changed = staged[name].copy()
            changed[row := serial * 7919 % len(changed)] = serial
            if name in created or operation == "poke":
                store[name] = changed
            else:
                store.write(name, row, serial)
        elif operation == "delete" and name in staged:
            del store[name], staged[name]
        elif operation == "hold" and name in staged:
            held.append((store[name], staged[name]))
        elif operation == "let go":
            held.clear()
        elif operation == "commit":
            store.commit()
            committed = dict(staged)
        elif operation in ("rollback", "reopen"):
            store.rollback()
            staged = dict(committed)
            if operation == "reopen":
                store.close()
                store = pyws.open(path, "a")
        assert all(np.array_equal(*pair) for pair in held)
        assert contents_at(path)[0] == {k: (v.dtype, v.shape, v.tobytes()) for k, v in committed.items()}
    assert contents(store)[0] == {k: (v.dtype, v.shape, v.tobytes()) for k, v in staged.items()}
    store.close()
    pyws.open(path, "a").close()
