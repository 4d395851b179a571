import numpy as np
import pytest

import pyws
from pyws._cli import files
from tests.store.contents import write


def kept(path):
    return [(each.attrs["step"], *each.tags) for each in pyws.history(path)]


def save_steps(ws, path, steps, tags, **options):
    for step in steps:
        ws.arrays["u"], ws.attrs["step"] = np.full(40_000, step), step
        ws.save(path, tag=tags.get(step), **options)


def test_a_tagged_version_stays_until_the_tag_moves(path):
    ws = pyws.Workspace()
    save_steps(ws, path, range(6), {0: "first", 2: "best"}, keep=2)
    assert kept(path) == [(0, "first"), (2, "best"), (4,), (5,)]
    assert pyws.load(path, version="best").arrays["u"][-1] == pyws.open(path, version="best")["u"][-1] == 2
    save_steps(ws, path, [6, 7], {6: "best"}, keep=1)
    assert kept(path) == [(0, "first"), (6, "best"), (7,)]


def test_tags_outlast_a_stores_commit_a_compaction_and_going_back(path):
    save_steps(pyws.Workspace(), path, range(4), {0: "first", 2: "best"})
    write(path, log=[1])
    files.compact(path, False)
    save_steps(pyws.load(path, version="first"), path, [9], {})
    assert kept(path) == [(0, "first"), (2, "best"), (9,)]
    assert [pyws.load(path, version=tag).arrays["u"][0] for tag in ("first", "best")] == [0, 2]


def test_tags_stay_on_a_mount_without_locks(path, no_locks):
    save_steps(pyws.Workspace(), path, range(4), {1: "best"})
    assert (kept(path), pyws.load(path, version="best").arrays["u"][0]) == ([(1, "best"), (3,)], 1)


def test_a_reader_of_a_tag_follows_it_at_a_refresh(path):
    save_steps(ws := pyws.Workspace(), path, range(2), {0: "best"})
    reader = pyws.open(path, version="best")
    save_steps(ws, path, [2, 3], {2: "best"})
    assert (reader["u"][0], reader.refresh(), reader["u"][0], reader.attrs["step"]) == (0, None, 2, 2)


def test_open_takes_a_number_too_but_only_for_reading(path):
    save_steps(pyws.Workspace(), path, range(3), {}, keep=3)
    assert [pyws.open(path, version=each).read("u", 0) for each in (1, -2)] == [0, 1]
    with pytest.raises(ValueError, match='mode "r"'):
        pyws.open(path, "a", version=1)


def test_an_unknown_tag_names_the_known_and_a_bad_one_is_refused(path):
    save_steps(ws := pyws.Workspace(), path, [0], {0: "best"})
    with pytest.raises(pyws.WorkspaceError, match="no version with the tag 'bets'; its tags are 'best'"):
        pyws.load(path, version="bets")
    for tag in "", "3", "-1", 3:
        with pytest.raises((TypeError, ValueError)):
            ws.save(tag=tag)
    assert kept(path) == [(0, "best")]
