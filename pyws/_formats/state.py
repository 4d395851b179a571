"""A state as paths. Arrays stay arrays, as do lists of numbers; other plain values become attributes."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws._formats.arrays import Array, Box
from pyws._formats.contents import DIMENSIONS, Contents
from pyws._formats.outline import Outline, Pickled, UnbuildableError, Unbuilt, Unread
from pyws._store.attrs import are_plain, json_value
from pyws._store.state.codec import typed
from pyws._store.values import LONGEST_NAME

ROOT = "state"
LARGEST_INLINED = 64 << 10  # bytes of an array within an attribute
LONGEST_BARE_RANGE = 1 << 24

_AS_TEXT = {"date", "time", "datetime", "Timestamp", "Period"}
_AS_ONE_ATTRIBUTE = set("Generator RandomState Random SeedSequence MT19937 PCG64 PCG64DXSM Philox SFC64".split())
_SPARSE_INDICES = {"coo": "coords", "dok": "coords", "dia": "offsets"}
_PICKLED = "it is a pickle, and loading one can run any code"


def _row(block: Unread, row: int, box: Box) -> NDArray[Any]:
    return block[(row, *box)]


def _part_of_range(whole: range, box: Box) -> NDArray[Any]:
    part = whole[box[0]]
    return np.arange(len(part), dtype=np.int64) * part.step + part.start


def _as_numbers(items: list[Any]) -> NDArray[Any] | None:
    """If they have one type, which an array keeps exactly."""
    kinds = set(map(type, items))
    if len(kinds) != 1 or not issubclass(kind := kinds.pop(), bool | int | float | complex | np.number | np.bool_):
        return None
    is_exact = are_plain(items) if kind is int else not isinstance(items[0], np.timedelta64)  # whose units may differ
    return np.array(items, np.int64 if kind is int else kind) if is_exact else None


def _unwrapped(value: Any) -> Any:
    """An object that only wraps one value stands for that: a set for its items, a path for its text."""
    while isinstance(value, Unbuilt) and value.kind not in ("dataclass", "named tuple"):
        if value.kind != "deque" and len(value.fields) > 1:
            break
        value = value.fields["items"] if value.kind == "deque" else next(iter(value.fields.values()), None)
    return value


def _is_told_by_text(value: object) -> bool:
    return isinstance(value, Unbuilt) and value.kind in _AS_TEXT


class Flattener:
    """Adds to `contents` what lies at or below the path `within`."""

    def __init__(self, outline: Outline, contents: Contents, within: str = ROOT) -> None:
        self._outline, self._contents, self._within = outline, contents, f"{within}/"
        self.labelled: dict[str, Unbuilt] = {}  # the datasets and data arrays

    def add(self, path: str, value: Any, dims: list[str] | None = None) -> None:
        """`dims` names the axes of the arrays that the value is made of."""
        value, is_wanted = _unwrapped(value), f"{path}/".startswith(self._within)
        if not is_wanted and not self._within.startswith(f"{path}/"):
            return
        if len(path) > LONGEST_NAME:
            self._contents.leave_out(path[:200], f"its path has more than {LONGEST_NAME} characters")
        elif isinstance(value, Unbuilt):
            try:
                self._add_object(path, value, dims)
            except UnbuildableError as error:
                self._contents.leave_out(path, str(error))
        elif isinstance(value, Pickled):
            self._contents.leave_out(path, _PICKLED)
        elif isinstance(value, dict) and value:
            self._add_items(path, value.items())
        elif isinstance(value, list) and (numbers := _as_numbers(value)) is not None:
            self._add_array(path, Array.of(numbers), dims)
        elif isinstance(value, bytes):
            self._add_array(path, Array.of(np.frombuffer(value, np.uint8)), None)
        elif isinstance(value, Unread | np.generic | complex) and not isinstance(value, str):
            self._add_array(path, Array.of(value if isinstance(value, Unread) else np.asarray(value)), dims)
        elif isinstance(value, list | tuple):
            try:
                self._contents.add_attr(path, json_value(path, value))
            except (TypeError, ValueError):
                self._add_items(path, enumerate(value))
        else:
            self._contents.add_attr(path, value)

    def _add_array(self, path: str, array: Array, dims: list[str] | None) -> None:
        self._contents.add_text(path, array)
        if dims and len(dims) == len(array.shape) and self._contents.arrays[path] is array:
            self._contents.add_attr(f"{path}/{DIMENSIONS}", dims)

    def _name(self, key: Any) -> str | None:
        key = _unwrapped(key)
        if _is_told_by_text(key):
            return self._text(key)
        if isinstance(key, tuple):
            names = [self._name(item) for item in key]
            return None if None in names else ",".join(map(str, names))
        return None if isinstance(key, Unbuilt | Unread | Pickled | list | dict) else str(key)

    def _add_items(
        self, path: str, items: Iterable[tuple[Any, Any]], add: Callable[[str, Any], None] | None = None
    ) -> None:
        for index, (key, item) in enumerate(items):
            if (name := self._name(key)) is None:
                self._contents.leave_out(f"{path}/#{index}", "its key cannot be written as text")
            else:
                (add or self.add)(f"{path}/{name}", item)

    # Attributes

    def _text(self, value: Unbuilt) -> str:
        built = self._outline.built(value)
        return str(built) if value.kind == "Period" else str(built.isoformat())

    def _inlined(self, value: Any) -> Any:
        value = _unwrapped(value)
        if isinstance(value, Pickled):
            raise TypeError(_PICKLED)
        if isinstance(value, Unread) and value.nbytes > LARGEST_INLINED:
            raise TypeError("it is an attribute that holds an array of more than 64 KiB")
        if isinstance(value, Unread):
            return self._outline.built(value)
        if isinstance(value, Unbuilt) and value.kind == "ndarray":
            return self._inlined(self._objects(value).tolist())
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")
        if isinstance(value, Unbuilt):
            return self._text(value) if value.kind in _AS_TEXT else self._inlined(value.fields)
        if isinstance(value, dict):
            return {key: self._inlined(item) for key, item in value.items()}
        if isinstance(value, np.datetime64 | np.timedelta64):
            return str(value)
        return [self._inlined(item) for item in value] if isinstance(value, list | tuple) else value

    def _add_attr(self, path: str, value: Any) -> None:
        try:
            self._contents.add_attr(path, self._inlined(value))
        except TypeError as error:
            self._contents.leave_out(path, str(error))

    def _add_attrs(self, path: str, attrs: Any) -> None:
        self._add_items(path, typed(attrs, dict).items(), self._add_attr)

    # Objects

    def _add_object(self, path: str, value: Unbuilt, dims: list[str] | None) -> None:
        kind, fields = value.kind, value.fields
        if kind in _AS_TEXT or kind in _AS_ONE_ATTRIBUTE:
            self._add_attr(path, value)
        elif kind in ("dataclass", "named tuple"):
            self.add(path, fields)
        elif kind == "ndarray":
            self._add_objects(path, self._objects(value), dims)
        elif kind.endswith(("_array", "_matrix")):
            self._add_sparse(path, kind.partition("_")[0], **fields)
        elif kind in ("Dataset", "DataArray"):
            self.labelled[path] = value
            self._add_labelled(path, fields)
        elif kind == "Variable":
            self.add(path, fields["data"], [str(self._name(name)) for name in fields["dims"]])
            self._add_attrs(path, fields["attrs"])
        elif kind in ("Series", "DataFrame"):
            self._add_table(path, fields)
        elif kind == "RangeIndex":
            self._add_range(path, range(fields["start"], fields["stop"], fields["step"]), dims)
            self._add_details(path, {"name": fields["name"]})
        elif kind in ("StringArray", "ArrowStringArray"):
            self.add(path, fields["values"], dims)
        elif "values" in fields and "mask" not in fields:  # an index, or times with their zone
            self.add(path, fields["values"], dims)
            self._add_details(path, {name: item for name, item in fields.items() if name != "values"})
        else:
            for name, item in fields.items():
                if item is not None:
                    self.add(f"{path}/{name}", item, None if name == "categories" else dims)

    def _add_range(self, path: str, whole: range, dims: list[str] | None) -> None:
        """It takes no room in the file, and xarray reads an index whole. A frame has a byte for each row."""
        if len(whole) > LONGEST_BARE_RANGE and len(whole) > self._outline.stored_bytes():
            self._contents.leave_out(path, f"it is {whole}, which is out of proportion to the file")
        else:
            read = functools.partial(_part_of_range, whole)
            self._add_array(path, Array((len(whole),), np.dtype(np.int64), read), dims)

    def _add_details(self, path: str, details: dict[str, Any]) -> None:
        self._add_attrs(path, {name: item for name, item in details.items() if item is not None})

    def _objects(self, value: Unbuilt) -> NDArray[Any]:
        """An array of objects whose items stay unbuilt, but for those that are written as text."""
        if not isinstance(items := value.fields["items"], list):  # JSON, of plain values
            return np.asarray(self._outline.built(value), object)
        items = [self._text(each) if _is_told_by_text(each) else _unwrapped(each) for each in items]
        return np.fromiter(items, object, len(items)).reshape(value.fields["shape"], order=value.fields["order"])

    def _add_objects(self, path: str, array: NDArray[Any], dims: list[str] | None) -> None:
        items = array.ravel().tolist()
        missing = np.array([item is None or (type(item) is float and item != item) for item in items], bool)
        if (numbers := _as_numbers(items)) is not None:
            self._add_array(path, Array.of(numbers.reshape(array.shape)), dims)
        elif sum(isinstance(item, str) for item in items) + missing.sum() < len(items):
            self.add(path, array.tolist())
        elif missing.any():
            mask = missing.reshape(array.shape)
            self._add_array(f"{path}/values", Array.of(np.where(mask, "", array)), dims)
            self._add_array(f"{path}/mask", Array.of(mask), dims)
        else:
            self._add_array(path, Array.of(array), dims)

    def _add_sparse(self, path: str, layout: str, shape: Any, data: Any, indices: Any, **_: Any) -> None:
        """Under SciPy's names."""
        name = _SPARSE_INDICES.get(layout, "indices")
        arrays = {name: indices} if name == "coords" else dict(zip((name, "indptr"), indices, strict=False))
        self.add(path, {"data": data, "shape": shape, "format": {"lil": "csr", "dok": "coo"}.get(layout, layout)})
        self.add(path, arrays)

    def _add_labelled(self, path: str, fields: dict[str, Any]) -> None:
        """As xarray lays out a group: a `coordinates` attribute lists those that are not named after their axis."""
        stacked = {name for name, index in fields["indexes"].items() if index and index.kind == "MultiIndex"}
        coords = {name: each for name, each in fields["coords"].items() if name not in stacked}  # its levels are there
        if "variable" in fields:
            is_named = fields["name"] is not None and fields["name"] not in coords
            fields = {"variables": {fields["name"] if is_named else "values": fields["variable"]}, "attrs": {}}
        self._add_items(path, [*typed(fields["variables"], dict).items(), *coords.items()])
        self._add_attrs(path, fields["attrs"])
        if others := [str(self._name(name)) for name, each in coords.items() if each.fields["dims"] != (name,)]:
            self._contents.add_attr(f"{path}/coordinates", " ".join(others))
        if not coords and not fields["variables"] and not fields["attrs"]:
            self._contents.add_attr(path, {})

    def _add_table(self, path: str, fields: dict[str, Any]) -> None:
        """An array for each column, and one for the index."""
        if "columns" in fields:
            labels, columns = self._outline.built(fields["columns"]), {}
            for block, places in zip(fields["blocks"], fields["places"], strict=True):
                for row, place in enumerate(places):
                    columns[place] = block, row
            self._add_details(path, {"columns_names": list(labels.names) if any(labels.names) else None})
        else:
            labels, columns = ["values"], {0: (fields["values"], 0)}
            self._add_details(path, {"name": fields["name"]})
        if len(labels) != len(columns):
            raise ValueError("a frame's blocks do not fit its columns")
        names = [str(self._name(label)) for label in labels]
        axis = "index"
        while axis in names:
            axis += "_"
        for place, name in enumerate(names):
            self._add_column(f"{path}/{name}", *columns[place], [axis])
        self.add(f"{path}/{axis}", fields["index"], None if fields["index"].kind == "MultiIndex" else [axis])
        self._add_attrs(path, fields["attrs"])

    def _add_column(self, path: str, block: Any, row: int, dims: list[str]) -> None:
        if isinstance(block, Unread) and block.ndim == 2:
            self._add_array(path, Array(block.shape[1:], block.dtype, functools.partial(_row, block, row)), dims)
        elif isinstance(block, Unbuilt) and block.kind == "ndarray" and len(block.fields["shape"]) == 2:
            self._add_objects(path, self._objects(block)[row], dims)
        else:
            self.add(path, block, dims)
