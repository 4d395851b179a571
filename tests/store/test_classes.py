"""The user's dataclasses, named tuples and enums in a state, and `load(types=...)`."""

import collections
import dataclasses
import enum
import pickle
import sys
from typing import NamedTuple

import numpy as np
import pytest

import pyws
from tests.store.test_state import with_tree


class Scheme(enum.Enum):
    EULER = "euler"
    LEAPFROG = (1, 2)


class Walls(enum.IntFlag):
    LEFT = 1
    RIGHT = 2


class Point(NamedTuple):
    x: float
    y: float = 0.0


@dataclasses.dataclass(frozen=True, slots=True)
class Grid:
    corner: Point
    walls: Walls


@dataclasses.dataclass
class Settings:
    grids: dict
    scheme: Scheme
    rate: float = 0.1

    def __post_init__(self):
        self.rate /= 2  # so that a load that ran it would show
        self.weights = np.ones(2)


TYPES = [Scheme, Walls, Point, Grid, Settings]


def example_settings():
    return Settings({Grid(Point(1.5), Walls.LEFT | Walls.RIGHT): [Scheme.EULER]}, Scheme.LEAPFROG)


def save(path, value, **options):
    (ws := pyws.Workspace()).state["value"] = value
    ws.save(path, **options)


@pytest.mark.parametrize("options", [{"types": TYPES}, {"allow_pickle": True}], ids=["types", "allow_pickle"])
def test_they_come_back_with_their_classes_and_no_constructor_runs(path, options):
    save(path, [one := example_settings(), one, one.weights])
    first, second, weights = pyws.load(path, **options).state["value"]
    assert (repr(first), first is second, first.weights is weights) == (repr(one), True, True)
    assert first.grids[Grid(Point(1.5), Walls(3))][0] is Scheme.EULER


def test_the_error_names_the_missing_class_and_the_argument(path):
    save(path, example_settings())
    with pytest.raises(ValueError, match=r"test_classes\.Grid.*types=\[Grid\]") as caught:
        pyws.load(path, types=[each for each in TYPES if each is not Grid])
    assert not isinstance(caught.value, pyws.StoreCorruptError)


def test_a_file_cannot_have_a_module_imported(path, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("import dataclasses\n@dataclasses.dataclass\nclass Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    save(path, dataclasses.make_dataclass("Thing", [], namespace={"__module__": "planted"})())
    with pytest.raises(ValueError, match="Thing"):
        pyws.load(path, types=TYPES)
    assert "planted" not in sys.modules


def test_only_a_class_of_the_three_kinds_is_ever_made():
    node = ["instance", "dataclass", "subprocess", "Popen", {"args": "true"}]
    plain = with_tree({0: 0}, lambda document: document.update(tree=["dict", [0], [node]]))
    with pytest.raises(ValueError, match="it is no 'dataclass'"):
        pyws.Workspace().__setstate__(plain)


@pytest.mark.parametrize(
    "types", [Settings, [dict], [example_settings()], "Settings"], ids=["bare", "dict", "object", "text"]
)
def test_types_takes_a_list_of_such_classes(path, types):
    with pytest.raises(TypeError, match="types"):
        pyws.load(path, types=types, missing_ok=True)


def test_a_class_may_move_and_gain_a_field_with_a_default(path):
    save(path, dataclasses.make_dataclass("Run", ["a"], namespace={"__module__": "__main__"})(1))
    grown = dataclasses.make_dataclass("Run", ["a", ("b", list, dataclasses.field(default_factory=list))])
    assert pyws.load(path, types=[grown]).state["value"] == grown(1, [])


@pytest.mark.parametrize(
    ("value", "changed", "cause"),
    [
        (example_settings().scheme, enum.Enum("Scheme", "EULER"), "no member 'LEAPFROG'"),
        (Point(1), collections.namedtuple("Point", "x"), "field 'y'"),
        (Point(1), dataclasses.make_dataclass("Point", "xy"), "no 'named tuple'"),
        (dataclasses.make_dataclass("Run", "a")(1), dataclasses.make_dataclass("Run", "ab"), "'b' was not saved"),
    ],
)
def test_a_class_that_no_longer_fits_is_an_error_that_says_why(path, value, changed, cause):
    save(path, value)
    with pytest.raises(ValueError, match=f"does not fit.*{cause}"):
        pyws.load(path, types=[changed])


@dataclasses.dataclass
class Special:
    a: int

    def __getstate__(self):
        return {"a": self.a + 1}


@dataclasses.dataclass
class Listing(list):
    a: int


@pytest.mark.parametrize("kind", [Special, Listing])
def test_a_dataclass_that_is_more_than_its_fields_needs_pickle(path, kind):
    with pytest.raises(TypeError, match="needs pickle"):
        save(path, kind(1))
    save(path, kind(1), allow_pickle=True)
    assert pyws.load(path, allow_pickle=True).state["value"] == pickle.loads(pickle.dumps(kind(1)))


@dataclasses.dataclass
class Node:
    parent: object = None


def test_objects_that_refer_to_one_another_still_save_with_pickle(path):
    node = Node()
    node.parent = Node(node)
    with pytest.raises(ValueError, match="holds itself"):
        save(path, node)
    save(path, node, allow_pickle=True)
    back = pyws.load(path, allow_pickle=True).state["value"]
    assert back.parent.parent is back
