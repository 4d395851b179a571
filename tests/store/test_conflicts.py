"""A save never replaces what its workspace has not seen, and never goes to a path by surprise."""

import os

import numpy as np
import pytest

import pyws
from pyws._cli import files
from tests.store.contents import damage, write
from tests.support import in_forked_child

pytestmark = pytest.mark.usefixtures("without_syncs")


def at_step(path, step):
    ws = pyws.load(path, missing_ok=True)
    ws.attrs["step"] = step
    return ws


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("start", ["missing", "loaded", "saved"])
def test_a_second_job_cannot_replace_the_first_unless_it_insists(path, start, wait):
    late = at_step(path, 1)
    if start != "missing":
        late.save()
        late = late if start == "saved" else at_step(path, 1)
    at_step(path, 1000).save()
    before = path.read_bytes()
    with pytest.raises(pyws.StoreConflictError, match=r"another writer.*overwrite=True"):
        late.save(wait=wait)
    assert path.read_bytes() == before
    late.save(overwrite=True)
    late.save()
    assert pyws.load(path).attrs["step"] == 1


def test_a_log_that_was_appended_to_a_checkpoint_is_not_wiped(path):
    (ws := at_step(path, 1)).save()
    with pyws.open(path, "a") as store:
        store.append("losses", [0.5])
    with pytest.raises(pyws.StoreConflictError):
        ws.save()
    pyws.load(path).save()
    assert list(pyws.open(path)) == ["losses"]


def test_a_store_is_replaced_only_by_a_workspace_that_loaded_it(path):
    write(path, dataset=np.ones(9))
    with pytest.raises(pyws.StoreConflictError, match="no checkpoint"):
        pyws.Workspace().save(path)
    pyws.load(path).save()
    assert list(pyws.open(path)) == ["dataset"]


HARMLESS = {
    "deletion": os.unlink,
    "compaction": lambda path: files.compact(path, False),
    "damage": lambda path: damage(path, np.full(2, 1.25).tobytes()),
    "truncation": lambda path: os.truncate(path, 100),
    "a writer that commits nothing": lambda path: pyws.open(path, "a").close(),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_loses_no_work_is_no_conflict(path, name):
    ws = at_step(path, 1)
    ws.arrays["u"] = np.full(100, 1.25)
    ws.save()
    HARMLESS[name](path)
    ws.attrs["step"] = 2
    ws.save()
    assert pyws.load(path).attrs["step"] == 2


def test_a_checkpoint_that_was_never_seen_may_be_replaced_but_not_its_successor(path):
    at_step(path, 1000).save()
    first = pyws.load(path)
    pyws.Workspace().save(path)
    with pytest.raises(pyws.StoreConflictError):
        first.save(path.with_name("link").symlink_to(path) or path.with_name("link"))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_another_writer(path):
    (ws := at_step(path, 1)).save()
    assert in_forked_child(lambda: ws.save() is None)()
    with pytest.raises(pyws.StoreConflictError):
        ws.save()


def test_after_two_paths_a_bare_save_is_an_error_until_one_is_assigned(path):
    ws, best = at_step(path, 1), path.with_name("best.pyws")
    ws.save(best)
    ws.save(path)
    with pytest.raises(pyws.ConfigurationError, match=f"best.pyws.*{path.name}"):
        ws.save()
    ws.path = path
    ws.save(best)
    ws.attrs["step"] = 2
    ws.save()
    assert (ws.path, pyws.load(path).attrs["step"], pyws.load(best).attrs["step"]) == (str(path), 2, 1)


def test_a_failed_save_or_another_name_of_the_file_is_no_second_path(path):
    ws = at_step(path, 1)
    with pytest.raises(FileNotFoundError):
        ws.save(path.parent / "missing" / "run.pyws")
    (link := path.with_name("link")).symlink_to(path)
    ws.save(link)
    ws.save()
    assert [each.number for each in pyws.history(path)] == [2]


@pytest.mark.parametrize("name", ["missing/run.pyws", "file/run.pyws", "x" * 5000], ids=lambda name: name[:7])
def test_a_path_that_can_never_be_saved_to_fails_at_the_start(tmp_path, name):
    (tmp_path / "file").touch()
    for start in (lambda path: pyws.load(path, missing_ok=True), lambda path: pyws.Workspace().steps(5, path)):
        with pytest.raises(OSError, match=name[:16]):
            start(tmp_path / name)
