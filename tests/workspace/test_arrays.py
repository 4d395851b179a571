from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pyws


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a[::2][1:].T,
        lambda a: a[:0],
        memoryview,
        lambda a: np.frombuffer(memoryview(a)),
        lambda a: sliding_window_view(a, 2),
        np.ma.masked_array,
    ],
)
def test_views_and_buffers_lead_to_their_workspace(view):
    ws = pyws.Workspace()
    assert pyws.workspace_of(view(ws.zeros(10))) is ws
    assert not pyws.is_attached(view(np.zeros(10)))


@pytest.mark.parametrize("other", [b"bytes", Path(), [1], None, np.float64(1), np.frombuffer(bytes(8))])
def test_other_things_are_not_attached(other):
    assert pyws.workspace_of(other) is None
    assert pyws.detach(other) is other


def test_detach_copies_to_the_heap_even_inside_a_scope():
    with pyws.workspace():
        array = np.asfortranarray(np.arange(6).reshape(2, 3))
        copy, masked = pyws.detach(array), pyws.detach(np.ma.masked_equal(array, 2))
        assert pyws.detach(copy) is copy
    assert (pyws.is_attached(copy), copy.flags.f_contiguous, copy.tolist()) == (False, True, array.tolist())
    assert (pyws.is_attached(masked), masked.count()) == (False, 5)


def test_explicit_allocation_needs_no_scope_and_ignores_the_open_one():
    ws = pyws.Workspace()
    with pyws.workspace("other"):
        empty, zeros, buffer = ws.empty((2, 3), "i2", order="F"), ws.zeros(4), ws.alloc(100)
    buffer[:] = b"x" * 100
    assert [pyws.workspace_of(each) for each in (empty, zeros, buffer)] == [ws] * 3
    assert (empty.strides, zeros.tolist(), bytes(pyws.detach(buffer))) == ((2, 4), [0.0] * 4, b"x" * 100)
    assert (ws.stats.live_bytes, ws.stats.cycles) == (256, 0)
    with pytest.raises(ValueError, match="negative"):
        ws.alloc(-1)


def test_a_workspace_shows_a_table_in_which_its_id_stays_text():
    ws = pyws.Workspace(id="<b>")
    ws.arrays["<i>"] = ws.zeros(1024)
    html = ws._repr_html_()
    assert "8.0 KiB" in html
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert "<i>" not in html


def test_detach_copies_an_array_out_of_a_file(path):
    with pyws.open(path, "x") as store:
        store["a"] = [1, 2]
    for mapped in (pyws.open(path)["a"], pyws.load(path, mmap=True).arrays["a"]):
        copy = pyws.detach(a=mapped)
        assert (copy.flags.owndata, copy.flags.writeable, copy.tolist()) == (True, True, [1, 2])
        assert pyws.detach(mapped.flat).flags.owndata
