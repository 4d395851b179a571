"""Saves and loads spread an array over threads. Only an interpreter without the GIL can fail these."""

import numpy as np
import pytest

import pyws
from pyws._store import blocks, parallel
from pyws._store.chunks import ArrayBytes
from pyws._store.format import BLOCK


@pytest.fixture(autouse=True)
def many_threads(monkeypatch):
    monkeypatch.setattr(parallel, "thread_count", lambda: 4)


@pytest.mark.parametrize("way", [ArrayBytes.peek, ArrayBytes.copy])
def test_threads_take_pieces_of_one_array_at_once(way):
    source = ArrayBytes(np.arange(256, dtype="u1"), "C")
    totals = parallel.in_parallel(lambda at: sum(way(source, at, at + 1)[0] for _ in range(10_000)), range(8))
    assert totals == [10_000 * at for at in range(8)]


def test_threads_fill_pieces_of_one_array_at_once(path, monkeypatch):
    with pyws.open(path, "w") as store:
        store["a"] = array = np.arange(8 * BLOCK, dtype="f8")
    monkeypatch.setattr(blocks, "SHARE", BLOCK)
    monkeypatch.setattr(blocks.Blocks, "_decode_and_hash", slicing_often(blocks.Blocks._decode_and_hash))
    with pyws.open(path) as store:
        assert np.array_equal(store.read("a", slice(None)), array)


def slicing_often(function):
    def wrapper(self, start, run, target):
        assert sum(len(target[:1]) for _ in range(30_000)) == 30_000
        return function(self, start, run, target)

    return wrapper
