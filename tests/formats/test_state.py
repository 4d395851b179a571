import collections
import dataclasses
import datetime
import enum
import fractions
import json
import pathlib

import numpy as np
import pytest

import pyws
from tests.formats.libraries import convert, read, save
from tests.support import ROOT

W = np.arange(6.0).reshape(2, 3)
Pair = collections.namedtuple("Pair", "left right")
Mode = enum.Enum("Mode", "FAST SLOW")


@dataclasses.dataclass
class Settings:
    rate: float
    start: np.ndarray


def flattened(path, state, **options):
    """The arrays as lists, the attributes, and what was left out, all without the leading `state/`."""
    left_out = convert(save(path, state=state, **options), target := path.with_suffix(".npz"))
    with np.load(target) as file:
        attrs = json.loads(file["__attrs__"].item()) if "__attrs__" in file else {}
    arrays = {name: array.tolist() for name, array in read(target).items()}
    return [{name.removeprefix("state/"): each[name] for name in each} for each in (arrays, attrs, left_out)]


def test_containers_and_classes_become_paths_without_the_classes(path):
    state = {
        "net": collections.OrderedDict(W=W, row=W[1]),
        "layers": [W, {0: W, (1, "a"): W, Mode.FAST: W}],
        "settings": Settings(0.1, W),
        "pair": Pair(W, None),
    }
    arrays, attrs, left_out = flattened(path, state)
    names = "net/W layers/0 layers/1/0 layers/1/1,a layers/1/FAST settings/start pair/left".split()
    assert arrays == dict.fromkeys(names, W.tolist()) | {"net/row": [3, 4, 5]}
    assert (attrs, left_out) == ({"settings/rate": 0.1, "pair/right": None}, {})


def test_lists_of_numbers_become_arrays_and_other_plain_values_attributes(path):
    plain = {"step": 3, "name": "a", "mixed": [1, 0.5], "large": [2**70], "log": [{"loss": 1.0}], "no": {}, "none": []}
    numbers = {"losses": [0.5, 0.25], "recent": collections.deque([1, 2], 5), "seen": {7}, "best": np.float32(2)}
    others = {"mode": Mode.SLOW, "out": pathlib.Path("a/b"), "day": datetime.date(2020, 2, 29), "shape": (2, 3)}
    arrays, attrs, left_out = flattened(path, plain | numbers | others | {"raw": b"ab", "long": b"a" * 5000})
    assert arrays == {
        "losses": [0.5, 0.25],
        "recent": [1, 2],
        "seen": [7],
        "best": 2,
        "raw": [97, 98],
        "long": [97] * 5000,
    }
    assert (attrs, left_out) == (plain | {"mode": "SLOW", "out": "a/b", "day": "2020-02-29", "shape": [2, 3]}, {})


def test_a_generator_can_be_resumed_from_its_attribute(path):
    (rng := np.random.default_rng(5)).random(3)
    resumed = np.random.default_rng()
    resumed.bit_generator.state = flattened(path, {"rng": rng})[1]["rng"]["state"]
    assert resumed.random() == rng.random()


def test_pickles_and_clashes_are_named_and_the_rest_is_converted(path):
    state = {"model": [W, fractions.Fraction(1, 3)], "a/b": W, "a": {"b": -W}, "keys": {frozenset([1]): W}}
    arrays, _, left_out = flattened(path, state, allow_pickle=True)
    assert (arrays, list(left_out)) == ({"model/0": W.tolist(), "a/b": W.tolist()}, ["model/1", "a/b", "keys/#0"])


def test_masks_and_sparse_arrays_keep_their_parts(path):
    sparse = pytest.importorskip("scipy.sparse")
    arrays, attrs, left_out = flattened(path, {"m": np.ma.masked_less(W, 1), "s": sparse.csc_array(W)})
    rebuilt = sparse.csc_array((arrays["s/data"], arrays["s/indices"], arrays["s/indptr"]), attrs["s/shape"])
    assert (rebuilt.toarray().tolist(), attrs["s/format"], left_out) == (W.tolist(), "csc", {})
    assert (arrays["m/data"], arrays["m/mask"]) == (W.tolist(), (W < 1).tolist())


def test_a_frame_becomes_an_array_for_each_column(path):
    pd = pytest.importorskip("pandas")
    columns = {
        "index": [1.0, 2.0],
        7: [3.0, 4.0],
        "text": ["a", "bc"],
        "gaps": ["a", None],
        "objects": np.array(["x", "y"], object),
        "counts": pd.array([1, None], "Int64"),
        "kind": pd.Categorical(["b", "a"]),
        "when": pd.date_range("2020-01-01", periods=2, tz="Europe/Paris", unit="s"),
    }
    frame = pd.DataFrame(columns, pd.RangeIndex(10, 0, -5, name="row"))
    arrays, attrs, left_out = flattened(path, {"t": frame, "s": pd.Series([1, 2], ["p", "q"], name="n")})
    assert arrays == {
        "t/index": [1, 2],
        "t/7": [3, 4],
        "t/text": ["a", "bc"],
        "t/gaps/values": ["a", ""],
        "t/gaps/mask": [False, True],
        "t/objects": ["x", "y"],
        "t/counts/values": [1, 0],
        "t/counts/mask": [False, True],
        "t/kind/codes": [1, 0],
        "t/kind/categories": ["a", "b"],
        "t/when": [datetime.datetime(2019, 12, 31, 23), datetime.datetime(2020, 1, 1, 23)],
        "t/index_": [10, 5],
        "s/values": [1, 2],
        "s/index": ["p", "q"],
    }
    assert (attrs["t/when/zone"], attrs["t/index_/name"], attrs["s/name"], left_out) == ("Europe/Paris", "row", "n", {})


def test_a_class_or_a_pickle_within_a_frame_costs_only_its_own_place(path):
    pd = pytest.importorskip("pandas")
    columns = {"day": [datetime.date(2020, 1, 1)] * 2, "mode": list(Mode), "odd": [fractions.Fraction(1, 3), 1]}
    state = {"t": pd.DataFrame(columns), "by mode": pd.DataFrame({Mode.FAST: [1]})}
    arrays, attrs, left_out = flattened(path, state, allow_pickle=True)
    assert arrays == {"t/day": ["2020-01-01"] * 2, "t/mode": ["FAST", "SLOW"], "t/index": [0, 1]}
    assert (attrs["t/odd/1"], list(left_out)) == (1, ["t/odd/0", "by mode"])


def test_a_state_that_shares_its_way_to_countless_paths_is_refused_at_once(path):
    nest = [W]
    for _ in range(50):
        nest = [nest, nest]
    with pytest.raises(pyws.StoreCorruptError, match="out of proportion"):
        flattened(path, {"nest": nest})


@pytest.mark.parametrize("version", [1, 2, 3])
def test_files_of_every_format_version_convert(tmp_path, version):
    source = ROOT / f"tests/fixtures/workspace-v{version}.pyws"
    left_out = convert(source, tmp_path / "out.npz")
    found, store = read(tmp_path / "out.npz"), pyws.open(source)
    assert store and [name for name in store if found[name].tobytes() != store[name].tobytes()] == []
    assert all("pickle" in reason for reason in left_out.values())
    assert any(name.startswith("state/") for name in found) == (version > 1)
