"""Arrays that shared memory when they were saved share it when they are loaded."""

import itertools
import pickle
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyws
from tests.store.contents import contents_at, transferred
from tests.support import KIB, MIB

pytestmark = pytest.mark.usefixtures("without_syncs")


def saved(path, arrays=(), state=(), **options):
    ws = pyws.Workspace()
    ws.arrays.update(arrays)
    ws.state.update(state)
    ws.save(path, **options)
    return ws


@st.composite
def views(draw, base):
    view = base.view(draw(st.sampled_from(["u1", "<i2", ">i2"])))
    view = view[draw(st.slices(4)), draw(st.slices(6)), draw(st.slices(view.shape[2]))]
    return view.transpose(draw(st.permutations(range(3))))


@given(data=st.data(), way=st.sampled_from(["load", "mmap", "pickle"]))
def test_any_write_to_any_view_shows_in_the_others_as_it_would_have(tmp_path, data, way):
    base = np.arange(240, dtype="u1").reshape(4, 6, 10)
    live = data.draw(st.lists(views(base), min_size=1, max_size=4))
    ws = saved(tmp_path / "tied.pyws", {"first": live[0]}, {"rest": live[1:]})
    ws = pickle.loads(pickle.dumps(ws)) if way == "pickle" else pyws.load(ws.path, mmap=way == "mmap")
    back = [ws.arrays["first"], *ws.state["rest"]]
    for one, other in zip(live, back, strict=True):
        assert all(np.array_equal(*pair) for pair in zip(live, back, strict=True))
        assert (other.dtype, other.flags.aligned) == (one.dtype, True)
        one += 1
        other += 1
    assert all(np.array_equal(*pair) for pair in zip(live, back, strict=True))


def test_tied_arrays_are_stored_once_and_saved_incrementally(path):
    flat = np.arange(1.0 * MIB)
    saved(path, {"encoder": flat, "decoder": flat}, {"W": flat[:1024].reshape(32, 32), "masked": np.ma.array(flat)})
    assert path.stat().st_size < 1.1 * flat.nbytes
    ws, before = pyws.load(path), transferred()
    ws.state["W"][0, 0] = -1
    ws.save()
    assert transferred() - before < 150 * KIB
    assert ws.arrays["encoder"] is ws.arrays["decoder"]
    assert pyws.load(path).state["masked"][0] == pyws.open(path)["decoder"][0] == -1


def test_views_that_share_no_element_store_only_their_own(path):
    matrix = np.ones((1000, 1000))
    saved(path, {"one": matrix[:, 0], "same": matrix[:, 0], "other": matrix[:, 1]})
    one, same, other = pyws.load(path).arrays.values()
    assert (path.stat().st_size < 40 * KIB, np.shares_memory(one, same), np.shares_memory(one, other)) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))), ids=str)
def test_a_lone_view_keeps_its_order_of_axes_and_so_the_bits_of_its_sums(path, axes):
    whole = np.random.default_rng(0).random((30, 40, 50)).transpose(axes)
    saved(path, {"whole": whole}, {"strided": whole.copy("K")[::2, ::2, ::2]})
    back = pyws.load(path)
    assert [back.arrays["whole"].sum(axis).tobytes() for axis in (None, 0, 1, 2)] == [
        whole.sum(axis).tobytes() for axis in (None, 0, 1, 2)
    ]
    assert np.argsort(back.state["strided"].strides).tolist() == np.argsort(whole.strides).tolist()
    assert path.stat().st_size < 1.2 * whole.nbytes


def test_a_view_inside_a_pickled_object_stays_tied_but_pandas_does_not(path):
    frame = pytest.importorskip("pandas").DataFrame({"x": np.zeros(1000)})
    flat = np.zeros(6)
    model = types.SimpleNamespace(W=flat[:4], frame=frame, view=frame[:600])
    saved(path, {"flat": flat}, {"model": model}, allow_pickle=True)
    ws = pyws.load(path, allow_pickle=True)
    ws.arrays["flat"] += 1
    (model := ws.state["model"]).frame.iloc[0, 0] = 1
    assert (model.W.sum(), model.view.iloc[0, 0]) == (4, 0)


def test_a_store_can_change_one_of_tied_arrays_and_drops_their_bytes_with_the_last(path):
    flat = np.arange(100_000)
    saved(path, {"flat": flat, "head": flat[:3], "tail": flat[-2:]})
    with pyws.open(path, "a") as store:
        store.write("head", 0, 7)
        store.append("tail", [0])
        store.commit()
        assert [store[name][:3].tolist() for name in store] == [[0, 1, 2], [7, 1, 2], [99_998, 99_999, 0]]
        del store["flat"]
    assert (list(contents_at(path)[0]), path.stat().st_size < 100 * KIB) == (["head", "tail"], True)
