"""Each class in the table of codecs comes back as it was, and no crafted field makes one misbehave."""

import collections
import copy
import datetime
import decimal
import pathlib
import pickle
import random
import re
import struct
import warnings
import zoneinfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pyws
from pyws._store.state import codecs
from tests.store.test_state import HOSTILE, load_hostile, places, round_trip, with_tree
from tests.support import ROOT, run_python

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")
sparse = pytest.importorskip("scipy.sparse")

pytestmark = pytest.mark.usefixtures("without_syncs")


def described(value):
    """Plain data that is equal only for values that are the same, down to their types and bits."""
    return type(value), _contents(value)


def _contents(value):
    if isinstance(value, float | complex):
        return struct.pack("<2d", value.real, value.imag)
    if isinstance(value, np.ma.MaskedArray):
        return described([value.data, np.ma.getmaskarray(value), copy.copy(value).fill_value, value.hardmask])
    if isinstance(value, np.ndarray | np.generic):
        items = described(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return value.dtype, value.shape, items
    if sparse.issparse(value):
        return described(value.toarray())
    if isinstance(value, dict):
        return [(described(key), described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return [described(item) for item in value], getattr(value, "maxlen", None)
    if isinstance(value, set | frozenset):
        return sorted(repr(described(item)) for item in value)
    if isinstance(value, pd.DataFrame):
        return described([value.index, value.columns, value.attrs, [column for _, column in value.items()]])
    if isinstance(value, pd.Series):
        return described([value.index, value.name, value.attrs, value.flags.allows_duplicate_labels, value.array])
    if isinstance(value, pd.MultiIndex):
        return described([list(value.levels), [np.asarray(each) for each in value.codes], list(value.names)])
    if isinstance(value, pd.Index):
        return described([value.name, getattr(value, "freq", None), value.array])
    if isinstance(value, pd.Categorical):
        return described([value.codes, value.categories, value.ordered])
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return value.dtype, described(list(value))
    if isinstance(value, xr.Variable):
        return described([value.dims, value.values, value.attrs, value.encoding])
    if isinstance(value, xr.DataArray):
        return described([value.name, value.variable, dict(value.coords.variables), dict(value.indexes)])
    if isinstance(value, xr.Dataset):
        by_name = dict(sorted(value.variables.items()))
        return described([list(value), list(value.coords), by_name, dict(value.indexes), value.attrs, value.encoding])
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return copy.deepcopy(value).random()
    if isinstance(value, np.random.BitGenerator):
        return described([value.state, value.seed_seq])
    return repr(value)


def examples():
    zone, days = zoneinfo.ZoneInfo("Europe/Oslo"), pd.date_range("2020-03-28", periods=3)
    columns = {
        "float": [0.5, np.nan, -0.0],
        "int": np.arange(3, dtype="u1"),
        "text": ["a", None, "é"],
        "string": pd.array(["a", None, ""], "string[python]"),
        "objects": pd.Series([1, "a", (2, 3)], dtype=object).to_numpy(),
        "Int64": pd.array([2**60 + 1, None, 0]),
        "Float32": pd.array([0.5, None, 1], "Float32"),
        "boolean": pd.array([True, None, False]),
        "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
        "naive": days.as_unit("s"),
        "zoned": days.tz_localize(zone),
        "delay": days - days[0],
        "month": pd.period_range("2020-01", periods=3, freq="M"),
        "bins": pd.interval_range(0, 3),
    }
    frame = pd.DataFrame(columns).set_flags(allows_duplicate_labels=False)
    frame.attrs["source"] = {"run": 1}
    field = xr.DataArray(
        np.arange(6.0).reshape(3, 2),
        {"time": days, "site": ["a", "bc"], "height": ("site", [1, 2], {"units": "m"}), "member": 7},
        ("time", "site"),
        "T",
        {"units": "K", "range": np.array([0, 5])},
    )
    field.encoding["dtype"] = np.dtype("i2")
    layouts = "csr csc bsr coo dia lil dok".split()
    return {
        "containers": [
            {1, "a", (2, frozenset([3]))},
            bytearray(b"ab"),
            range(9, -(2**70), -(2**68)),
            collections.OrderedDict(b=1, a=np.ones(2)),
            collections.Counter("abb"),
            collections.deque([1, [2]], 5),
        ],
        "paths": [pathlib.Path("../a b"), pathlib.PurePosixPath("/"), pathlib.PureWindowsPath("c:/x")],
        "times": [
            datetime.date(1, 2, 3),
            datetime.time(1, 2, 3, 4, datetime.timezone(datetime.timedelta(hours=-3), "west")),
            datetime.datetime(2020, 10, 25, 2, 30, tzinfo=zone, fold=1),
            datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
        ],
        "numpy": [
            np.array([[None, [1]], ["a", 2.5]], object),
            np.array([str(n) for n in range(200)], object),
            np.ones((2, 2)).view(np.matrix),
            np.rec.array([(1, 2.5)], [("a", "i1"), ("b", "f4")]),
            np.dtype([("a", ">i2", 3)]),
            np.ma.array([1, 2], mask=[0, 1]),
        ],
        "random": [
            *(getattr(np.random, name)(1) for name in "MT19937 PCG64DXSM Philox SFC64".split()),
            *(np.random.default_rng(1), np.random.RandomState(1), random.Random(1)),
        ],
        "sparse": [getattr(sparse, f"{each}_{kind}")(np.eye(2)) for each in layouts for kind in ("array", "matrix")],
        "frames": [frame, pd.DataFrame(), pd.DataFrame(np.eye(2), columns=["a", "a"]), frame.iloc[::-2, ::3]],
        "series": [pd.Series([1, 2, 3], pd.Index(each, name=name), name=(1, name)) for name, each in columns.items()],
        "levels": [frame.set_index(["text", "zoned"])["int"], pd.Series(1.0, days)],
        "scalars": [days[0].tz_localize(zone), pd.Timedelta(1), pd.Period("2020Q1"), pd.NaT, pd.NA],
        "xarray": [
            field,
            field.stack(point=["time", "site"]),
            field[0, 0],
            field.drop_indexes("site").T,
            xr.Dataset({"T": field, "n": ((), 1)}, {"alone": [1.5]}, {"title": "run"}),
        ],
    }


KINDS = list(examples())


@pytest.mark.parametrize("kind", KINDS)
def test_an_example_comes_back_the_same_and_is_not_changed_by_the_save(path, kind):
    live = examples()[kind]
    back = round_trip(path, {kind: live})[kind]
    for loaded, saved, fresh in zip(back, live, examples()[kind], strict=True):
        assert described(loaded) == described(saved) == described(fresh)


def test_the_manual_lists_the_table():
    listed = re.findall(r"\w+", (ROOT / "docs/format.md").read_text())
    assert [name for name, codec in codecs.CODECS.items() if name not in listed and codec.package != "scipy"] == []


def test_the_examples_cover_the_table():
    names = set()
    with_tree(examples(), lambda document: names.update(str(node[key]) for node, key in places(document)))
    assert codecs.CODECS.keys() - names <= {"ArrowStringArray"}  # which needs pyarrow


ZONES = st.none() | st.sampled_from([datetime.UTC, zoneinfo.ZoneInfo("America/Lima")])
KEYS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.dates()
    | st.timedeltas()
    | st.times(timezones=ZONES)
    | st.datetimes(timezones=ZONES)
    | st.text().map(pathlib.Path),
    lambda keys: st.tuples(keys, keys) | st.frozensets(keys, max_size=3),
    max_leaves=4,
)
COLUMN_DTYPES = "? i1 u8 f4 f8 c16 M8[ns] M8[s] m8[us]".split()


@st.composite
def columns_of(draw, length):
    kind = draw(st.sampled_from([*COLUMN_DTYPES, "Int64", "string", "category", "object"]))
    if kind in COLUMN_DTYPES:
        values = draw(arrays.arrays("i4" if kind[0] in "mM" else kind, length))
        return values.astype(kind)
    items = {"Int64": st.integers(-(2**63), 2**63 - 1), "object": KEYS}.get(kind, st.text("abé\n", max_size=3))
    return pd.Series(draw(st.lists(st.none() | items, min_size=length, max_size=length)), dtype=kind).array


@st.composite
def frames(draw):
    length = draw(st.integers(0, 4))
    columns = [pd.Series(each, dtype=each.dtype) for each in draw(st.lists(columns_of(length), min_size=2, max_size=5))]
    frame = pd.concat(columns[1:], axis=1)
    frame.index = pd.Index(columns[0], name=draw(KEYS))
    return draw(st.sampled_from([frame, frame.copy(), frame.iloc[::-1], frame.iloc[:, 0]]))


@st.composite
def labelled(draw):
    data = draw(arrays.arrays(st.sampled_from(["f4", "i2", "U2", "?"]), arrays.array_shapes(min_dims=0, min_side=0)))
    dims = "xyz"[: data.ndim]
    labels = st.sampled_from(["f4", "i8", "U3", "S1"])
    coords = {dim: draw(arrays.arrays(labels, size)) for dim, size in zip(dims, data.shape, strict=True)}
    kept = {dim: each for dim, each in coords.items() if draw(st.booleans())}
    array = xr.DataArray(data, kept, list(dims), draw(st.none() | st.text()), {"note": draw(KEYS)})
    return draw(st.sampled_from([array, array.T, array.to_dataset(name="v")]))


STATES = st.recursive(
    KEYS
    | st.floats()
    | st.complex_numbers()
    | st.sets(KEYS, max_size=3)
    | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
    | frames()
    | labelled(),
    lambda items: (
        st.lists(items, max_size=3).flatmap(lambda each: st.sampled_from([each, tuple(each), collections.deque(each)]))
        | st.dictionaries(KEYS, items, max_size=3)
        | st.dictionaries(KEYS, items, max_size=3, dict_class=collections.OrderedDict)
    ),
    max_leaves=5,
)


@given(value=STATES | frames() | labelled())
def test_any_state_comes_back_the_same(tmp_path_factory, value):
    before = described(value)
    assert described(round_trip(tmp_path_factory.mktemp("state") / "a.pyws", {0: value})[0]) == before
    assert described(value) == before


CRAFTED = [
    *HOSTILE,
    0,
    True,
    "",
    ["list", []],
    ["tuple", [10**10]],
    ["same", 3],
    ["dict", [], []],
    ["object", "range", {"start": 0, "stop": 10**10, "step": 1}],
    ["object", "RangeIndex", {"start": 0, "stop": 10**10, "step": 1, "name": None}],
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_crafted_field_is_a_clear_error_or_harmless(kind):
    state = {0: examples()[kind]}

    @settings(max_examples=settings().max_examples // 2)
    @given(place=st.integers(0, 99_999), value=st.sampled_from(CRAFTED))
    def check(place, value):
        with warnings.catch_warnings(action="ignore"):
            load_hostile(state, place, value)

    check()


def test_loaded_pandas_objects_are_independent_and_writable(path):
    frame = pd.DataFrame(values := np.zeros((3, 2)), copy=False)
    back = round_trip(path, {"values": values, "frame": frame, "column": frame[0]})
    back["frame"].iloc[0, 0], back["column"].iloc[1], back["values"][2] = 1, 2, 3
    assert (back["frame"][0].tolist(), back["column"].tolist()) == ([1, 0, 0], [0, 2, 0])


def test_times_in_a_zone_of_pytz_need_no_pickle(path):
    pytz, ws = pytest.importorskip("pytz"), pyws.Workspace()
    for zone in pytz.timezone("Europe/Oslo"), pytz.FixedOffset(90), pytz.utc:
        days = pd.date_range("2020-03-28", periods=3, tz=zone)
        ws.state["times"] = pd.Series(days, days), days[2]
        ws.save(path)
        series, stamp = pyws.load(path).state["times"]
        found = [each.isoformat() for each in (*series, *series.index, stamp)]
        assert found == [each.isoformat() for each in (*days, *days, days[2])]


def test_a_data_array_stays_tied_to_its_array(path):
    back = round_trip(path, {"u": (u := np.zeros(3)), "labelled": xr.DataArray(u, dims="x")})
    back["u"] += 1
    assert back["labelled"].values.tolist() == [1, 1, 1]


class Table(pd.DataFrame):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: Table({"a": [1]}),
        lambda: pd.Series([decimal.Decimal(1)]),
        lambda: pd.Series(pd.arrays.SparseArray([1, 0])),
        lambda: pd.Series(1, pd.date_range("2020", periods=2, freq=pd.offsets.CDay(holidays=["2020-01-02"]))),
        lambda: collections.defaultdict(list),
    ],
    ids=["subclass", "decimals", "sparse column", "holidays", "defaultdict"],
)
def test_what_a_codec_would_change_needs_pickle(path, make):
    with pytest.raises(TypeError, match=r"state\['x'\].*needs pickle"):
        round_trip(path, {"x": make()})
    assert described(round_trip(path, {"x": make()}, allow_pickle=True)["x"]) == described(make())


def test_a_file_imports_only_the_libraries_that_it_needs_and_names_a_missing_one(path):
    round_trip(path, {"plain": {1}, "table": pd.Series([1])})
    code = """
        assert pyws.load(sys.argv[1], only=["plain"]).state == {"plain": {1}}
        assert not {"pandas", "xarray", "scipy", "numcodecs"} & set(sys.modules)
        sys.modules["pandas"] = None
        pyws.load(sys.argv[1])
    """
    assert "pip install pandas" in run_python(code, path, status=1).stderr


def test_a_workspace_pickles_with_them():
    (ws := pyws.Workspace()).state.update(examples())
    assert described(pickle.loads(pickle.dumps(ws)).state) == described(examples())


def test_a_finalizer_can_save_them_while_the_interpreter_shuts_down(path):
    code = f"""
        sys.path.insert(0, {str(ROOT)!r})
        from tests.store.test_codecs import examples
        class Saver:
            def __del__(self):
                self.ws.save(self.path)
        saver = Saver()
        saver.ws, saver.path = pyws.Workspace(), sys.argv[1]
        saver.ws.state.update(examples())
    """
    assert run_python(code, path).stderr == ""
    assert described(pyws.load(path).state) == described(examples())
