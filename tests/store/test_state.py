import fractions
import json
import pickle
import random
import struct
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyws
from pyws._store.state.encoding import TREE
from tests.store.contents import damage
from tests.support import native_memory, run_python


def round_trip(path, state, **options):
    ws = pyws.Workspace()
    ws.state.update(state)
    ws.save(path, **options)
    return pyws.load(path, verify=True, **options).state


PLAIN = {
    1: {(2, "x"): [None, True, 1.0, -(2**20_000), 1j, float("inf"), "\ud800", b"\0", bytes(9000), ()], None: {}},
    "scalars": [
        np.float32(0.1),
        np.float64(1),
        np.int8(-1),
        np.bool_(1),
        np.datetime64("2020", "D"),
        np.str_("é"),
        np.str_(""),
    ],
    "arrays": [np.asfortranarray(np.ones((2, 3), ">i2")), np.array(1.5), np.zeros(1, [("x", "f4")])],
    "masked": [np.ma.array([1, 2], "i1", mask=[0, 1]), np.ma.array([1.0], fill_value=7, hard_mask=True)],
}


def test_a_tree_comes_back_with_its_types(path):
    back = round_trip(path, PLAIN)
    assert back[1] == PLAIN[1]
    assert [type(each) for each in back[1][2, "x"]] == [type(each) for each in PLAIN[1][2, "x"]]
    for key in ("scalars", "arrays", "masked"):
        assert [(type(each), each.dtype, repr(each)) for each in back[key]] == [
            (type(each), each.dtype, repr(each)) for each in PLAIN[key]
        ]
    assert back["masked"][1].hardmask


def test_what_was_shared_is_shared_again_also_through_a_pickle(path):
    ws, array, rng = pyws.Workspace(), np.ones(3), np.random.default_rng(0)
    ws.arrays["named"] = named = np.zeros(2)
    ws.state.update(a=[array, named, rng], b=(array, rng))
    ws.state["c"] = ws.state["a"]
    ws.save(path)
    for back in (pyws.load(path), pickle.loads(pickle.dumps(ws))):
        a, b, c = back.state.values()
        assert (a[0] is b[0], a[1] is back.arrays["named"], a[2] is b[1], a is c) == (True,) * 4


def test_random_generators_go_on_where_they_were(path):
    kinds = [getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")]
    generators = [*(np.random.Generator(kind(1)) for kind in kinds), np.random.RandomState(1), random.Random(1)]
    [generator.random() for generator in generators]
    generators[0].spawn(2)
    back = round_trip(path, {"all": generators})["all"]
    assert [(type(each), each.random()) for each in back] == [(type(each), each.random()) for each in generators]
    assert back[0].spawn(1)[0].random() == generators[0].spawn(1)[0].random()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_sparse_arrays_come_back(path, layout):
    sparse = pytest.importorskip("scipy.sparse")
    both = [getattr(sparse, f"{layout}_{kind}")(np.eye(4, 6, 1, "f4")) for kind in ("array", "matrix")]
    for back, each in zip(round_trip(path, {0: both})[0], both, strict=True):
        assert (type(back), back.dtype, back.toarray().tolist()) == (type(each), each.dtype, each.toarray().tolist())


def test_anything_else_needs_allow_pickle_on_both_sides(path):
    large, shared = np.arange(100_000), np.ones(2)
    state = {"shared": shared, "model": [0, types.SimpleNamespace(w=large, s=shared)], "f": fractions.Fraction(1, 3)}
    with pytest.raises(TypeError, match=r"state\['model'\]\[1\].*allow_pickle=True"):
        round_trip(path, state)
    assert not path.exists()
    back = round_trip(path, state, allow_pickle=True)
    assert (back["f"], back["model"][1].s is back["shared"]) == (state["f"], True)
    weights = back["model"][1].w
    assert np.array_equal(weights, large) and weights.flags.writeable
    with pytest.raises(ValueError, match=r"state\['model'\]\[1\].*allow_pickle=True"):
        pyws.load(path)


def test_a_tree_that_holds_itself_and_a_damaged_one_are_errors(path):
    (loop := []).append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        round_trip(path, {"loop": loop})
    round_trip(path, {"rate": 12345})
    damage(path, b"12345")
    with pytest.raises(pyws.StoreCorruptError, match="state"):
        pyws.load(path)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


HOSTILE = [
    None,
    -1,
    10**9,
    2**80,
    "|O",
    "os.system",
    "state",
    [],
    {},
    ["same", 0],
    ["array", "state"],
    ["pickled", 0, ""],
]


def with_tree(state, change):
    """A workspace's pickled form, in which the document that holds the tree has been changed."""
    (ws := pyws.Workspace()).state.update(state)
    plain = ws.__getstate__()
    document = json.loads(plain["parts"][TREE][3])
    change(document)
    data = bytearray(json.dumps(document).encode())
    plain["parts"][TREE] = "|u1", (len(data),), "C", data
    return plain


def load_hostile(state, place, value):
    def change(document):
        node, key = (candidates := list(places(document)))[place % len(candidates)]
        node[key] = value

    try:
        pyws.Workspace().__setstate__(with_tree(state, change))
    except pyws.StoreCorruptError as error:
        assert "malformed" in str(error)


@settings(max_examples=500)
@given(place=st.integers(0, 999), value=st.sampled_from(HOSTILE))
def test_a_hostile_tree_is_a_clear_error_or_harmless(place, value):
    generators = [np.random.default_rng(0), np.random.RandomState(0), np.random.Philox(0)]
    load_hostile({"r": generators, "m": PLAIN["masked"], "s": PLAIN["scalars"]}, place, value)


def doubling(kind, times):
    return ["list", [[kind, [1]], *[[kind, [["same", index]] * 2] for index in range(times)]]]


BOMBS = {
    "generator": ["object", "Random", {"state": doubling("list", 50)}],
    "key": ["list", [doubling("tuple", 50), ["dict", [["same", 50]], [0]]]],
    "deep key": [
        "list",
        [["tuple", []], *[["tuple", [["same", n]]] for n in range(300_000)], ["dict", [["same", 300_000]], [0]]],
    ],
    "mask": [
        "object",
        "MaskedArray",
        {"data": ["array", "state['x']"], "mask": True, "fill_value": 0, "hard_mask": False},
    ],
    "sparse": ["object", "lil_array", {"shape": ["tuple", [10**9] * 2], "data": 10**9, "indices": ["list", [10**9]]}],
    "seed": ["object", "SeedSequence", {"entropy": 1, "spawn_key": ["tuple", []], "pool_size": 10**9}],
}


@native_memory
@pytest.mark.parametrize("name", BOMBS)
def test_a_small_tree_that_stands_for_a_huge_one_is_refused_at_once(path, name):
    if name == "sparse":
        pytest.importorskip("scipy.sparse")
    plain = with_tree(
        {"x": np.empty(10**10, "V0")}, lambda document: document.update(tree=["dict", [0], [BOMBS[name]]])
    )
    path.write_bytes(pickle.dumps(plain))
    code = """
        import pickle
        limit(resource.RLIMIT_AS, status_bytes("VmSize") + GIB)
        limit(resource.RLIMIT_CPU, 30)
        pyws.Workspace().__setstate__(pickle.loads(open(sys.argv[1], "rb").read()))
    """
    assert run_python(code, path, status=1).stderr.splitlines()[-1].startswith("pyws.StoreCorruptError")


def test_what_a_load_would_refuse_is_not_saved(path):
    key = ()
    for _ in range(23):
        key = key, key
    with pytest.raises(ValueError, match="out of proportion"):
        round_trip(path, {key: 0})
    seed = np.random.SeedSequence(5, pool_size=2048)
    with pytest.raises(TypeError, match=r"state\['seed'\].*pool"):
        round_trip(path, {"seed": seed})
    assert round_trip(path, {"seed": seed}, allow_pickle=True)["seed"].pool_size == 2048


@pytest.mark.parametrize("shared", [tuple(range(1000)), bytes(range(256)) * 8, "text " * 999, 7**9999], ids=type)
def test_an_immutable_value_that_appears_often_is_stored_once(path, shared):
    items = round_trip(path, {"items": [{"shared": shared} for _ in range(1000)]})["items"]
    assert items[0]["shared"] is items[-1]["shared"] == shared
    assert path.stat().st_size < 100_000


def test_every_nan_keeps_its_bits(path):
    nans = [
        struct.unpack("<d", struct.pack("<Q", bits))[0] for bits in (0x7FF8 << 48, 0xFFF8 << 48, (0x7FF8 << 48) + 5)
    ]
    back = round_trip(path, {"floats": nans, "complex": complex(*nans[1:])})
    assert struct.pack("<5d", *back["floats"], back["complex"].real, back["complex"].imag) == struct.pack(
        "<5d", *nans, *nans[1:]
    )


def test_saving_a_masked_array_does_not_change_it(path):
    masked = np.ma.array([1, 2], mask=[0, 1])
    back = round_trip(path, {0: masked})[0]
    assert masked.astype(float).fill_value == back.astype(float).fill_value == 1e20  # a default, once read, would stay


def test_a_masked_array_of_records_comes_back(path):
    masked = np.ma.array([(1, 0.5)], [("a", "i1"), ("b", "f4")], mask=[(0, 1)])
    assert round_trip(path, {0: masked})[0].tolist() == [(1, None)]


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_the_indices_of_a_sparse_matrix_keep_their_dtype(path, layout):
    matrix = getattr(pytest.importorskip("scipy.sparse"), f"{layout}_matrix")(np.eye(3))
    if layout == "csr":
        matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    else:
        matrix.coords = tuple(each.astype("i8") for each in matrix.coords)
    back = round_trip(path, {0: matrix})[0]
    assert ((back.indices if layout == "csr" else back.row).dtype, (back @ np.ones(3)).tolist()) == ("i8", [1, 1, 1])


def test_generators_that_share_a_bit_generator_go_on_sharing_it(path):
    bits = np.random.PCG64(0)
    live = [np.random.Generator(bits), np.random.RandomState(bits)]
    live[1].normal()
    back = round_trip(path, {0: live})[0]
    assert [each.normal() for each in back * 3] == [each.normal() for each in live * 3]


class Quantity(np.ndarray):
    pass


def test_an_array_with_attributes_that_would_be_lost_is_refused(path):
    for array in np.ones(2).view(Quantity), np.ma.ones(2):
        array.unit = "m"
        for allow_pickle in False, True:
            with pytest.raises(TypeError, match=r"needs pickle|has attributes"):
                round_trip(path, {0: array}, allow_pickle=allow_pickle)
    assert type(round_trip(path, {0: np.ones(2).view(Quantity)}, allow_pickle=True)[0]) is Quantity


def test_what_a_pickled_object_shares_with_the_rest_stays_shared(path):
    ws, generator = pyws.Workspace(), np.random.default_rng(1)
    ws.state.update(own=generator, model=types.SimpleNamespace(rng=generator))
    ws.save(path, allow_pickle=True)
    state = pyws.load(path, allow_pickle=True).state
    assert state["own"] is state["model"].rng


def test_damage_to_a_generators_state_is_found_on_load(path):
    ws, generator = pyws.Workspace(), np.random.RandomState(1)
    ws.state["rng"] = generator
    ws.save(path)
    key = generator.get_state()[1][5:9].tobytes()
    path.write_bytes(path.read_bytes().replace(key, bytes(len(key))))
    with pytest.raises(pyws.StoreCorruptError):
        pyws.load(path)


def test_a_process_finds_what_it_is_still_saving(path):
    ws = pyws.Workspace()
    ws.arrays["a"] = np.ones(1 << 22)
    for step, read in enumerate((pyws.load, lambda path: pyws.history(path)[-1], pyws.open)):
        ws.attrs["step"] = ws.arrays["a"][:] = step
        ws.save(path, wait=False)
        assert read(path).attrs["step"] == step


def test_an_extension_array_is_exact_or_refused():
    pandas = pytest.importorskip("pandas")
    for make in (pandas.array, pandas.Categorical):
        with pytest.raises(TypeError, match="exactly"):
            pyws.Workspace().arrays["a"] = make([2**53 + 1, None])
