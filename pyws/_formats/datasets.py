"""A saved version, or a group in it, as xarray's `Dataset`."""

import reprlib
import warnings
from collections import defaultdict
from typing import Any

import xarray

from pyws._formats.arrays import Array
from pyws._formats.contents import DIMENSIONS, Contents, Omission, attrs_by_owner, dimensions_in, joined, parents
from pyws._formats.lazy import lazy
from pyws._formats.outline import Outline, Saved, Unbuilt, Unread
from pyws._formats.own import arrays_and_attrs
from pyws._formats.state import ROOT, Flattener
from pyws._store.state import labelled
from pyws._store.state.codec import typed

# How `xarray.open_dataarray` learns of a name that a variable cannot have.
_UNNAMED, _NAME = "__xarray_dataarray_variable__", "__xarray_dataarray_name__"


class _Labelled:
    """A dataset or data array of the state, as it was saved. Only its indexes and attributes are read."""

    def __init__(self, outline: Outline) -> None:
        self._built = outline.built

    def _variable(self, variable: Unbuilt) -> Any:
        if not isinstance(data := variable.fields["data"], Unread):
            return self._built(variable)
        dims, attrs, encoding = (self._built(variable.fields[name]) for name in ("dims", "attrs", "encoding"))
        return xarray.Variable(dims, lazy(Array.of(data)), attrs, encoding)

    def dataset(self, fields: dict[str, Any]) -> Any:
        indexes = self._built(fields["indexes"])
        coords = {
            (name := self._built(key)): self._built(each) if name in indexes else self._variable(each)
            for key, each in fields["coords"].items()
        }
        if "variable" not in fields:
            variables = {self._built(name): self._variable(each) for name, each in fields["variables"].items()}
            attrs, encoding = self._built(fields["attrs"]), self._built(fields["encoding"])
        else:
            name = self._built(fields["name"])
            is_taken = name in coords or name in fields["variable"].fields["dims"]
            variables = {_UNNAMED if name is None or is_taken else name: self._variable(fields["variable"])}
            attrs, encoding = {_NAME: name} if is_taken else {}, {}
        return labelled.dataset(variables, attrs, encoding, coords=coords, indexes=indexes)


def _below(items: dict[str, Any], group: str) -> dict[str, Any]:
    prefix = f"{group}/" if group else ""
    return {path[len(prefix) :]: item for path, item in items.items() if path.startswith(prefix)}


def _within(contents: Contents, group: str) -> Contents:
    """An array's own path gives a group of that one."""
    if group in contents.arrays:
        name = group.rpartition("/")[2]
        attrs = {f"{name}/{key}": value for key, value in _below(contents.attrs, group).items()}
        return Contents({name: contents.arrays[group]}, attrs)
    left_out = [each for each in contents.left_out if not group or f"{each.name}/".startswith(f"{group}/")]
    return Contents(_below(contents.arrays, group), _below(contents.attrs, group), left_out)


def _axis_names(arrays: dict[str, Array], owned: dict[str, dict[str, Any]]) -> dict[str, list[str]]:
    """A name holds within its group. Unnamed axes share one if they agree in place and length."""
    names, lengths = {}, defaultdict(set)
    for path, array in arrays.items():
        if (given := dimensions_in(owned.get(path, {}), array.shape)) is None:
            names[path] = [f"dim_{axis}" for axis in range(len(array.shape))]
        else:
            del owned[path][DIMENSIONS]
            names[path] = [
                _nearest(path, name, length, arrays) for name, length in zip(given, array.shape, strict=True)
            ]
        for name, length in zip(names[path], array.shape, strict=True):
            lengths[name].add(length)
    return {
        path: [
            name if len(lengths[name]) == 1 else f"{name}_{length}"
            for name, length in zip(names[path], array.shape, strict=True)
        ]
        for path, array in arrays.items()
    }


def _nearest(path: str, axis: str, length: int, arrays: dict[str, Array]) -> str:
    """As in netCDF, an axis may have its coordinate in a group further out."""
    paths = [joined(group, axis) for group in (*parents(path), "")]
    return next((each for each in paths if each in arrays and arrays[each].shape == (length,)), paths[0])


def _dataset(contents: Contents, dropped: set[str], decoding: dict[str, Any]) -> Any:
    owned = attrs_by_owner(contents.attrs, contents.arrays.keys() - {""})
    attrs, described = owned.pop("", {}), set(owned)
    arrays = {path: array for path, array in contents.arrays.items() if path not in dropped}
    variables = {
        path: xarray.Variable(names, lazy(arrays[path]), owned.get(path))
        for path, names in _axis_names(arrays, owned).items()
    }
    # Conventions apply to what follows them: a bare array of single bytes is not to be joined into text.
    following = {path: variable for path, variable in variables.items() if path in described}
    decoded, attrs, coords = xarray.conventions.decode_cf_variables(following, attrs, **decoding)
    return xarray.Dataset(variables | decoded, attrs=attrs).set_coords(coords & variables.keys())


def _warn(path: str, left_out: list[Omission]) -> None:
    listed = "; ".join(f"{each.name!r}: {each.reason}" for each in left_out)
    warnings.warn(f"the dataset lacks some of {path!r}: {listed}", RuntimeWarning, stacklevel=5)


def open_dataset(path: str, version: int | str | None, group: str, dropped: set[str], decoding: dict[str, Any]) -> Any:
    saved = Saved(path, version)
    outline, keys = Outline(saved) if Outline.exists_in(saved) else None, []
    for place in (group, joined(ROOT, group)):
        contents = arrays_and_attrs(saved)
        if outline:
            with outline.walking() as state:
                (flattener := Flattener(outline, contents, place or ROOT)).add(ROOT, state)
                if place in flattener.labelled:
                    dataset = _Labelled(outline).dataset(typed(flattener.labelled[place].fields, dict))
                    return dataset.drop_vars(dropped, errors="ignore")
                keys = [key for key in state if isinstance(key, str)]
        contents = _within(contents, place)
        if left_out := [each for each in contents.left_out if each.name not in dropped]:
            _warn(path, left_out)
        if not group or contents.arrays or (contents.attrs and place.startswith(ROOT)):
            return _dataset(contents, dropped, decoding)
    groups = {name.partition("/")[0] for name in saved.contents.arrays if "/" in name}
    raise KeyError(f"{path!r} has no group {group!r} with arrays; it has {reprlib.repr([*keys, *sorted(groups)])}")
