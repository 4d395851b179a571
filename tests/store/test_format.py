"""Damaged and hostile files, and the format as docs/format.md gives it."""

import json
import os
import pickle
import shutil
import struct
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest, xxh3_128_digest

import pyws
from pyws._cli import files
from tests.store.contents import contents_at, damage, everything_at, write
from tests.store.test_classes import TYPES, example_settings
from tests.support import MIB, ROOT, native_memory, run_python

FIXTURE = ROOT / "tests/fixtures/workspace-v1.pyws"


def catalogue_of(data):
    slots = [struct.unpack_from("<8s6Q", data, offset) for offset in (0, 4096)]
    _, version, _, offset, length, _, _ = max(slots, key=lambda slot: slot[2])
    text = data[offset : offset + length]
    return json.loads(text) if version == 1 else list(map(json.loads, text.splitlines())), offset, length


def lay_out(catalogue):
    """As docs/format.md asks: the arrays last, each on a line."""
    members = {"end": 0, "attrs": {}, "workspace": {}, "retired": []} | catalogue
    arrays = members.pop("arrays", {})
    rows = (
        [json.dumps({name: row})[1:-1] for name, row in arrays.items()] if isinstance(arrays, dict) else [str(arrays)]
    )
    return (json.dumps(members | {"arrays": {}})[:-2] + "\n" + ",\n".join(rows) + "\n}}").encode()


def forge(path, catalogue, version=1, length=None, data=None):
    """The fixture's data under another catalogue, with checksums that hold."""
    data = data or FIXTURE.read_bytes()
    data += bytes(-len(data) % 64)
    fields = (b"\x89PYWS\r\n\x1a", version, 9, len(data), length or len(catalogue), xxh3_64_intdigest(catalogue))
    slot = struct.pack("<8s5Q", *fields)
    path.write_bytes(slot + struct.pack("<Q", xxh3_64_intdigest(slot)) + data[56:] + catalogue)


def test_the_version_1_fixtures_open_whole(path):
    shutil.copy(FIXTURE, path)
    for ws in (pyws.load(path), pickle.loads((ROOT / "tests/fixtures/workspace-v1.pickle").read_bytes())):
        assert (ws.id, ws.config.max_size, ws.stats.capacity) == ("fixture", MIB, 10_432)
        assert dict(ws.attrs) == {"step": 7, "naïve": [None, 0.5, {"a": True}]}
        assert {name: (array.dtype, array.tolist()) for name, array in ws.arrays.items()} == {
            "grid": (np.dtype(">f4"), [[0, 1, 2], [3, 4, 5]]),
            "people": (np.dtype([("name", "U3"), ("age", "u1")]), [("Zoë", 9)]),
            "log": (np.dtype("i8"), [1, 2, 3]),
        }
        assert ws.arrays["grid"].flags.f_contiguous
    with pyws.open(path, "a") as store:
        store.append("log", [4])
    assert contents_at(path)[0]["log"][1] == (4,)


def test_the_version_2_fixtures_open_whole(path):
    shutil.copy(ROOT / "tests/fixtures/workspace-v2.pyws", path)
    assert [(each.number, each.attrs) for each in pyws.history(path)] == [(1, {"step": 0}), (2, {"step": 1})]
    assert not pyws.load(path, version=1).arrays["u"].any()
    for ws in (pyws.load(path, verify=True), pickle.loads((ROOT / "tests/fixtures/workspace-v2.pickle").read_bytes())):
        assert ws.state["shared"] is next(iter(ws.arrays.values()))
        assert (ws.state["shared"][-1], ws.state[1], ws.state["rng"].integers(1000)) == (1, (b"x", 2**70, 1j), 850)


def test_the_version_3_fixtures_open_whole(path):
    shutil.copy(ROOT / "tests/fixtures/workspace-v3.pyws", path)
    assert [(each.number, each.attrs) for each in pyws.history(path)] == [(1, {"step": 0}), (2, {"step": 1})]
    assert not pyws.load(path, version=1).arrays["u"].any()
    for ws in (pyws.load(path), pickle.loads((ROOT / "tests/fixtures/workspace-v3.pickle").read_bytes())):
        ws.arrays["flat"] += 1
        assert ws.state["W"].tolist() == [[1, 3], [2, 4]]
        assert ws.state["pair"][0] is ws.state["pair"][1] == (b"x", 2**70, 1j)
        assert (ws.state["rng"].integers(1000), ws.state["masked"].tolist()) == (850, [1, None])
    assert np.flatnonzero(pyws.open(path)["u"]).tolist() == [32_999]


def test_the_version_3_fixture_with_extras_opens_whole():
    pandas, xarray, _ = map(pytest.importorskip, ("pandas", "xarray", "numcodecs"))
    path = ROOT / "tests/fixtures/workspace-v3-extras.pyws"
    assert [each.tags for each in pyws.history(path)] == [("first",), ()]
    assert pyws.open(path, version="first")["u"].tolist() == [n % 7 for n in range(40_000)]
    ws = pyws.load(path, types=TYPES)
    assert (ws.arrays["u"][-2:].tolist(), repr(ws.state["settings"])) == ([0, -1], repr(example_settings()))
    assert ws.state["plain"] == [{1}, deque([2], 3), Path("a/b"), datetime(2020, 1, 2, tzinfo=UTC)]
    frame = ws.state["frame"]
    assert frame.to_dict("list") == {"x": [0.5, 1.5], "name": ["a", "b"], "kind": ["c", "c"]}
    assert (frame["kind"].dtype, frame.index.freqstr, frame.index[0]) == ("category", "D", pandas.Timestamp("2020"))
    field = xarray.DataArray([1.0, 2.0], {"x": [10, 20]}, attrs={"units": "K"})
    xarray.testing.assert_identical(ws.state["fields"], xarray.Dataset({"T": field}))


@pytest.mark.parametrize("version", [1, 2])
def test_a_save_upgrades_an_older_file_and_keeps_its_versions(path, version):
    shutil.copy(ROOT / f"tests/fixtures/workspace-v{version}.pyws", path)
    before, ws = everything_at(path), pyws.load(path)
    files.compact(path, False)
    ws.save(keep=5)
    assert (everything_at(path)[:-1], path.read_bytes()[8]) == (before, 3)


def test_a_large_array_of_format_1_is_checked_and_takes_changes(path):
    data = (array := np.arange(300_000)).tobytes()
    checksum = xxh3_64_intdigest(data[2 * MIB :], xxh3_64_intdigest(data[MIB : 2 * MIB], xxh3_64_intdigest(data[:MIB])))
    row = ["<i8", [300_000], "C", 8192, len(data), len(data), 1, 0, checksum]
    forge(path, lay_out({"arrays": {"a": row}, "end": 8192 + len(data)}), data=bytes(8192) + data)
    write(path, b=[1])
    assert contents_at(path)[0]["a"][2] == data
    with pyws.open(path, "a") as store:
        store.write("a", 0, 0)
    assert np.array_equal(pyws.load(path, verify=True).arrays["a"], array)


def test_the_documented_checksum_is_the_stored_one(path):
    array = np.arange(300_000)
    write(path, a=array)
    stored, data = path.read_bytes(), array.tobytes()
    *_, digest, (offset, length, _) = catalogue_of(stored)[0][2]["a"]
    table = b"".join(xxh3_128_digest(data[start : start + MIB // 8]) for start in range(0, len(data), MIB // 8))
    assert (stored[offset : offset + length], digest) == (table, xxh3_128_digest(table).hex())


@pytest.fixture(params=[1, 3], ids=["one commit", "three commits"])
def commits(path, request):
    states = []
    for step in range(request.param):
        with pyws.open(path, "a") as store:
            store["a"] = np.full(20, step)
            store.attrs["step"] = step
        states.append(contents_at(path))
    return states


def outcome(path, commits):
    try:
        return commits.index(contents_at(path))
    except pyws.StoreCorruptError as error:
        assert path.name in str(error)
        return "error"


@pytest.mark.filterwarnings("ignore:.*one of .* two")
def test_a_flipped_bit_in_the_header_or_the_catalogue_loses_nothing(path, commits):
    data = path.read_bytes()
    _, offset, length = catalogue_of(data)
    outcomes = set()
    with open(path, "r+b", buffering=0) as file:
        for byte in (*range(56), *range(4096, 4152), *range(offset, offset + length)):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([data[byte] ^ 1 << bit]), byte)
                outcomes.add((byte >= offset, outcome(path, commits)))
            os.pwrite(file.fileno(), data[byte : byte + 1], byte)
    assert outcomes == {(True, len(commits) - 1), (False, len(commits) - 1)}


@pytest.mark.filterwarnings("ignore:.*one of .* two")
def test_a_truncated_file_gives_an_error_or_a_whole_commit(path, commits):
    data = path.read_bytes()
    outcomes = []
    for size in (*range(0, 8192, 13), *range(8192, len(data) + 1)):
        path.write_bytes(data[:size])
        outcomes.append(outcome(path, commits))
    assert (outcomes[0], outcomes[-1]) == ("error", len(commits) - 1)


def test_verify_mentions_a_damaged_header_slot(path, capsys):
    write(path, a=[1])
    damage(path, b"PYWS")
    with pytest.warns(RuntimeWarning, match="header slots"):
        pyws.open(path).verify()
    assert (files.verify(path, False), "header slots" in capsys.readouterr().out) == (0, True)


def test_verify_names_the_damaged_arrays_and_append_does_not_bless_them(path):
    write(path, good=np.ones(5), bad=np.full(5, 0x1122334455667788))
    path.write_bytes(path.read_bytes().replace(b"\x88\x77\x66", b"\x89\x77\x66", 1))
    with pyws.open(path, "a") as store:
        for notice in (store.verify, lambda: store.append("bad", [1])):
            with pytest.raises(pyws.StoreCorruptError, match="'bad'") as caught:
                notice()
            assert "'good'" not in str(caught.value)


@pytest.mark.parametrize("data", [b"notes", b"\x93NUMPY" + bytes(9000), bytes(9000), bytes(10)], ids=len)
def test_a_foreign_file_is_refused_and_left_alone(path, data):
    path.write_bytes(data)
    for use in (pyws.open, lambda p: pyws.open(p, "a"), lambda p: pyws.load(p, missing_ok=True), pyws.Workspace().save):
        with pytest.raises(pyws.StoreCorruptError, match="not a pyws file"):
            use(path)
    assert path.read_bytes() == data


def test_a_pipe_or_a_directory_is_refused_without_hanging(path):
    os.mkfifo(path)
    for mode in "raw":
        with pytest.raises(pyws.StoreCorruptError, match="regular"):
            pyws.open(path, mode)
        with pytest.raises(IsADirectoryError):
            pyws.open(path.parent, mode)


def test_a_newer_version_asks_for_an_upgrade_and_is_not_overwritten_by_save(path):
    forge(path, b"{}", version=4)
    for use in (pyws.open, pyws.Workspace().save):
        with pytest.raises(pyws.StoreCorruptError, match=r"version 4.*upgrade"):
            use(path)


@native_memory
@pytest.mark.parametrize(
    ("catalogue", "length", "cause"),
    [
        (b"{}", 1 << 40, "over the limit"),
        (b"[" * 5_000_000 + b"\n", None, "malformed"),
        (lay_out({"attrs": {"a": json.loads("[" * 65 + "]" * 65)}}), None, "limit of 64"),
        (lay_out({"arrays": {"a": ["<f8", [1] * 65, "C", 8192, 8, 8, 1, 0, 0]}}), None, "64 dimensions"),
        (lay_out({"arrays": {"a" * 5000: ["<f8", [0], "C", 0, 0, 0, 1, 0, 0]}}), None, "4096 characters"),
        (
            lay_out({"arrays": {"a": ["|O", [1], "C", 8192, 8, 8, 1, 0, 0]}, "end": 8200}),
            None,
            "not a dtype",
        ),
    ],
    ids=["size", "brackets", "nesting", "dimensions", "name", "pointers"],
)
def test_a_file_beyond_a_limit_is_refused_under_a_memory_cap(path, catalogue, length, cause):
    forge(path, catalogue, length=length)
    code = "pyws.open; limit(resource.RLIMIT_AS, status_bytes('VmSize') + 64 * MIB); pyws.load(sys.argv[1])"
    last_line = run_python(code, path, status=1).stderr.splitlines()[-1]
    assert last_line.startswith("pyws.StoreCorruptError")
    assert cause in last_line


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers(-2, 9000)
    | st.sampled_from([2**31, 2**62, 2**64, "", "|V0", "<U99", "<i3", "F"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["fields", "base", "shape", "metadata", "itemsize", "aligned"]), inner)
    ),
    max_leaves=6,
)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@settings(max_examples=1000)
@given(
    place=st.integers(0, 400),
    value=json_values,
    delete=st.sampled_from([False] * 4 + [True]),
    version=st.integers(1, 3),
)
def test_a_fuzzed_catalogue_gives_a_named_error_or_arrays_within_the_file(
    tmp_path, without_syncs, place, value, delete, version
):
    data = (ROOT / f"tests/fixtures/workspace-v{version}.pyws").read_bytes()
    catalogue, path = catalogue_of(data)[0], tmp_path / "fuzzed.pyws"
    candidates = list(places(catalogue))
    node, key = candidates[place % len(candidates)]
    node.pop(key) if delete else node.__setitem__(key, value)
    path.unlink(missing_ok=True)
    text = lay_out(catalogue) if version == 1 else "\n".join(map(json.dumps, catalogue)).encode()
    forge(path, text, version, data=data)
    try:
        pyws.open(path).get("grid")
        arrays = pyws.load(path).arrays.values()
        assert sum(len(array.tobytes()) for array in arrays if array.nbytes) < 3 * max(
            path.stat().st_size, 300_000 * (version == 3)
        )
        assert not any(array.dtype.hasobject for array in arrays)
        with pyws.open(path, "a") as store:
            store.verify()
    except pyws.StoreCorruptError as error:
        assert path.name in str(error)
