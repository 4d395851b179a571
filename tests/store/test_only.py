"""`load(only=...)`."""

import fractions

import numpy as np
import pytest

import pyws
from tests.store.contents import damage, transferred
from tests.store.test_classes import example_settings
from tests.support import MIB


@pytest.fixture
def saved(path):
    ws, shared = pyws.Workspace(), [1, (2, 3)]
    ws.arrays.update(weights=np.arange(MIB // 8), other=np.full(MIB, 0x1122334455667788))
    ws.state.update(first=shared, pickled=fractions.Fraction(1, 3), settings=example_settings(), big=np.ones(MIB))
    ws.state["net"] = {"W": ws.arrays["weights"][:4], "shared": shared}
    ws.attrs["step"] = 7
    ws.save(path, allow_pickle=True)
    return path


def test_it_reads_just_those_names_whatever_else_the_file_holds(saved):
    damage(saved, b"\x88\x77\x66\x55" + b"\x44\x33\x22\x11")
    before = transferred("rchar")
    ws = pyws.load(saved, only=["weights", "net"])
    assert transferred("rchar") - before < 1.2 * MIB
    ws.arrays["weights"] += 1
    assert (list(ws.arrays), list(ws.state), ws.attrs["step"]) == (["weights"], ["net"], 7)
    assert (ws.state["net"]["W"].tolist(), ws.state["net"]["shared"]) == ([1, 2, 3, 4], [1, (2, 3)])


def test_what_is_asked_for_still_needs_its_permission(saved):
    for name, argument in ("pickled", "allow_pickle"), ("settings", "types"):
        with pytest.raises(ValueError, match=argument):
            pyws.load(saved, only=[name])


def test_an_unknown_name_and_a_bare_one_are_errors(saved):
    with pytest.raises(KeyError, match=r"no 'wieghts'.*'weights'"):
        pyws.load(saved, only=["wieghts"])
    with pytest.raises(TypeError, match=r"only=\['weights'\]"):
        pyws.load(saved, only="weights")


def test_a_part_cannot_overwrite_its_source_unless_it_insists(saved):
    ws, before = pyws.load(saved, only=["weights"]), saved.read_bytes()
    (link := saved.with_name("link")).symlink_to(saved)
    ws.save(saved.with_name("part.pyws"))
    for attempt in lambda: ws.save(saved), lambda: ws.save(link, wait=False), lambda: ws.steps(9, saved):
        with pytest.raises(pyws.StoreConflictError, match=r"only in part.*overwrite=True"):
            attempt()
    assert saved.read_bytes() == before
    ws.save(saved, overwrite=True)
    ws.save(saved)
    assert list(pyws.load(saved).arrays) == ["weights"]


def test_a_small_view_costs_its_own_bytes_and_not_its_bases(path):
    ws, flat = pyws.Workspace(), np.arange(MIB)
    ws.state.update(flat=flat, bias=flat[500_000:500_100][::-1])
    ws.save(path)
    before = transferred("rchar")
    bias = pyws.load(path, only=["bias"]).state["bias"]
    assert (transferred("rchar") - before < MIB // 2, bias.tolist()) == (True, ws.state["bias"].tolist())
